"""The process that makes each command's writes for it, once their names have been judged.

`supervisor_end` and `screening` run in the supervisor, and the rest in the broker.
"""
