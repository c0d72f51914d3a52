"""SOCKS5 (RFC 1928) and its passwords (RFC 1929), as server and as client. No I/O of its own."""

from __future__ import annotations

import ipaddress
from collections.abc import Callable
from hmac import compare_digest

from sandbox_core.policy.hosts import as_address, parse_host

Take = Callable[[int], bytes]  # It returns exactly that many bytes, or raises.
Send = Callable[[bytes], None]

VERSION = b"\x05"
SUCCEEDED, FAILED, NOT_ALLOWED, UNREACHABLE, UNSUPPORTED = 0, 1, 2, 4, 7
_OPEN, _PASSWORD, _NO_METHOD = b"\x00", b"\x02", b"\xff"
_CONNECT = b"\x05\x01\x00"
_IPV4, _NAME, _IPV6 = b"\x01", b"\x03", b"\x04"


def reply(code: int) -> bytes:
    return VERSION + bytes([code, 0]) + _IPV4 + bytes(6)


def accept(take: Take, send: Send, password: str | None) -> tuple[str, int]:
    """Read a client's greeting, login and request, and return its host and port.

    Raises ValueError, after sending the refusal that the protocol has for that step.
    """
    if take(1) != VERSION:
        raise ValueError("it is not SOCKS5")
    methods = _counted(take)
    method = _OPEN if password is None and _OPEN in methods else _PASSWORD
    if method not in methods:
        send(VERSION + _NO_METHOD)
        raise ValueError("it offers no usable way to log in")
    send(VERSION + method)
    if method == _PASSWORD:
        _version, _user, given = take(1), _counted(take), _counted(take)
        if password is not None and not compare_digest(given, password.encode()):
            send(b"\x01\x01")
            raise ValueError("the password is wrong")
        send(b"\x01\x00")
    command = take(3)
    try:
        host, port = _address(take)
        if command != _CONNECT or not port:
            raise ValueError("only CONNECT, to a port from 1 to 65535, is supported")
        return parse_host(host), port
    except ValueError:
        send(reply(FAILED if command == _CONNECT else UNSUPPORTED))
        raise


def connect(
    take: Take, send: Send, host: str, port: int, login: tuple[bytes, bytes] | None
) -> None:
    """Ask a server for a connection. Raises ValueError."""
    methods = _OPEN + _PASSWORD if login else _OPEN
    send(VERSION + _with_count(methods))
    choice = take(2)
    if login and choice == VERSION + _PASSWORD:
        send(b"\x01" + b"".join(map(_with_count, login)))
        if take(2)[1] != 0:
            raise ValueError("it did not accept the password")
    elif choice != VERSION + _OPEN:
        raise ValueError("it wants a login, or does not speak SOCKS5")
    if (address := as_address(host)) is None:
        target = _NAME + _with_count(host.encode())
    else:
        target = (_IPV4 if address.version == 4 else _IPV6) + address.packed
    send(_CONNECT + target + port.to_bytes(2, "big"))
    if code := take(3)[1]:
        raise ValueError(f"it answered with SOCKS error {code}")
    _address(take)


def _address(take: Take) -> tuple[str, int]:
    kind = take(1)
    if kind == _NAME:
        host = _counted(take).decode("latin-1")
    elif kind in (_IPV4, _IPV6):
        host = str(ipaddress.ip_address(take(4 if kind == _IPV4 else 16)))
    else:
        raise ValueError("the address is of an unknown kind")
    return host, int.from_bytes(take(2), "big")


def _counted(take: Take) -> bytes:
    """Read a field that starts with its length, in one byte."""
    return take(take(1)[0])


def _with_count(data: bytes) -> bytes:
    return bytes([len(data)]) + data
