"""allowLocalBinding: show the sandbox's loopback servers on the same ports of the host's."""

from __future__ import annotations

import errno
import socket
import threading
from collections.abc import Callable
from functools import partial

from sandbox_core.egress import limits
from sandbox_core.egress.acceptor import Acceptor, listen
from sandbox_core.egress.failures import cause
from sandbox_core.egress.link import Link
from sandbox_core.egress.outbound.connecting import connect
from sandbox_core.egress.outbound.dialler import LOOPBACK
from sandbox_core.egress.pump import pump
from sandbox_core.egress.stream import Stream
from sandbox_core.egress.transparent.namespace import NetworkNamespace
from sandbox_core.egress.transparent.sock_diag import Listeners
from sandbox_core.egress.workers import Workers
from sandbox_core.policy.decision import Decision
from sandbox_core.policy.network import is_loopback

_PAUSE = 0.25  # the kernel announces no new listener, so it is asked while any process runs
_FIRST_PORT = 1024  # programs on the host trust what listens below it


class Publisher:
    """`reserved` says which ports must never be shown."""

    def __init__(
        self,
        inside: NetworkNamespace,
        acceptor: Acceptor,
        report: Callable[[Decision], None],
        reserved: Callable[[int], bool],
    ) -> None:
        self._inside, self._acceptor = inside, acceptor
        self._report, self._reserved = report, reserved
        self._workers = Workers(report)
        self._changed = threading.Condition()
        self._busy = self._closed = False
        self._listeners = Listeners(inside)
        self._shown: dict[int, list[socket.socket]] = {}
        self._told: set[int | None] = set()
        threading.Thread(target=self._watch, name="publisher", daemon=True).start()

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
                found = self._listeners.now()
            except OSError as error:
                self._tell(None, f"the kernel does not list them (sock_diag): {cause(error)}")
                return
            local = {port for address, port in found if is_loopback(address)}
            ports = {port for port in local if port >= _FIRST_PORT and not self._reserved(port)}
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
            self._listeners.close()
        self._workers.close()

    def _watch(self) -> None:
        with self._changed:
            while not self._closed:
                self._changed.wait(_PAUSE if self._busy else None)
                self.scan()

    def _show(self, port: int) -> None:
        """On both addresses or neither: half of `localhost` would be taken from a host service."""
        sockets: list[socket.socket] = []
        for address in LOOPBACK:
            try:
                sockets.append(listen(address, port))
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
        if self._reserved(port):
            raise ConnectionRefusedError
        try:
            server = Stream(connect(LOOPBACK, port, self._inside.socket))
        except OSError:
            self.scan()  # the server stopped while nobody was looking
            raise
        link.attach(server)
        pump(link.client, server)

    def _tell(self, port: int | None, reason: str, *fixes: str) -> None:
        if port not in self._told:
            self._told.add(port)
            subject = f"port {port}" if port else "the sandbox's servers"
            self._report(Decision(False, "show", f"{subject} on the host", reason, None, fixes))
