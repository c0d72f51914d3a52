"""Judges what a command writes to a repository's data, or has left there.

Every repository is treated alike, since nothing tells reliably who made it.
"""
