"""`pinfold doctor --full`: everyday tasks in a throwaway project, through the hooks.

`trial` has `client`, which stands in for Claude Code, run the rows of `tasks` against `servers`.
"""
