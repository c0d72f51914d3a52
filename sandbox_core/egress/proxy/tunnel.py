"""A connection to one host, however the client asked for it: CONNECT, SOCKS or a plain dial."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from sandbox_core.egress import limits
from sandbox_core.egress.failures import ProxyError, Refused
from sandbox_core.egress.outbound.dialler import Dialler
from sandbox_core.egress.proxy import hello
from sandbox_core.egress.proxy.hello import Protocol, protocol_of
from sandbox_core.egress.stream import Link, Stream, after, pump, wait
from sandbox_core.policy.decision import Decision
from sandbox_core.policy.hosts import authority
from sandbox_core.policy.network import is_loopback

if TYPE_CHECKING:
    from sandbox_core.egress.tls import TlsStream

# These are OpenSSL's names for the alerts by which the other side rejects or misses a certificate.
_CERTIFICATE_ALERT = re.compile("ALERT_.*(CERTIFICATE|UNKNOWN_CA)")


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
            offers_http2 = self._check_hello(client)
            if ends_tls:
                return self._end_tls(offers_http2)
        return self._carry(protocol, client, server, tls=False)

    def _carry(self, protocol: Protocol, client: Stream, server: Stream, *, tls: bool) -> None:
        if protocol == "http":
            return self._relay(client, server, tls=tls)
        # A client's pool opens spare connections, and closes them unused. Rules on requests have
        # nothing to refuse there.
        if protocol != "nothing" or not self._dialler.rules.about(self._host, self._port):
            self._pump(client, server)
        return None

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
        return protocol or ("other" if data else "nothing")

    def _check_hello(self, client: Stream) -> bool:
        """Refuse a hello that cannot be read or names another host. Say if it offers HTTP/2."""
        for data in self._growing(client):
            try:
                name = hello.server_name(data[: limits.HEAD_BYTES])
                offers_http2 = hello.offers_http2(data)
            except hello.Incomplete:
                continue
            except ValueError as error:
                raise self._refuse(f"its TLS hello cannot be read: {error}") from None
            if name:
                self._dialler.require_same_host(self._host, self._port, name, "the TLS server name")
                if is_loopback(self._host) and is_loopback(name):
                    self._host = name  # A listener knew only the address. Certificates need this.
            client.unread(data)
            return offers_http2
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

    def _end_tls(self, offers_http2: bool) -> None:
        """Open a verified TLS connection to the host, and pose as that host to the client.

        The host goes first, so that the client gets the version of HTTP that it would get outside.
        """
        import ssl

        from sandbox_core.egress.tls import TlsStream

        host, port, vault = self._host, self._port, self._dialler.vault
        server: TlsStream | ProxyError
        try:
            server = self._dialler.secure(self._server, host, port, http2=offers_http2)
            offers_http2 = server.speaks_http2
        except ProxyError as failure:
            server = failure
        client = TlsStream(self._link.client, vault.server_context(host, http2=offers_http2))
        cause = "the client does not accept the certificate of pinfold, which ends TLS there"
        try:
            client.handshake(after(limits.HEAD_SECONDS))
            cause = "it wants a client's certificate, which cannot pass where pinfold ends TLS"
            self._serve_decrypted(client, server)
        except ssl.SSLError as error:
            if not _CERTIFICATE_ALERT.search(error.reason or ""):
                raise
            raise self._refuse(cause, self._dialler.ways_around_tls(host, port)) from None

    def _serve_decrypted(self, client: TlsStream, server: TlsStream | ProxyError) -> None:
        from sandbox_core.egress.proxy.heads import Destination
        from sandbox_core.egress.proxy.peer import Peer

        host, port = self._host, self._port
        if client.speaks_http2:
            from sandbox_core.egress.proxy.http2_requests import Http2Relay

            destination = Destination(host, port, True)
            return Http2Relay(self._dialler, self._link, destination, client, server).run()
        if isinstance(server, ProxyError):
            peer = Peer(client, is_client=True)
            peer.request(None, limits.HEAD_SECONDS)
            return peer.fail(server)
        if not self._dialler.vault.exchange(host, port, True):
            return self._carry(self._listen(client, server), client, server, tls=True)
        # A host that gets a secret could echo it, and only HTTP replies can be cleaned.
        return self._relay(client, server, tls=True)

    def _relay(self, client: Stream, server: Stream, *, tls: bool) -> None:
        from sandbox_core.egress.proxy.heads import Destination
        from sandbox_core.egress.proxy.http_requests import HttpRelay
        from sandbox_core.egress.proxy.peer import Peer

        relay = HttpRelay(self._dialler, self._link, Peer(client, is_client=True))
        relay.fix(Destination(self._host, self._port, tls), server, self._proxy).run()

    def _refuse(self, reason: str, fixes: tuple[str, ...] = ()) -> Refused:
        subject = authority(self._host, self._port)
        return self._dialler.refuse(Decision(False, "reach", subject, reason, fixes=fixes))
