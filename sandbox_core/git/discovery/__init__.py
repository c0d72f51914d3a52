"""Finding the repositories that git could reach, and what their configuration names.

It only reads.
"""
