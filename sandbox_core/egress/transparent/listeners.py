"""Listeners inside the sandbox, for clients that ignore proxy variables.

A listener for another host opens when a client's first SYN is seen. One for a service of this
machine is on the sandbox's own loopback, where the kernel would refuse that SYN at once, so it
stays open for as long as the rules allow its port.
"""

from __future__ import annotations

import errno
import socket
import threading
from collections.abc import Callable
from functools import partial

from sandbox_core.confine.backend import Network
from sandbox_core.egress import limits
from sandbox_core.egress.acceptor import Acceptor, listen
from sandbox_core.egress.failures import cause
from sandbox_core.egress.outbound.dialler import LOOPBACK, Dialler
from sandbox_core.egress.transparent.syn_capture import SynCapture
from sandbox_core.policy.decision import Decision
from sandbox_core.policy.hosts import as_address, authority
from sandbox_core.policy.network import is_loopback

Endpoint = tuple[str, int]  # address and port


class Listeners:
    """Opens and closes the listeners. Making one raises OSError.

    `enter` is called with each client, and the host and port that it wants.
    """

    def __init__(
        self,
        inside: Network,
        acceptor: Acceptor,
        dialler: Dialler,
        host_at: Callable[[str], str],
        enter: Callable[[str, int, socket.socket], None],
    ) -> None:
        self._inside, self._acceptor, self._dialler = inside, acceptor, dialler
        self._host_at, self._enter = host_at, enter
        self._lock = threading.Lock()
        self._local: dict[Endpoint, socket.socket] = {}
        self._remote: dict[Endpoint, socket.socket] = {}  # the least recently used comes first
        self._capture = SynCapture(inside)
        acceptor.watch(self._capture.socket, self._answer)

    def update(self) -> None:
        """Open and close listeners to match the dialler's rules."""
        with self._lock:
            for endpoint in [endpoint for endpoint in self._remote if self._refusal(*endpoint)]:
                self._acceptor.remove(self._remote.pop(endpoint))
            services = self._services()
            for endpoint in self._local.keys() - services:
                self._acceptor.remove(self._local.pop(endpoint))
            for endpoint in sorted(services - self._local.keys()):
                if listener := self._open(*endpoint, self._inside.socket):
                    self._local[endpoint] = listener

    def rest(self) -> None:
        """Close the listeners for other hosts, once no process is left in the sandbox.

        While one is open, a command's server cannot bind the same port on 0.0.0.0.
        """
        with self._lock:
            while self._remote:
                self._acceptor.remove(self._remote.popitem()[1])

    def _services(self) -> set[Endpoint]:
        rules = self._dialler.rules
        return {
            (address, pattern.port)
            for pattern in (rule.pattern for rule in rules.allow)
            if pattern.port and is_loopback(pattern.host) and not pattern.wild
            if rules.decide(pattern.host, pattern.port).allowed
            for address in (*LOOPBACK, pattern.host)
            if (literal := as_address(address)) and literal.is_loopback
        }

    def _answer(self) -> None:
        """Open a listener for each captured SYN that the rules allow, and refuse the others."""
        with self._lock:
            opened, missed = set(), []
            # Clients that connect while a listener is being opened are still in this batch.
            for syn in self._capture.waiting():
                if (endpoint := syn.endpoint) in self._remote:
                    self._remote[endpoint] = self._remote.pop(endpoint)
                elif self._admit(endpoint):
                    opened.add(endpoint)
                else:
                    self._capture.refuse(syn)
                if endpoint in opened:
                    missed.append(syn)
            for syn in missed:
                self._capture.repeat(syn)

    def _admit(self, endpoint: Endpoint) -> bool:
        if refusal := self._refusal(*endpoint):
            self._dialler.report(refusal)
            return False
        if not (listener := self._open(*endpoint, self._capture.new_socket)):
            return False
        self._remote[endpoint] = listener
        if len(self._remote) > limits.LISTENERS:
            self._acceptor.remove(self._remote.pop(next(iter(self._remote))))
        return True

    def _refusal(self, address: str, port: int) -> Decision | None:
        host = self._host_at(address)
        decision = self._dialler.verdict(host, port, [address] if host == address else [])
        return None if decision.allowed or self._dialler.would_ask(host, port) else decision

    def _open(
        self, address: str, port: int, new_socket: Callable[[int, int], socket.socket]
    ) -> socket.socket | None:
        host = self._host_at(address)
        try:
            listener = listen(address, port, new_socket)
        except OSError as error:
            if address != LOOPBACK[1] or error.errno == errno.EADDRINUSE:  # IPv6 may be off
                self._dialler.report(_not_opened(host, port, error))
            return None
        self._acceptor.accept(listener, partial(self._enter, host, port))
        return listener


def _not_opened(host: str, port: int, error: OSError) -> Decision:
    subject = authority("localhost" if is_loopback(host) else host, port)
    if error.errno != errno.EADDRINUSE:
        return Decision(False, "reach", subject, f"pinfold cannot listen for it: {cause(error)}")
    reason = f"a program in the sandbox listens on port {port} itself"
    fix = "Stop that program, or give it another port."
    return Decision(False, "reach", subject, reason, None, (fix,))
