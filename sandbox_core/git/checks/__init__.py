"""Judging what a command writes to git's data, or has left there.

Who made a repository plays no part.
"""
