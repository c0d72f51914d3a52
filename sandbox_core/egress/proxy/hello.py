"""What a client's first bytes say: its protocol, and the server name in a TLS ClientHello.

See RFC 8446, section 4.1.2, and RFC 6066, section 3.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Literal

from sandbox_core.policy.hosts import parse_host

HANDSHAKE = b"\x16\x03"  # how a handshake record starts, in every version
_CLIENT_HELLO = 1
_SERVER_NAME, _ALPN = 0, 16
Protocol = Literal["tls", "http", "other", "nothing"]

# Any kind of record counts: some servers skip an alert that comes before the hello.
_TLS = tuple(bytes([kind, 3]) for kind in range(0x14, 0x18))
_METHODS = (b"GET ", b"HEAD ", b"POST ", b"PUT ", b"DELETE ", b"PATCH ", b"OPTIONS ", b"CONNECT ")
_REQUEST_LINE = re.compile(rb"\s*\S+[ \t]+\S+[ \t]+HTTP/1\.", re.IGNORECASE)


class Incomplete(Exception):
    """The bytes so far are the start of a hello."""


class _Fields:
    """Reads a TLS structure from left to right. It is true while bytes remain."""

    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0

    def __bool__(self) -> bool:
        return self._at < len(self._data)

    def take(self, count: int) -> bytes:
        self._at += count
        if self._at > len(self._data):
            raise ValueError("a field runs past its end")
        return self._data[self._at - count : self._at]

    def number(self, width: int) -> int:
        return int.from_bytes(self.take(width), "big")

    def vector(self, width: int) -> bytes:
        """Read a field that starts with its length, in `width` bytes."""
        return self.take(self.number(width))


def server_name(data: bytes) -> str | None:
    """Return the canonical name that the hello asks for. Raises Incomplete or ValueError."""
    names = [_only_name(body) for kind, body in _extensions(data) if kind == _SERVER_NAME]
    if len(names) > 1:  # The server might pick another name than the one that was judged.
        raise ValueError("it names more than one server")
    return names[0] if names else None


def offers_http2(data: bytes) -> bool:
    """Whether the hello lists HTTP/2 among its protocols (RFC 7301). Raises as `server_name`."""
    lists = (_Fields(_Fields(body).vector(2)) for kind, body in _extensions(data) if kind == _ALPN)
    for offered in lists:
        while offered:
            if offered.vector(1) == b"h2":
                return True
    return False


def _extensions(data: bytes) -> Iterator[tuple[int, bytes]]:
    hello = _Fields(_message(data))
    hello.take(2 + 32)  # version and random
    for width in (1, 2, 1):  # session, cipher suites and compression
        hello.vector(width)
    extensions = _Fields(hello.vector(2) if hello else b"")
    if hello:
        raise ValueError("bytes follow the extensions")
    while extensions:
        yield extensions.number(2), extensions.vector(2)


def _message(data: bytes) -> bytes:
    """Return the body of the first handshake message, which may be split over many records."""
    message, at = bytearray(), 0
    # A message starts with its type (1 byte) and length (3). A record starts with its type (1),
    # version (2) and length (2).
    while len(message) < (end := 4 + int.from_bytes(message[1:4], "big")):
        header = data[at : at + 5]
        if not HANDSHAKE.startswith(header[:2]) or header[3:] == b"\0\0":
            raise ValueError("it holds a record that is not part of a handshake")
        start, at = at + 5, at + 5 + int.from_bytes(header[3:], "big")
        if at > len(data):
            raise Incomplete
        message += data[start:at]
        if message[0] != _CLIENT_HELLO:
            raise ValueError("it does not start with a ClientHello")
    return bytes(message[4:end])


def _only_name(body: bytes) -> str:
    extension = _Fields(body)
    entries = _Fields(extension.vector(2))
    kind, name = entries.number(1), entries.vector(2)
    if kind != 0 or entries or extension:
        raise ValueError("it does not name exactly one server")
    return parse_host(name.decode("latin-1"))


def protocol_of(data: bytes) -> Protocol | None:
    """Say which protocol starts with `data`, or return None if it takes more bytes to tell."""
    if data.startswith(_TLS):
        return "tls"
    if _REQUEST_LINE.match(data):
        return "http"
    if any(start.startswith(data) for start in (*_TLS, *_METHODS)):
        return None
    return None if data.startswith(_METHODS) and b"\n" not in data else "other"
