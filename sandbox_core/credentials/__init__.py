"""Credentials that commands can use but never see. `vault` is the way in.

No message from here may quote a secret.
"""
