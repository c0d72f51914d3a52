"""What each of Claude Code's tools may do, and pinfold's own commands in a session.

`dispatch` chooses the module.
"""
