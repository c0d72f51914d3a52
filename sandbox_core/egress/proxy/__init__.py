"""The protocols that clients speak to the gateway: HTTP, CONNECT and SOCKS5.

Also the variables and files that lead clients there.
"""
