"""The process that makes each command's writes for it on Linux, once their names have been judged.

`seccomp` says which calls reach it, and `loop` hands each to `opening`, `names`, `attributes` or
`connections`. `tracer` is a process of its own. `groups` and `refusals` run in the supervisor.
The broker starts with every session, so these modules import nothing that is slow to load.
"""
