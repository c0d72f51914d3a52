"""Ask the kernel which TCP sockets listen in a network namespace. See sock_diag(7)."""

from __future__ import annotations

import os
import socket
import struct
from collections.abc import Iterator

from sandbox_core.egress.transparent.namespace import NetworkNamespace

_AF_NETLINK, _NETLINK_SOCK_DIAG = 16, 4
_SOCK_DIAG_BY_FAMILY = 20
_REQUEST_DUMP = 0x301  # NLM_F_REQUEST | NLM_F_DUMP
_ERROR, _DONE = 2, 3
_TCP_LISTEN = 10
_HEADER = struct.Struct("=IHHII")  # nlmsghdr: length, type, flags, sequence, sender
_REQUEST = struct.Struct("=BBxxI48x")  # inet_diag_req_v2: family, protocol, states
_FOUND = struct.Struct("!4xH2x16s")  # the start of inet_diag_msg: source port and address
_PATIENCE = 2.0


class Listeners:
    def __init__(self, inside: NetworkNamespace) -> None:
        self._inside = inside
        self._kernel: socket.socket | None = None

    def now(self) -> list[tuple[str, int]]:
        """The address and port of each. Raises OSError."""
        try:
            if not (kernel := self._kernel):
                kernel = self._inside.socket(_AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG)
                self._kernel = kernel
                kernel.settimeout(_PATIENCE)
                kernel.connect((0, 0))  # from here on, no process inside can send to it
            return [*_dump(kernel, socket.AF_INET, 4), *_dump(kernel, socket.AF_INET6, 16)]
        except OSError:
            self.close()  # the rest of a reply may still be in it
            raise

    def close(self) -> None:
        if self._kernel:
            self._kernel.close()
            self._kernel = None


def _dump(kernel: socket.socket, family: int, width: int) -> Iterator[tuple[str, int]]:
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, 1 << _TCP_LISTEN)
    size = _HEADER.size + len(request)
    kernel.send(_HEADER.pack(size, _SOCK_DIAG_BY_FAMILY, _REQUEST_DUMP, 0, 0) + request)
    while True:
        data, at = kernel.recv(64 * 1024), 0
        while at < len(data):
            length, kind = _HEADER.unpack_from(data, at)[:2]
            if kind in (_DONE, _ERROR):
                if code := -struct.unpack_from("=i", data, at + _HEADER.size)[0]:
                    raise OSError(code, os.strerror(code))
                return
            port, address = _FOUND.unpack_from(data, at + _HEADER.size)
            yield socket.inet_ntop(family, address[:width]), port
            at += (length + 3) & ~3
