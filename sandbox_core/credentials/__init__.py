"""Credentials that commands can use but never see.

Commands get a stand-in, and the proxy swaps in the real value on the way to the hosts that the
settings name. `vault` is the way in. `collecting` reads the secrets, `envfiles` finds those in
dotenv files, `traffic` rewrites HTTP, and `certificates` lets the proxy read HTTPS. No message from
here may quote a secret.
"""
