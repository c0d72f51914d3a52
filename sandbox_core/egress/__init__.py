"""The sandbox's only way to the network. `gateway` is the way in.

A client arrives through `proxy` if it honours proxy variables, and through `transparent` if it does
not. Either way `outbound` judges the host and connects to it. The modules beside these are what all
connections share: streams, TLS, SOCKS, threads and limits.
"""
