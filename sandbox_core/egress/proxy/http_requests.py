"""Passes on a client's HTTP/1.1 requests, judging each one."""

from __future__ import annotations

import h11

from sandbox_core.egress import limits
from sandbox_core.egress.failures import ProxyError
from sandbox_core.egress.outbound.dialler import Dialler
from sandbox_core.egress.outbound.routes import Upstream
from sandbox_core.egress.proxy import heads
from sandbox_core.egress.proxy.heads import Destination
from sandbox_core.egress.proxy.peer import Peer
from sandbox_core.egress.proxy.request_checks import Rewriting, judged
from sandbox_core.egress.stream import Link, Stream, pump, wait


class HttpRelay:
    """Serves the HTTP requests on one connection, and dials again when their host changes."""

    def __init__(self, dialler: Dialler, link: Link, client: Peer) -> None:
        self._dialler, self._link, self._client = dialler, link, client
        self._fixed: Destination | None = None
        self._server: Peer | None = None
        self._way: tuple[Destination, Upstream | None] | None = None

    def fix(self, destination: Destination, server: Stream, proxy: Upstream | None) -> HttpRelay:
        """Send every request to `destination` over `server`, which a tunnel has already dialled."""
        self._fixed, self._way = destination, (destination, proxy)
        self._server = Peer(server, is_client=False)
        return self

    def run(self, first: h11.Request | None = None) -> None:
        client = self._client
        try:
            request = first or self._next_request()
            while request and self._carry(request):
                request = self._next_request()
        except ProxyError as failure:
            client.fail(failure)
        else:
            client.hang_up()

    def _next_request(self) -> h11.Request | None:
        server = self._server.stream if self._server else None
        return self._client.request(server, limits.IDLE_SECONDS)

    def _carry(self, request: h11.Request) -> bool:
        """Judge one request and carry it out. Return whether the connection can take another."""
        destination, request = judged(self._dialler, self._link, request, self._fixed)
        server, proxy = self._server_for(destination, request)
        rewriting = Rewriting(self._dialler, destination, request, server.stream)
        return Transaction(self._client, server, destination, proxy, rewriting).run(request)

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


class Transaction:
    """Carries one request and its reply at once, since a server may answer during an upload.

    `proxy` is set when `server` is an upstream proxy that takes whole URLs.
    """

    def __init__(
        self,
        client: Peer,
        server: Peer,
        destination: heads.Destination,
        proxy: Upstream | None,
        rewriting: Rewriting,
    ) -> None:
        self._client, self._server = client, server
        self._destination, self._proxy, self._rewriting = destination, proxy, rewriting
        # It is false once the client has hung up, or sent its next request.
        self._reading_client = True

    def run(self, request: h11.Request) -> bool:
        """Carry both messages, and return whether both connections can take another request."""
        client, server = self._client, self._server
        self._to_server(request)
        if self._rewriting.holds_request and client.http.they_are_waiting_for_100_continue:
            client.send(h11.InformationalResponse(status_code=100, headers=[], reason="Continue"))
        while client.http.our_state in (h11.SEND_RESPONSE, h11.SEND_BODY):
            if client.stream.wire.broken:
                raise ConnectionResetError
            if self._upload() | self._download():
                continue
            reading = [] if client.stream.wire.backlog else [server.stream]
            if self._reading_client and not server.stream.wire.backlog:
                reading.append(client.stream)
            wait([client.stream, server.stream], reading, None)
        if client.http.our_state is h11.SWITCHED_PROTOCOL:
            pump(client.switch(), server.switch(), self._rewriting.upgraded)
            return False
        states = {*client.http.states.values(), *server.http.states.values()}
        if states != {h11.DONE} or server.http.trailing_data[0]:
            return False
        client.http.start_next_cycle()
        server.http.start_next_cycle()
        return True

    def _upload(self) -> bool:
        """Pass on the client's next event, if one is ready. Return whether anything happened."""
        if not self._reading_client or self._server.stream.wire.backlog:
            return False
        if self._client.http.their_state is h11.SEND_BODY:
            if event := self._client.next():
                self._to_server(event)
            return event is not None
        if (data := self._client.stream.read()) is None:
            return False
        self._reading_client = False
        if data:
            self._client.stream.unread(data)  # the next request, sent early
        elif not self._client.http.trailing_data[0]:
            self._server.stream.end()  # so that a server stops streaming to nobody
        return True

    def _download(self) -> bool:
        """Pass on the server's next event, if one is ready. Return whether anything happened."""
        if self._client.stream.wire.backlog or (event := self._server.next()) is None:
            return False
        if isinstance(event, h11.ConnectionClosed):
            raise ProxyError(502, "the server hung up without a reply")
        if self._proxy and isinstance(event, h11.Response) and event.status_code == 407:
            raise ProxyError(502, f"{self._proxy} did not accept the login (status 407)")
        for out in self._rewriting.response(event):
            self._to_client(out)
        return True

    def _to_server(self, event: h11.Event) -> None:
        for out in self._rewriting.request(event):
            if self._proxy and isinstance(out, h11.Request):
                out = heads.for_proxy(out, self._destination, self._proxy)
            self._server.send(out)

    def _to_client(self, event: h11.Event) -> None:
        # HTTP/1.0 has no interim replies and no trailers.
        if self._client.http.their_http_version == b"1.0":
            if isinstance(event, h11.InformationalResponse) and event.status_code != 101:
                return
            if isinstance(event, h11.EndOfMessage):
                event = h11.EndOfMessage()
        self._client.stream.drain()  # one compressed piece may unpack into very many
        self._client.send(event)
