"""Makes a sandbox's servers reachable on the same ports of the host, or of another sandbox."""

from __future__ import annotations

import errno
import os
import socket
import struct
import threading
from collections.abc import Callable, Iterator
from functools import partial

from sandbox_core.confine.backend import Network
from sandbox_core.egress import limits
from sandbox_core.egress.acceptor import Acceptor, listen
from sandbox_core.egress.failures import cause
from sandbox_core.egress.outbound.connecting import connect
from sandbox_core.egress.outbound.dialler import LOOPBACK
from sandbox_core.egress.stream import Link, Stream, pump
from sandbox_core.egress.workers import Workers
from sandbox_core.policy.decision import Decision
from sandbox_core.policy.network import is_loopback

_AF_NETLINK, _NETLINK_SOCK_DIAG = 16, 4
_SOCK_DIAG_BY_FAMILY = 20
_REQUEST_DUMP = 0x301  # NLM_F_REQUEST | NLM_F_DUMP
_ERROR, _DONE = 2, 3
_TCP_LISTEN = 10
_HEADER = struct.Struct("=IHHII")  # nlmsghdr: length, type, flags, sequence, sender
_REQUEST = struct.Struct("=BBxxI48x")  # inet_diag_req_v2: family, protocol, states
_FOUND = struct.Struct("!4xH2x16s")  # the start of inet_diag_msg: source port and address
_PATIENCE = 2.0


class Publisher:
    """Listens on the host for each server in the sandbox, and relays connections to it.

    `reserved` says which ports must never be published. With `onto`, it listens in that network
    instead of the host's, and `admits` is asked about each connection's port, and may wait.
    """

    place = "on the host"
    first_port = 1024  # Programs on the host trust a listener on a lower port to be root's.
    pause = 0.25  # The kernel announces no new listener, so it is asked while any process runs.
    always_listens = True  # A live sandbox has its proxy.

    def __init__(
        self,
        inside: Network,
        acceptor: Acceptor,
        report: Callable[[Decision], None],
        reserved: Callable[[int], bool],
        onto: Network | None = None,
        admits: Callable[[int], bool] = lambda _: True,
    ) -> None:
        self._new_socket = onto.socket if onto else socket.socket
        self._admits = admits
        self._inside, self._acceptor = inside, acceptor
        self._report, self._reserved = report, reserved
        self._workers = Workers(report)
        self._changed = threading.Condition()
        self._busy = self._closed = False
        self._sock_diag = SockDiag(inside)
        self._shown: dict[int, list[socket.socket]] = {}
        self._told: set[int | None] = set()
        threading.Thread(target=self._watch, name="publisher", daemon=True).start()

    def shows(self, port: int) -> bool:
        return port in self._shown

    def set_busy(self, busy: bool) -> None:
        with self._changed:
            if busy and not self._busy:
                self._changed.notify()
            self._busy = busy
            self.scan()  # what a command has started can be reached once it has ended

    def scan(self) -> None:
        with self._changed:
            if self._closed:
                return
            try:
                found = self._sock_diag.listening()
            except OSError as error:
                self._tell(None, f"the kernel does not list them (sock_diag): {cause(error)}")
                return
            if self.always_listens and not found:  # The next scan looks for a new sandbox.
                self._sock_diag.close()
            local = {port for address, port in found if is_loopback(address)}
            ports = {p for p in local if p >= self.first_port and not self._reserved(p)}
            self._told &= {None, *ports}
            for port in self._shown.keys() - ports:
                self._hide(port)
            for port in sorted(ports - self._shown.keys()):
                if len(self._shown) >= limits.PUBLISHED_PORTS:
                    self._tell(None, f"at most {limits.PUBLISHED_PORTS} ports are shown")
                    break
                self._show(port)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
            for port in list(self._shown):
                self._hide(port)
            self._sock_diag.close()
        self._workers.close()

    def _watch(self) -> None:
        with self._changed:
            while not self._closed:
                self._changed.wait(self.pause if self._busy else None)
                self.scan()

    def _show(self, port: int) -> None:
        """Listen on both loopback addresses or on neither.

        If a service of the host has one of them, taking the other would divert some of its clients.
        """
        sockets: list[socket.socket] = []
        for address in LOOPBACK:
            try:
                sockets.append(listen(address, port, self._new_socket))
            except OSError as error:
                if sockets and error.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
                    continue  # a host without IPv6
                for sock in sockets:
                    sock.close()
                self._tell(port, cause(error).lower(), "Give the server another port.")
                return
        self._shown[port] = sockets
        serve = partial(self._serve, port)
        for sock in sockets:
            self._acceptor.accept(sock, lambda client: self._workers.serve(client, serve))

    def _hide(self, port: int) -> None:
        for sock in self._shown.pop(port):
            self._acceptor.remove(sock)

    def _serve(self, port: int, link: Link) -> None:
        if self._reserved(port) or not self._admits(port):
            raise ConnectionRefusedError
        try:
            server = Stream(connect(LOOPBACK, port, self._inside.socket))
        except OSError:
            self.scan()  # the server stopped while nobody was looking
            raise
        link.attach(server)
        pump(link.client, server)

    def _tell(self, port: int | None, reason: str, *fixes: str) -> None:
        """Report why a port is not published, but only once."""
        if port not in self._told:
            self._told.add(port)
            subject = f"port {port}" if port else "the sandbox's servers"
            self._report(Decision(False, "show", f"{subject} {self.place}", reason, None, fixes))


class SockDiag:
    """Asks the kernel which TCP sockets listen in the sandbox's network. See sock_diag(7)."""

    def __init__(self, inside: Network) -> None:
        self._inside = inside
        self._kernel: socket.socket | None = None

    def listening(self) -> list[tuple[str, int]]:
        """Return the address and port of each listening socket. Raises OSError."""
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
