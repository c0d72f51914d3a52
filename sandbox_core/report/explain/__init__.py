"""The lines that follow a command's output: what was refused, by which rule, and the fix.

`suggestions` draws the same fixes from the audit log.
"""
