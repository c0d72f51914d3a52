"""Carrying out a command that has reached the shell prefix, as the gate admitted it.

The two `*_caller` modules are the ways in which it arrives.
"""
