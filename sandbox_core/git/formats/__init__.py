"""git's files as data: its configuration, its index and its folders' layout.

Commands write these, so git reads whatever is not plainly written.
"""
