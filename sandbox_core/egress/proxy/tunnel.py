"""A connection to one host, however the client asked for it: CONNECT, SOCKS or a plain dial."""

from __future__ import annotations

from collections.abc import Iterator

from sandbox_core.egress import limits
from sandbox_core.egress.failures import ProxyError, Refused
from sandbox_core.egress.outbound.dialler import Dialler
from sandbox_core.egress.proxy import hello
from sandbox_core.egress.proxy.hello import Protocol, protocol_of
from sandbox_core.egress.stream import Link, Stream, after, pump, wait
from sandbox_core.policy.decision import Decision
from sandbox_core.policy.hosts import authority
from sandbox_core.policy.network import is_loopback


class Tunnel:
    """Dials a host, and carries a client's bytes there. Making one raises ProxyError."""

    def __init__(self, dialler: Dialler, link: Link, host: str, port: int) -> None:
        self._dialler, self._link, self._host, self._port = dialler, link, host, port
        self._proxy = dialler.url_proxy(link, host, port) if port == 80 else None
        self._server = dialler.dial(link, host, port, forward=self._proxy)

    def run(self) -> None:
        """Carry the connection. HTTP is read request by request, and the rest is copied.

        The server name in a TLS hello is always checked. The proxy ends TLS only for a host that
        gets a secret or has rules on requests, unless the settings ask for more.
        """
        client, server, vault = self._link.client, self._server, self._dialler.vault
        host, port = self._host, self._port
        ends_tls = self._dialler.ends_tls(host, port)
        is_read = (
            ends_tls or vault.exchange(host, port, False) or self._dialler.rules.about(host, port)
        )
        if is_loopback(host) and not is_read:
            return self._pump(client, server)  # the user opened the port, whatever it is called
        if port == 80:
            return self._relay(client, server, tls=False)
        protocol = self._listen(client, server)
        if protocol == "tls":
            self._check_hello(client)
            if ends_tls:
                return self._end_tls()
        if protocol == "http":
            return self._relay(client, server, tls=False)
        return self._pump(client, server)

    def _pump(self, client: Stream, server: Stream) -> None:
        self._dialler.admit_request(self._link, self._host, self._port)
        pump(client, server)

    def _listen(self, client: Stream, server: Stream) -> Protocol:
        """Wait for the client's first bytes, and name their protocol without consuming them.

        Meanwhile a server's greeting is passed on, since in some protocols the server speaks first.
        """
        while (data := client.read()) is None:
            if client.wire.backlog or (greeting := server.read()) is None:
                wait([client, server], [client] if client.wire.backlog else [client, server], None)
            elif greeting:
                client.write(greeting)
            else:
                client.end()
                data = client.receive(None)
                break
        client.unread(data)
        protocol = None
        for data in self._growing(client):
            if protocol := protocol_of(data):
                break
        client.unread(data)
        return protocol or "other"

    def _check_hello(self, client: Stream) -> None:
        """Refuse a TLS hello that cannot be read, or that names another host."""
        for data in self._growing(client):
            try:
                name = hello.server_name(data[: limits.HEAD_BYTES])
            except hello.Incomplete:
                continue
            except ValueError as error:
                raise self._refuse(f"its TLS hello cannot be read: {error}") from None
            if name:
                self._dialler.require_same_host(self._host, self._port, name, "the TLS server name")
                if is_loopback(self._host) and is_loopback(name):
                    self._host = name  # A listener knew only the address. Certificates need this.
            return client.unread(data)
        raise ConnectionResetError

    def _growing(self, client: Stream) -> Iterator[bytes]:
        """Yield all that the client has sent so far, each time that more arrives."""
        data, deadline = b"", after(limits.HEAD_SECONDS)
        for _ in range(limits.HEAD_PIECES):
            try:
                more = client.receive(deadline)
            except TimeoutError:
                late = f"its first message took over {limits.HEAD_SECONDS:g} seconds"
                raise self._refuse(late) from None
            if not more:
                return
            data += more
            yield data
            if len(data) >= limits.HEAD_BYTES:
                raise self._refuse(f"its first message is over {limits.HEAD_BYTES} bytes")
        raise self._refuse(f"its first message came in over {limits.HEAD_PIECES} pieces")

    def _end_tls(self) -> None:
        """Pose as the host to the client, and open a verified TLS connection to the real one."""
        from sandbox_core.egress.proxy.peer import Peer
        from sandbox_core.egress.tls import TlsStream

        host, port, vault = self._host, self._port, self._dialler.vault
        client = TlsStream(self._link.client, vault.server_context(host))
        client.handshake(after(limits.HEAD_SECONDS))
        try:
            server = self._dialler.secure(self._server, host, port)
        except ProxyError as failure:
            peer = Peer(client, is_client=True)
            peer.request(None, limits.HEAD_SECONDS)
            return peer.fail(failure)
        # A host that gets a secret could echo it, and only HTTP replies can be cleaned.
        if vault.exchange(host, port, True) or self._listen(client, server) == "http":
            return self._relay(client, server, tls=True)
        return self._pump(client, server)

    def _relay(self, client: Stream, server: Stream, *, tls: bool) -> None:
        from sandbox_core.egress.proxy.heads import Destination
        from sandbox_core.egress.proxy.http_requests import HttpRelay
        from sandbox_core.egress.proxy.peer import Peer

        relay = HttpRelay(self._dialler, self._link, Peer(client, is_client=True))
        relay.fix(Destination(self._host, self._port, tls), server, self._proxy).run()

    def _refuse(self, reason: str) -> Refused:
        subject = authority(self._host, self._port)
        return self._dialler.refuse(Decision(False, "reach", subject, reason))
