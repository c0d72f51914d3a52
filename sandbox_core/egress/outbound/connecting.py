"""Look a name up, and connect to the first of its addresses that answers."""

from __future__ import annotations

import errno
import os
import select
import socket
import time
from collections.abc import Callable, Sequence

from sandbox_core.egress import limits

# It gives a name's addresses, best first, or raises OSError.
Resolver = Callable[[str], Sequence[str]]
_STAGGER = 0.25  # RFC 8305, section 5


def system_resolver(name: str) -> list[str]:
    found = socket.getaddrinfo(name.encode(), None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(entry[4][0]).partition("%")[0] for entry in found))


def family_of(address: str) -> int:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def connect(
    addresses: Sequence[str],
    port: int,
    new_socket: Callable[[int, int], socket.socket] = socket.socket,
) -> socket.socket:
    """Return a socket connected to the first address that answers. Raises OSError.

    The attempts overlap, so that a dead IPv6 route costs a moment and not the whole timeout.
    """
    waiting = list(addresses)
    trying: dict[int, socket.socket] = {}
    poller = select.poll()
    error = OSError(errno.EHOSTUNREACH, "it has no address")
    deadline = time.monotonic() + limits.DIAL_SECONDS
    try:
        while waiting or trying:
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError("timed out")
            if waiting:
                try:
                    sock = _start(waiting.pop(0), port, new_socket)
                except OSError as failure:
                    error = failure
                    continue
                trying[sock.fileno()] = sock
                poller.register(sock, select.POLLOUT)
            for descriptor, _ in poller.poll((_STAGGER if waiting else left) * 1000):
                poller.unregister(descriptor)
                sock = trying.pop(descriptor)
                if not (code := sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)):
                    return sock
                sock.close()
                error = OSError(code, os.strerror(code))
        raise error
    finally:
        for sock in trying.values():
            sock.close()


def tune(sock: socket.socket) -> None:
    """Switch off Nagle's delay, and switch on the probes that notice a peer that vanished."""
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)


def _start(
    address: str, port: int, new_socket: Callable[[int, int], socket.socket]
) -> socket.socket:
    sock = new_socket(family_of(address), socket.SOCK_STREAM)
    try:
        tune(sock)
        sock.setblocking(False)
        if (code := sock.connect_ex((address, port))) not in (0, errno.EINPROGRESS):
            raise OSError(code, os.strerror(code))
    except OSError:
        sock.close()
        raise
    return sock
