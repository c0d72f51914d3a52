"""What commands wrote to files that run later, kept in copies until the user accepts it.

`store` is the way in for a session, and `review` for the user.
"""
