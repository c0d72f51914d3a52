"""What every request goes through before it is sent on, in HTTP/1.1 and in HTTP/2 alike."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import h11

from sandbox_core.credentials.masking import Withheld
from sandbox_core.egress.failures import ProxyError
from sandbox_core.egress.outbound.dialler import Dialler
from sandbox_core.egress.proxy import heads
from sandbox_core.egress.proxy.heads import Destination
from sandbox_core.egress.stream import Link, Stream
from sandbox_core.policy.decision import Decision
from sandbox_core.policy.hosts import authority


def judged(
    dialler: Dialler, link: Link, request: h11.Request, fixed: Destination | None
) -> tuple[Destination, h11.Request]:
    """Return where a request goes, and its head for the server. Raises ProxyError.

    `fixed` is the tunnel's destination, if the request came through one.
    """
    named, path = heads.split_target(request)
    if not (destination := fixed or named):
        raise ProxyError(400, "this is a proxy, so a request needs a whole URL")
    host, port = destination.host, destination.port
    if named:
        dialler.require_same_host(host, port, named.host, "the request's URL")
    if (claimed := heads.header(request, b"host")) is not None:
        claimed_host, _ = heads.read_authority(claimed)
        dialler.require_same_host(host, port, claimed_host, "the Host header")
    request = heads.for_server(request, path, destination)
    dialler.admit_request(link, host, port, heads.as_text(request))
    return destination, request


class Rewriting:
    """Swaps masked secrets into one judged request, and out of its reply, where any are due.

    Both ways give the events to send on, and raise Refused for what cannot be rewritten safely.
    """

    def __init__(
        self, dialler: Dialler, destination: Destination, request: h11.Request, server: Stream
    ) -> None:
        self._dialler, self._destination, self._server = dialler, destination, server
        self._head = request
        if destination.tls:
            dialler.offer_keys(destination.host, destination.port, request)
        self._exchange = dialler.vault.exchange(destination.host, destination.port, destination.tls)

    @property
    def holds_request(self) -> bool:
        """Whether the head waits for the body. The proxy must then send 100 Continue itself."""
        return bool(self._exchange and self._exchange.holds_request)

    def request(self, event: h11.Event) -> Iterator[h11.Event]:
        if not self._exchange:
            yield event
            return
        with self._refusing():
            for out in self._exchange.request(event):
                self._server.wire.secrets |= self._exchange.secrets_sent
                yield out

    def response(self, event: h11.Event) -> Iterator[h11.Event]:
        if isinstance(event, h11.Response):
            where = self._destination
            self._dialler.note_reply(where.host, where.port, self._head, event)
            event = heads.for_client(event)
        if not self._exchange:
            yield event
            return
        with self._refusing():
            yield from self._exchange.response(event)

    def upgraded(self, data: bytes) -> bytes:
        """Take what the server sends after a 101."""
        with self._refusing():
            return self._exchange.upgraded(data) if self._exchange else data

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except Withheld as cause:
            host, port = self._destination.host, self._destination.port
            fixes = cause.fixes or self._dialler.ways_around_tls(host, port)
            refusal = Decision(False, "reach", authority(host, port), str(cause), fixes=fixes)
            raise self._dialler.refuse(refusal) from None
