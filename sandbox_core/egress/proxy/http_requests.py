"""Pass on a client's HTTP requests, judging each one."""

from __future__ import annotations

import h11

from sandbox_core.credentials.refusal import Refused as Withheld
from sandbox_core.egress import limits
from sandbox_core.egress.failures import Failure
from sandbox_core.egress.link import Link
from sandbox_core.egress.outbound.dialler import Dialler
from sandbox_core.egress.outbound.routes import Upstream
from sandbox_core.egress.proxy import heads
from sandbox_core.egress.proxy.heads import Destination
from sandbox_core.egress.proxy.peer import Peer
from sandbox_core.egress.proxy.transaction import Transaction
from sandbox_core.egress.stream import Stream


class Relay:
    def __init__(self, dialler: Dialler, link: Link, client: Peer) -> None:
        self._dialler, self._link, self._client = dialler, link, client
        self._fixed: Destination | None = None
        self._server: Peer | None = None
        self._way: tuple[Destination, Upstream | None] | None = None

    def fix(self, destination: Destination, server: Stream, proxy: Upstream | None) -> Relay:
        """In a tunnel, every request goes where the tunnel does."""
        self._fixed, self._way = destination, (destination, proxy)
        self._server = Peer(server, is_client=False)
        return self

    def run(self, first: h11.Request | None = None) -> None:
        client = self._client
        try:
            request = first or self._next_request()
            while request and self._carry(request):
                request = self._next_request()
        except Withheld as withheld:
            client.fail(self._dialler.refuse(withheld.decision))
        except Failure as failure:
            client.fail(failure)
        else:
            client.hang_up()

    def _next_request(self) -> h11.Request | None:
        server = self._server.stream if self._server else None
        return self._client.request(server, limits.IDLE_SECONDS)

    def _carry(self, request: h11.Request) -> bool:
        dialler = self._dialler
        named, path = heads.split_target(request)
        if not (destination := self._fixed or named):
            raise Failure(400, "this is a proxy, so a request needs a whole URL")
        host, port = destination.host, destination.port
        if named:
            dialler.insist(host, port, named.host, "the request's URL")
        if (claimed := heads.header(request, b"host")) is not None:
            dialler.insist(host, port, heads.read_authority(claimed)[0], "the Host header")
        request = heads.for_server(request, path, destination)
        dialler.admit_request(self._link, host, port, heads.as_text(request))
        server, proxy = self._server_for(destination, request)
        exchange = dialler.vault.exchange(host, port, destination.tls)
        return Transaction(self._client, server, destination, proxy, exchange).run(request)

    def _server_for(
        self, destination: Destination, request: h11.Request
    ) -> tuple[Peer, Upstream | None]:
        host, port = destination.host, destination.port
        # Company proxies tend to refuse CONNECT to port 80, yet only CONNECT carries an upgrade.
        by_url = not destination.tls and heads.header(request, b"upgrade") is None
        if self._fixed and self._way and not self._way[1]:
            by_url = False
        proxy = self._dialler.url_proxy(self._link, host, port) if by_url else None
        if not self._server or self._way != (destination, proxy):
            self._server = None
            stream = self._dialler.dial(self._link, host, port, forward=proxy)
            if destination.tls:
                stream = self._dialler.secure(stream, host, port)
            self._server, self._way = Peer(stream, is_client=False), (destination, proxy)
        return self._server, proxy
