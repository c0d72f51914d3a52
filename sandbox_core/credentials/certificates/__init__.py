"""The session's certificate authority, and making clients trust it.

It is imported only when a secret is masked.
"""
