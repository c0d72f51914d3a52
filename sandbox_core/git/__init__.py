"""What git needs open, and what of git's would run later. `guard` is the way in.

`tickets` makes and ends the worktrees of the team profile.
"""
