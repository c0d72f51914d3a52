"""A sandbox's only way to the network. Safe to call from any thread.

Most commands make no connection, so each protocol is imported when its first client comes.
"""

from __future__ import annotations

import errno
import os
import socket
import threading
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from sandbox_core.confine.backend import Network
from sandbox_core.egress.acceptor import Acceptor, listen
from sandbox_core.egress.failures import cause
from sandbox_core.egress.outbound.asking import Asker
from sandbox_core.egress.outbound.connecting import Resolver, system_resolver
from sandbox_core.egress.outbound.dialler import Dialler
from sandbox_core.egress.proxy import proxy_variables, ssh
from sandbox_core.egress.stream import Link
from sandbox_core.egress.transparent.dns_server import StandInAddresses, answer
from sandbox_core.egress.transparent.listeners import Listeners
from sandbox_core.egress.transparent.syn_capture import OWN_ADDRESS
from sandbox_core.egress.workers import Workers
from sandbox_core.policy.decision import Decision, PinfoldError
from sandbox_core.policy.network import NetworkRules

if TYPE_CHECKING:
    from sandbox_core.credentials.vault import Vault
    from sandbox_core.egress.proxy.front import Proxy
    from sandbox_core.egress.transparent.publisher import Publisher


class Gateway:
    """Opens the proxy's port and the resolver, and keeps connections in line with the rules.

    `inside` is the sandbox's own network. Without one, as on macOS, the proxy listens on the host's
    loopback and demands a password. `environ` is the real environment. `report` is called, on any
    thread, with the decision on each connection.
    """

    def __init__(
        self,
        inside: Network | None,
        environ: Mapping[str, str],
        public: Path,
        vault: Vault,
        report: Callable[[Decision], None],
        *,
        resolver: Resolver = system_resolver,
        asker: Asker | None = None,
    ) -> None:
        self.ports: tuple[int, ...] = ()
        self._inside, self._environ, self._public = inside, environ, public
        self._password = None if inside else os.urandom(16).hex()
        self._dialler = Dialler(environ, vault, report, resolver, asker or Asker())
        self.meter = self._dialler.meter
        self._addresses = StandInAddresses(self._dialler)
        self._workers = Workers(report)
        self._lock = threading.Lock()
        self._acceptor: Acceptor | None = None
        self._listeners: Listeners | None = None
        self._publisher: Publisher | None = None
        self._bridge: Publisher | None = None
        self._busy = False
        self._variables: dict[str, str] = {}
        self._files: dict[str, Path] = {}

    def start(self, rules: NetworkRules) -> None:
        """Open every listening socket. Raises PinfoldError."""
        try:
            self._acceptor = Acceptor()
            self._listen(self._acceptor)
        except OSError as error:
            self.close()
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise  # the caller names the disk
            raise PinfoldError(f"cannot start the sandbox's proxy: {cause(error)}.") from error
        self.update(rules)

    def update(self, rules: NetworkRules) -> None:
        """Put `rules` in force, and cut the open connections that they no longer allow."""
        with self._lock:
            if rules is self._dialler.rules or rules == self._dialler.rules:
                return
            before, self._dialler.rules = self._dialler.rules, rules
            for link in self._workers.links():
                if (target := link.target) and not (now := self._dialler.verdict(*target)).allowed:
                    self._dialler.report(now)
                    link.cut()
                elif target and link.is_opaque and _has_new_rules(before, rules, *target[:2]):
                    link.cut()  # The proxy no longer reads it, so the new rules cannot apply.
            self._arrange_publisher(rules)
            if self._listeners:
                self._listeners.update()

    def environment(self) -> dict[str, str]:
        """Return the variables that lead commands to the proxy.

        They must be set after secret variables are hidden, or the password would hide them too.
        """
        return dict(self._variables)

    def files(self) -> dict[str, str]:
        """Return the files to show in the sandbox, such as /etc/resolv.conf, by that path."""
        return {name: str(file) for name, file in self._files.items()}

    def set_busy(self, busy: bool) -> None:
        """Note whether any process is in the sandbox. It is called as commands start and end."""
        with self._lock:
            self._busy = busy
            for publisher in filter(None, (self._bridge, self._publisher)):
                publisher.set_busy(busy)
            if self._listeners and not busy:
                self._listeners.rest()

    def bridge(self, other: Network, admits: Callable[[int], bool]) -> None:
        """Let this sandbox reach the servers in the network `other`, on the ports that `admits`.

        Without a network of its own, as on macOS, it has the same loopback already.
        """
        with self._lock:
            if self._inside and self._acceptor and not self._bridge:
                from sandbox_core.egress.transparent.publisher import Publisher

                # A port that cannot be bridged is one that this sandbox serves itself.
                self._bridge = Publisher(
                    other, self._acceptor, lambda _: None, self._is_ours, self._inside, admits
                )

    def attach(self, other: Network, kind: type[Publisher]) -> Callable[[], None]:
        """Serve a network that is linked to the sandbox's: answer its lookups, and show its
        servers in the sandbox. Returns the function that ends this. Raises OSError.
        """
        with self._lock:
            inside, acceptor = self._inside, self._acceptor
            if not (inside and acceptor):
                raise OSError(errno.ENETDOWN, "the sandbox is not running")
            names = self._answer_lookups(OWN_ADDRESS, inside, acceptor)
            publisher = kind(other, acceptor, self._dialler.report, lambda _: False, inside)
            publisher.set_busy(True)

        def detach() -> None:
            publisher.close()
            acceptor.remove(names)

        return detach

    def second_proxy(self, kind: Callable[[Dialler], Dialler]) -> tuple[int, Callable[[], None]]:
        """Open a proxy port for a linked network, whose dialler `kind` makes from the commands'.

        Returns the port, and the function that closes it. Raises OSError.
        """
        from sandbox_core.egress.proxy.front import Proxy

        with self._lock:
            inside, acceptor = self._inside, self._acceptor
            if not (inside and acceptor):
                raise OSError(errno.ENETDOWN, "the sandbox is not running")
            proxy = Proxy(kind(self._dialler), None, self._addresses.host_at)
            listener = listen(OWN_ADDRESS, 0, inside.socket)
            acceptor.accept(listener, lambda client: self._workers.serve(client, proxy.serve))
            return listener.getsockname()[1], partial(acceptor.remove, listener)

    def close(self) -> None:
        with self._lock:
            for publisher in filter(None, (self._bridge, self._publisher)):
                publisher.close()
            if self._acceptor:
                self._acceptor.close()
            self._bridge = self._publisher = self._acceptor = self._listeners = None
            self._workers.close()

    def _listen(self, acceptor: Acceptor) -> None:
        inside = self._inside
        listener = listen("127.0.0.1", 0, inside.socket if inside else socket.socket)
        self.ports = (listener.getsockname()[1],)
        acceptor.accept(listener, lambda client: self._workers.serve(client, self._serve_proxy))
        self._variables = proxy_variables.proxy_variables(
            self._environ, self.ports[0], self._password
        )
        self._variables |= ssh.git_variables(self._environ, self._public, by_proxy=not inside)
        if inside is None:
            self._variables |= proxy_variables.NODE_BY_PROXY
            return
        self._listeners = Listeners(
            inside, acceptor, self._dialler, self._addresses.host_at, self._enter
        )
        self._answer_lookups(proxy_variables.NAME_SERVER, inside, acceptor)
        self._variables |= proxy_variables.resolver_variables(self._environ)
        self._files = proxy_variables.write_name_files(self._public)
        self._files |= ssh.write_system_config(self._public)

    def _answer_lookups(self, address: str, inside: Network, acceptor: Acceptor) -> socket.socket:
        names = listen(address, 53, inside.socket, socket.SOCK_DGRAM)
        acceptor.answer(names, partial(answer, look_up=self._addresses.look_up))
        return names

    def _arrange_publisher(self, rules: NetworkRules) -> None:
        if self._publisher and rules.local_binding:
            self._publisher.scan()
        elif self._publisher:
            self._publisher.close()
            self._publisher = None
        elif rules.local_binding and self._inside and self._acceptor:
            from sandbox_core.egress.transparent.publisher import Publisher

            report = self._dialler.report
            self._publisher = Publisher(self._inside, self._acceptor, report, self._is_reserved)
            self._publisher.set_busy(self._busy)

    def _is_reserved(self, port: int) -> bool:
        """Whether a port of the sandbox must not be published on the host."""
        return self._is_ours(port) or bool((bridge := self._bridge) and bridge.shows(port))

    def _is_ours(self, port: int) -> bool:
        """Whether the gateway itself has a use for this port.

        Publishing it would expose pinfold's proxy, let a command pose as the user's own proxy, or
        turn a port that the sandbox may reach on the host into a loop.
        """
        rules = self._dialler.rules
        ours = port in self.ports or port in self._dialler.upstreams.local_ports(rules)
        return ours or rules.listing("localhost", port) is not None

    @cached_property
    def _proxy(self) -> Proxy:
        from sandbox_core.egress.proxy.front import Proxy

        return Proxy(self._dialler, self._password, self._addresses.host_at)

    def _serve_proxy(self, link: Link) -> None:
        self._proxy.serve(link)

    def _enter(self, host: str, port: int, client: socket.socket) -> None:
        """Serve a client that dialled its host directly, without the proxy's port."""

        def serve(link: Link) -> None:
            from sandbox_core.egress.proxy.tunnel import Tunnel

            Tunnel(self._dialler, link, host, port).run()

        self._workers.serve(client, serve)


def _has_new_rules(before: NetworkRules, now: NetworkRules, host: str, port: int) -> bool:
    return not set(now.about(host, port)) <= set(before.about(host, port))
