"""The way out of the sandbox: the proxy, names, TLS and credential swapping."""
