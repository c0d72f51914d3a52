"""All that pinfold knows about git, and the little that it needs of Mercurial, Sapling and jj.

A session goes through `guard`. Beneath it, `discovery` finds the repositories, `rules` turns them
into path rules, `overlay` adjusts what the sandbox's git sees, and `checks` judges what commands
write. `formats` reads git's files, and `process` runs git safely outside the sandbox. `tickets`
makes and ends the worktrees of the team profile.
"""
