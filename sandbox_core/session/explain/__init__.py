"""The lines that follow a command's output: what was refused, by which rule, and the fix.

The output only chooses what the policy is asked.
"""
