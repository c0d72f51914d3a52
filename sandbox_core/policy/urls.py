"""Where a URL leads."""

from __future__ import annotations

import re

from sandbox_core.policy.hosts import parse_authority

_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443, "ssh": 22, "git": 9418}
# Clients disagree on where a backslash, a space or a second `@` ends the host, so none may occur.
_URL = re.compile(r"([a-zA-Z]+)://(?:[\w.~%:+!$&'()*,;=-]*@)?([^/?#@\\\s]+)(?:[/?#].*)?", re.DOTALL)


def url_target(url: str) -> tuple[str, int]:
    """The canonical host, and the port. Raises ValueError."""
    match = _URL.fullmatch(url)
    if not match or match[1].lower() not in _PORTS:
        raise ValueError("it is not a plain URL such as https://example.com/page")
    host, port = parse_authority(match[2])
    if match[2].count(":") > 1 and not match[2].startswith("["):
        raise ValueError("in a URL, an IPv6 address goes between brackets")
    return host, port or _PORTS[match[1].lower()]
