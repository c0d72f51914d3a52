"""Puts the stand-ins back wherever one reply holds a real value."""

from __future__ import annotations

from collections.abc import Iterator

import h11

from sandbox_core.credentials.masking import Withheld
from sandbox_core.credentials.replacer import Replacer, StreamReplacer
from sandbox_core.credentials.traffic import compression, grpc
from sandbox_core.credentials.traffic import headers as fields
from sandbox_core.credentials.traffic.headers import Headers
from sandbox_core.credentials.traffic.ranges import ByteRange, Window

MAX_HELD_BODY = 4 << 20


def ask_for_readable(headers: Headers, margin: int) -> tuple[Headers, ByteRange | None]:
    """Change a request's headers so that its reply can be searched for secrets.

    That rules out unknown compression, protocols other than WebSocket, and ranges with no margin.
    It also returns the range that the client asked for, if there is one.
    """
    headers = fields.without(headers, b"sec-websocket-extensions", b"request-range")
    if fields.tokens(headers, b"upgrade") != [b"websocket"]:
        headers = fields.without(headers, b"upgrade", b"http2-settings")
    wanted = None
    if b"bytes" in (asked := fields.value(headers, b"range").lower()):
        headers = fields.without(headers, b"range")  # a server may always answer with the whole
        if wanted := ByteRange.parse(asked, margin):
            headers.append((b"Range", wanted.widened()))
    if offered := fields.tokens(headers, b"accept-encoding"):
        kept = [c for c in offered if c.partition(b";")[0].strip() in compression.WINDOW_BITS]
        codings = b", ".join(kept) if kept and not wanted else b"identity"
        if codings.split(b", ") != offered:
            headers = fields.replaced(headers, b"Accept-Encoding", codings)
    if fields.values(headers, b"grpc-accept-encoding"):
        known = (*compression.WINDOW_BITS, b"identity")
        kept = [c for c in fields.tokens(headers, b"grpc-accept-encoding") if c in known]
        headers = fields.replaced(headers, b"grpc-accept-encoding", b",".join(kept) or b"identity")
    return headers, wanted


class ReplyRewriter:
    """Redacts one reply, and corrects the headers that say how long its body is."""

    def __init__(
        self, redactor: Replacer, method: bytes, wanted: ByteRange | None, *, is_grpc: bool = False
    ) -> None:
        self._redactor = redactor
        self._method = method
        self._wanted = wanted
        self._stream = StreamReplacer(redactor)
        self._is_grpc = is_grpc  # The request was a gRPC call.
        self._messages: grpc.MessageRedactor | None = None
        self._window: Window | None = None
        self._recompressor: compression.Recompressor | None = None
        # A small compressed reply is held until it is whole. This is its head and its coding.
        self._held: tuple[h11.Response, bytes] | None = None
        self._body = bytearray()

    def interim(self, event: h11.InformationalResponse) -> h11.InformationalResponse:
        headers = event.headers.raw_items()
        if event.status_code == 101 and (
            fields.tokens(headers, b"upgrade") != [b"websocket"]
            or fields.tokens(headers, b"sec-websocket-extensions")
        ):
            raise Withheld("it switched to a protocol that cannot be searched for masked secrets")
        return h11.InformationalResponse(
            status_code=event.status_code,
            headers=self._redacted(headers),
            reason=self._redactor.replace(event.reason),
        )

    def head(self, event: h11.Response) -> Iterator[h11.Event]:
        headers, status, reason = event.headers.raw_items(), event.status_code, event.reason
        length = fields.body_length(headers)
        codings = [c for c in fields.tokens(headers, b"content-encoding") if c != b"identity"]
        bodiless = self._method == b"HEAD" or status in (204, 304) or length == 0
        if status == 206 and self._wanted:
            if codings and not bodiless:
                raise Withheld("part of a compressed reply cannot be searched for masked secrets")
            self._stream = StreamReplacer(self._redactor.fitted())
            self._window = self._wanted.window(fields.value(headers, b"content-range"))
            headers = fields.replaced(headers, b"Content-Range", self._window.content_range)
            headers = fields.framed(headers, self._window.length)
            if not self._window.length:
                status, reason = 416, b"Range Not Satisfiable"
        elif bodiless:
            pass
        elif codings:
            if len(codings) > 1 or codings[0] not in compression.WINDOW_BITS:
                raise Withheld(
                    "its reply has a Content-Encoding other than gzip or deflate, "
                    "which cannot be searched for masked secrets"
                )
            if length is not None and length <= MAX_HELD_BODY:
                self._held = event, codings[0]
                return
            self._recompressor = compression.Recompressor(codings[0], self._redactor)
            headers = fields.framed(headers, None)
        elif self._is_grpc and grpc.is_grpc(headers):
            coding = fields.value(headers, b"grpc-encoding").lower()
            self._messages = grpc.MessageRedactor(self._redactor, coding)
            headers = fields.framed(headers, None)
        elif not self._redactor.keeps_length:
            headers = fields.framed(headers, None)
        yield self._response(status, reason, headers)

    def data(self, data: bytes, *, final: bool = False) -> Iterator[h11.Event]:
        if self._held:
            self._body += data
        elif self._messages:
            if data := b"".join(self._messages.feed(data, final=final)):
                yield h11.Data(data=data)
        elif self._recompressor:
            pieces = self._recompressor.feed(data, final=final)
            yield from (h11.Data(data=piece) for piece in pieces if piece)
        else:
            data = self._stream.feed(data, final=final)
            if data := self._window.cut(data) if self._window else data:
                yield h11.Data(data=data)

    def end(self, event: h11.EndOfMessage) -> Iterator[h11.Event]:
        yield from self.data(b"", final=True)
        if self._held:
            head, coding = self._held
            body = compression.redact_whole(coding, self._redactor, bytes(self._body))
            headers = fields.framed(head.headers.raw_items(), len(body))
            yield self._response(head.status_code, head.reason, headers)
            yield h11.Data(data=body)
        trailers = [] if self._window else self._redacted(event.headers.raw_items())
        yield h11.EndOfMessage(headers=trailers)

    def _response(self, status: int, reason: bytes, headers: Headers) -> h11.Response:
        reason = self._redactor.replace(reason)
        return h11.Response(status_code=status, headers=self._redacted(headers), reason=reason)

    def _redacted(self, headers: Headers) -> Headers:
        redact = self._redactor.replace
        # A header with a secret in its name is dropped, since a stand-in may not be a valid name.
        return [(name, redact(value)) for name, value in headers if redact(name) == name]
