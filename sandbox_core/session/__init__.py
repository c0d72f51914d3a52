"""One session: the policy kept fresh, and a sandbox, a gateway and git's guard wired to it.

`session` is the way in, for Claude Code and `pinfold run` alike.
"""
