"""Listeners inside the sandbox for clients that ignore proxy variables.

Each allowed name gets a stand-in address when it is looked up, so the address that a client dials
says which host it wants. They are bound address by address, which leaves the same ports on
127.0.0.1 to the sandbox's own servers.
"""

from __future__ import annotations

import errno
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from ipaddress import IPv4Network

from sandbox_core.egress import limits
from sandbox_core.egress.acceptor import Acceptor, listen
from sandbox_core.egress.dialler import LOOPBACK
from sandbox_core.egress.inside import Inside
from sandbox_core.egress.workers import allow_many_descriptors
from sandbox_core.policy.decision import Decision
from sandbox_core.policy.hosts import as_address, authority
from sandbox_core.policy.network import NetworkRules, is_loopback

STAND_INS = IPv4Network("198.18.0.0/15")  # RFC 2544: never routed
USUAL_PORTS = (22, 80, 443)
_FIRST = 256  # the namespace may use the lowest addresses for itself

Place = tuple[str, int]  # address and port


class Doors:
    def __init__(
        self,
        inside: Inside,
        acceptor: Acceptor,
        enter: Callable[[str, int, socket.socket], None],
        report: Callable[[Decision], None],
    ) -> None:
        self._inside, self._acceptor, self._enter, self._report = inside, acceptor, enter, report
        self._lock = threading.Lock()
        self._rules = NetworkRules()
        self._address_of: dict[str, str] = {}  # the least recently asked for comes first
        self._name_at: dict[str, str] = {}
        self._count = 0
        self._added: set[str] = set()
        self._open: dict[str, dict[Place, socket.socket]] = {}  # by host

    def update(self, rules: NetworkRules) -> None:
        with self._lock:
            self._rules = rules
            listed = {rule.pattern.host for rule in rules.allow}
            fixed = {host for host in listed if is_loopback(host) or as_address(host) is not None}
            for host in {*fixed, *self._open}:
                self._arrange(host, wanted=host in fixed or host in self._address_of)

    def look_up(self, name: str, wanted: bool) -> str | None:
        if is_loopback(name):
            return LOOPBACK[0]
        with self._lock:
            decision = self._rules.decide(name, None)
            if decision.allowed:
                return self._stand_in(name) if wanted else ""
        if wanted:
            self._report(decision)
        return None

    def host_at(self, address: str) -> str:
        """A client may look a name up itself, and hand the proxy the stand-in."""
        return self._name_at.get(address, address)

    def _stand_in(self, name: str) -> str:
        allow_many_descriptors()
        address = self._address_of.pop(name, None) or self._unused_address()
        self._address_of[name], self._name_at[address] = address, name
        if len(self._address_of) > limits.LISTENING_NAMES:
            oldest = next(iter(self._address_of))
            self._arrange(oldest, wanted=False)
            del self._name_at[self._address_of.pop(oldest)]
        self._arrange(name, wanted=True)
        return address

    def _unused_address(self) -> str:
        while True:
            self._count += 1
            address = str(STAND_INS[_FIRST + self._count % (STAND_INS.num_addresses - 2 * _FIRST)])
            if address not in self._name_at and address not in self._open:
                return address

    def _arrange(self, host: str, *, wanted: bool) -> None:
        places = self._places(host) if wanted else set()
        sockets = self._open.setdefault(host, {})
        for place in sockets.keys() - places:
            self._acceptor.remove(sockets.pop(place))
        for address, port in places - sockets.keys():
            try:
                sockets[address, port] = sock = listen(address, port, self._inside.socket)
            except OSError as error:
                self._note_taken(host, address, port, error)
            else:
                target = address if is_loopback(host) else host
                self._acceptor.accept(sock, partial(self._enter, target, port))
        if not wanted:
            del self._open[host]

    def _places(self, host: str) -> set[Place]:
        rules = self._rules
        ports = {r.pattern.port for r in rules.allow if r.pattern.port and r.pattern.matches(host)}
        literal = as_address(host)
        if is_loopback(host):
            own = [host] if literal and host.startswith("127.") else []
            ports = {port for port in ports if rules.decide(host, port).allowed}
            return {(address, port) for address in (*own, *LOOPBACK) for port in ports}
        if literal is not None and literal.version == 6:
            return set()  # reached through the proxy only
        if literal is not None and host not in self._added:
            with suppress(OSError):  # then listening fails too
                self._inside.add_address(host)
                self._added.add(host)
        # A usual port listens even where it is not allowed, so that its refusal can be explained.
        return {(self._address_of.get(host, host), port) for port in (*ports, *USUAL_PORTS)}

    def _note_taken(self, host: str, address: str, port: int, error: OSError) -> None:
        if error.errno != errno.EADDRINUSE or not self._rules.decide(host, port).allowed:
            return
        if any((address, port) in sockets for sockets in self._open.values()):
            return  # this machine was listed under two spellings
        reason = f"a program in the sandbox listens on port {port} itself"
        fix = "Stop that program, or give it another port."
        self._report(Decision(False, "reach", authority(host, port), reason, None, (fix,)))
