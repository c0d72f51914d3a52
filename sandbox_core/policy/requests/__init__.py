"""Rules on single HTTP requests: their paths, their conditions, and the verdict.

Most sessions have no such rule, so nothing here is imported until one has.
"""
