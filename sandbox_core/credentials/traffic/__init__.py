"""Swapping stand-ins and real values in requests and replies.

It does no I/O: the proxy feeds `exchange`.
"""
