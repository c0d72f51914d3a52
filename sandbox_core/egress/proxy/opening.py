"""Tell from a client's first bytes which protocol it speaks."""

from __future__ import annotations

import re
from typing import Literal

Protocol = Literal["tls", "http", "other"]

# Any kind of record counts: some servers skip an alert that comes before the hello.
_TLS = tuple(bytes([kind, 3]) for kind in range(0x14, 0x18))
_METHODS = (b"GET ", b"HEAD ", b"POST ", b"PUT ", b"DELETE ", b"PATCH ", b"OPTIONS ", b"CONNECT ")
_REQUEST_LINE = re.compile(rb"\s*\S+[ \t]+\S+[ \t]+HTTP/1\.", re.IGNORECASE)


def protocol_of(data: bytes) -> Protocol | None:
    """None if it takes more bytes to say."""
    if data.startswith(_TLS):
        return "tls"
    if _REQUEST_LINE.match(data):
        return "http"
    if any(start.startswith(data) for start in (*_TLS, *_METHODS)):
        return None
    return None if data.startswith(_METHODS) and b"\n" not in data else "other"
