"""One side of an HTTP/1.1 conversation: h11 on top of a stream."""

from __future__ import annotations

import h11

from sandbox_core.egress import limits
from sandbox_core.egress.failures import ProxyError
from sandbox_core.egress.proxy import heads
from sandbox_core.egress.stream import READ_SIZE, Stream, after, wait
from sandbox_core.log import logged

_LINGER_SECONDS = 2.0
# h11 copies each piece. With larger ones malloc gives the pages back and faults them in each time.
_PIECE = 60 * 1024
_TOO_LONG = f"a request's head may hold at most {limits.HEAD_BYTES} bytes"


class Peer:
    def __init__(self, stream: Stream, *, is_client: bool) -> None:
        self.stream = stream
        stream.wire.read_size = _PIECE
        self.http = h11.Connection(h11.SERVER if is_client else h11.CLIENT, limits.HEAD_BYTES)
        self._is_client = is_client

    def next(self) -> h11.Event | None:
        """Return the next event, or None if there is none yet.

        Raises ProxyError, without h11's own message, since that quotes the bytes.
        """
        try:
            while (event := self.http.next_event()) is h11.NEED_DATA:
                if (data := self.stream.read()) is None:
                    return None
                self.http.receive_data(data)
        except h11.RemoteProtocolError as error:
            if not self._is_client:
                raise ProxyError(502, "the server's reply was cut short, or is not HTTP") from None
            status = error.error_status_hint
            cause = _TOO_LONG if status == 431 else "that is not HTTP/1.1"
            raise ProxyError(status, cause) from None
        return event if isinstance(event, h11.Event) else None

    def send(self, event: h11.Event) -> None:
        try:
            self.stream.write(self.http.send(event) or b"")
        except h11.LocalProtocolError:
            raise ProxyError(502, "the message cannot be passed on as HTTP/1.1") from None

    def request(self, idle_server: Stream | None, patience: float) -> h11.Request | None:
        """Wait for the head of the client's next request.

        Return None if the client or `idle_server` hangs up, or after `patience` seconds of silence.
        """
        streams = [self.stream, *filter(None, [idle_server])]
        deadline, begun = after(patience), False
        while (event := self.next()) is None:
            if not begun and self.http.trailing_data[0]:
                deadline, begun = after(limits.HEAD_SECONDS), True
            if idle_server and idle_server.read() is not None:
                return None
            try:
                wait(streams, streams, deadline)
            except TimeoutError:
                if not begun:
                    return None
                late = f"a request's head must arrive within {limits.HEAD_SECONDS:g} seconds"
                raise ProxyError(408, late) from None
        if not isinstance(event, h11.Request):
            return None
        size = sum(len(name) + len(value) + 4 for name, value in event.headers.raw_items())
        if size + len(event.target) > limits.HEAD_BYTES:
            raise ProxyError(431, _TOO_LONG)
        return event

    def fail(self, failure: ProxyError) -> None:
        """Tell the client why, or raise if part of a reply has already gone out."""
        if self.http.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
            self.stream.drain(after(_LINGER_SECONDS))
            raise failure
        head, body = heads.for_failure(failure)
        self.send(head)
        with logged(ProxyError):  # the reply to a HEAD has no body
            self.send(body)
        self.hang_up()

    def hang_up(self) -> None:
        """End the connection, and read for a moment what the client still sends.

        Closing with bytes unread would reset the connection, and the client could lose its reply.
        """
        self.stream.end()
        self.stream.drain()
        if self.http.their_state in (h11.DONE, h11.MUST_CLOSE, h11.CLOSED):
            return
        deadline = after(_LINGER_SECONDS)
        with logged(OSError):
            while self.stream.wire.receive(deadline) and after(0) < deadline:
                pass

    def switch(self) -> Stream:
        """Stop speaking HTTP, and return the stream for whatever protocol follows."""
        self.stream.unread(self.http.trailing_data[0])
        self.stream.wire.read_size = READ_SIZE
        return self.stream
