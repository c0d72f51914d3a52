"""Reaching an allowed host: judging its name and addresses, and any further proxy.

Every connection goes through `dialler`.
"""
