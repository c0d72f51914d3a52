"""The sandbox's only way to the network. `gateway` is the way in.

Beside it is what all connections share: streams, TLS, SOCKS, threads and limits.
"""
