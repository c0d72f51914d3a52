"""Rewrites one HTTP request and its reply. It does no I/O: the proxy feeds it h11's events."""

from __future__ import annotations

from collections.abc import Iterator

import h11

from sandbox_core.credentials.keyring import Permit
from sandbox_core.credentials.replacer import Replacer
from sandbox_core.credentials.traffic import grpc, sigv4
from sandbox_core.credentials.traffic.reply import ReplyRewriter, ask_for_readable
from sandbox_core.credentials.traffic.request import RequestRewriter
from sandbox_core.credentials.traffic.websocket import FrameRedactor


class Exchange:
    """Puts real values into one request, and stand-ins back into its reply.

    Each method gives what to send on, framing headers included, or raises Withheld. The proxy
    has already checked that the Host header and the TLS server name agree with the target.
    """

    def __init__(self, permit: Permit, redactor: Replacer) -> None:
        self._redactor = redactor
        self._gets_secrets = bool(permit.secrets or permit.signing_keys)
        self._request = RequestRewriter(permit)
        self._reply = ReplyRewriter(redactor, b"GET", None)
        self._frames = FrameRedactor(redactor)

    @property
    def holds_request(self) -> bool:
        """Whether the head waits for the body. The proxy must then send 100 Continue itself."""
        return self._request.holding

    @property
    def secrets_sent(self) -> set[str]:
        """The names of the secrets that the request has carried, or been signed with, so far."""
        return self._request.used

    def request(self, event: h11.Event) -> Iterator[h11.Event]:
        """Take the client's Request, Data or EndOfMessage."""
        if isinstance(event, h11.Request):
            yield from self._begin(event)
        elif isinstance(event, h11.Data):
            yield from self._request.data(bytes(event.data))
        elif isinstance(event, h11.EndOfMessage):
            yield from self._request.end(event)

    def response(self, event: h11.Event) -> Iterator[h11.Event]:
        """Take the server's InformationalResponse, Response, Data or EndOfMessage."""
        if isinstance(event, h11.InformationalResponse):
            yield self._reply.interim(event)
        elif isinstance(event, h11.Response):
            yield from self._reply.head(event)
        elif isinstance(event, h11.Data):
            yield from self._reply.data(bytes(event.data))
        elif isinstance(event, h11.EndOfMessage):
            yield from self._reply.end(event)

    def upgraded(self, data: bytes) -> bytes:
        """Take what the server sends after a 101. The client's bytes need no rewriting."""
        return self._frames.feed(data)

    def _begin(self, event: h11.Request) -> list[h11.Event]:
        headers, wanted = event.headers.raw_items(), None
        # Changing a signed Range header breaks the signature, which pinfold can make again only
        # with a masked key. So such a request stays as it is, unless its host gets a secret.
        if self._gets_secrets or not sigv4.signs_header(headers, b"range"):
            headers, wanted = ask_for_readable(headers, self._redactor.longest)
        events = list(self._request.head(event.method, event.target, headers))
        redactor = self._redactor.preferring(self._request.sent)
        is_grpc = event.method == b"POST" and grpc.is_grpc(headers)
        self._reply = ReplyRewriter(redactor, event.method, wanted, is_grpc=is_grpc)
        self._frames = FrameRedactor(redactor)
        return events
