"""The macOS backend: a Plan as a Seatbelt profile.

`profile` puts it together, and `seatbelt_sandbox` runs commands under it.
"""
