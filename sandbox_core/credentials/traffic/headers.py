"""Header lists that keep their order and the case of their names."""

from __future__ import annotations

Headers = list[tuple[bytes, bytes]]


def values(headers: Headers, name: bytes) -> list[bytes]:
    return [value for key, value in headers if key.lower() == name]


def value(headers: Headers, name: bytes) -> bytes:
    """Join all the lines of one field, as RFC 9110, section 5.3 says. With none, it is empty."""
    return b",".join(values(headers, name))


def tokens(headers: Headers, name: bytes) -> list[bytes]:
    return [word for item in value(headers, name).lower().split(b",") if (word := item.strip())]


def without(headers: Headers, *names: bytes) -> Headers:
    return [(key, value) for key, value in headers if key.lower() not in names]


def replaced(headers: Headers, name: bytes, value: bytes) -> Headers:
    return [*without(headers, name.lower()), (name, value)]


def body_length(headers: Headers) -> int | None:
    """Return Content-Length, unless the body is chunked. h11 has checked that it is a number."""
    length = value(headers, b"content-length")
    return int(length) if length and not values(headers, b"transfer-encoding") else None


def framed(headers: Headers, length: int | None) -> Headers:
    """Return `headers` set for a body of `length` bytes, or for a chunked one if that is None."""
    rest = without(headers, b"content-length", b"transfer-encoding")
    if length is None:
        return [*rest, (b"Transfer-Encoding", b"chunked")]
    return [*rest, (b"Content-Length", b"%d" % length)]
