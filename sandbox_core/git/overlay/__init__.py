"""What the sandbox's git sees that the user's does not: stand-ins and more ignore rules.

`git_view` gathers them for the Plan.
"""
