"""Reads git's files as data: its configuration, its index and the layout of its folders.

Commands write these files. So the readers here take only what is plainly written, and leave the
rest to git itself, from which they must never differ.
"""
