"""What calls changed, and putting it back.

`recording` is the way in for a session, and `history` for the user.
"""
