"""Wires the features below to one policy. `session.Session` is the way in.

A command passes through three steps, each of which hands a value to the next: `look` reads the
settings and the disk, `plan` says what the sandbox must look like, and `apply` makes it so.
"""
