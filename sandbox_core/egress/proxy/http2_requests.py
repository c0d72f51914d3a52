"""Passes on the requests of one HTTP/2 connection, each on a stream of the server's connection.

A sender gets credit for more bytes only as its earlier ones are passed on. So a slow reader slows
its own stream alone, and the windows in `limits` bound what waits here.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from urllib.parse import quote

import h11
from h2.errors import ErrorCodes
from h2.exceptions import ProtocolError

from sandbox_core.credentials.traffic import grpc
from sandbox_core.egress import limits
from sandbox_core.egress.failures import ProxyError
from sandbox_core.egress.outbound.dialler import Dialler
from sandbox_core.egress.proxy import heads
from sandbox_core.egress.proxy.heads import Destination
from sandbox_core.egress.proxy.http2_peer import GoAway, Head, Http2Peer, Reset
from sandbox_core.egress.proxy.request_checks import Rewriting, judged
from sandbox_core.egress.stream import Link, Stream, after, wait

_PIECE = 64 * 1024
_MAX_INTERIM = 8  # Interim replies need no credit, so only this many may wait.
_PERMISSION_DENIED, _UNAVAILABLE = "7", "14"  # gRPC's status codes
_GOING_ON = h11.InformationalResponse(status_code=100, headers=[])


class _Lane:
    """One message on its way from `source` to `sink`."""

    def __init__(self, source: Http2Peer, sink: Http2Peer, source_id: int, sink_id: int) -> None:
        self._source, self._sink = source, sink
        self.source_id, self.sink_id = source_id, sink_id  # 0 until the server's stream is opened
        self.rewrite: Callable[[h11.Event], Iterable[h11.Event]] = lambda event: [event]
        self.arrived: deque[h11.Event | bytearray | Reset | ProxyError] = deque()
        self.ready: deque[h11.Event] = deque()  # These are rewritten already.
        self.size = 0  # So many bytes of the body have arrived.
        self.is_whole = self.has_begun = self.is_done = False

    def put(self, event: h11.Event | Reset | ProxyError) -> None:
        if not isinstance(event, h11.Data):
            is_interim = isinstance(event, h11.InformationalResponse)
            is_spare = len(self.arrived) > _MAX_INTERIM if is_interim else self.is_whole
            if isinstance(event, Reset) or not is_spare:
                self.arrived.append(event)
            self.is_whole |= isinstance(event, h11.EndOfMessage | ProxyError)
        elif self.is_whole:
            self._source.acknowledge(self.source_id, len(event.data))
        else:
            self.size += len(event.data)
            last = self.arrived[-1] if self.arrived else None
            if isinstance(last, bytearray) and len(last) < _PIECE:
                last += event.data  # Tiny frames would otherwise cost far more than their credit.
            else:
                self.arrived.append(bytearray(event.data))

    def discard(self) -> None:
        """Drop what waits, and whatever else arrives."""
        waiting = sum(len(each) for each in self.arrived if isinstance(each, bytearray))
        self._source.acknowledge(self.source_id, waiting)
        self.arrived.clear()
        self.ready.clear()
        self.is_whole = True

    def advance(self) -> bool:
        """Send one piece on, if the sink takes it. Return whether it did. Raises ProxyError."""
        if not self._sink.may_write:
            return False
        self._rewrite_some()
        if not self.ready:
            return False
        event, following = self.ready[0], self.ready[1] if len(self.ready) > 1 else None
        # A gRPC client takes a status in the first head only if that head also ends the stream.
        ends = isinstance(following, h11.EndOfMessage) and not following.headers
        if isinstance(event, h11.Data):
            count = self._sink.send_data(self.sink_id, event.data, ends=ends)
            if count < len(event.data):
                self.ready[0] = h11.Data(data=memoryview(event.data)[count:])  # type: ignore[arg-type]
                return count > 0
        elif isinstance(event, h11.EndOfMessage):
            self._sink.send_end(self.sink_id, event)
        elif isinstance(event, Head):
            if not (number := self.sink_id or self._sink.new_stream()):
                return False
            self.sink_id = number
            self._sink.send_head(number, event, ends=ends)
            self.has_begun |= not isinstance(event, h11.InformationalResponse)
        self.ready.popleft()
        if ends or isinstance(event, h11.EndOfMessage):
            self.ready.clear()
            self.is_done = True
        return True

    def _rewrite_some(self) -> None:
        """Rewrite until two events are ready, since the second says if the first is the last."""
        while len(self.ready) < 2 and self.arrived:
            event = self.arrived[0]
            if isinstance(event, Reset | ProxyError):
                if isinstance(event, ProxyError) and not self.ready:
                    raise event
                return
            self.arrived.popleft()
            if isinstance(event, bytearray):
                self._source.acknowledge(self.source_id, len(event))
                event = h11.Data(data=bytes(event))
            self.ready += (e for e in self.rewrite(event) if not isinstance(e, h11.Data) or e.data)


@dataclass(eq=False)
class _Call:
    """One request and its reply."""

    upload: _Lane
    download: _Lane
    request: h11.Request | None = None
    rewriting: Rewriting | None = None
    waits_for_body: bool = False  # The request is sent on only once it is whole.

    @property
    def is_held(self) -> bool:
        """Whether its body is kept here, beyond any window, until the server has taken it all."""
        return self.waits_for_body and not self.upload.is_done


class Http2Relay:
    """Serves one client's connection over one to the server, to which it stays tied.

    `server` may be the reason why there is none, which each request then gets for an answer.
    """

    def __init__(
        self,
        dialler: Dialler,
        link: Link,
        destination: Destination,
        client: Stream,
        server: Stream | ProxyError,
    ) -> None:
        self._dialler, self._link, self._destination = dialler, link, destination
        self._client = Http2Peer(client, is_client=True)
        self._failure = server if isinstance(server, ProxyError) else None
        self._server = Http2Peer(server if isinstance(server, Stream) else client, is_client=False)
        self._server.is_open = not self._failure
        self._calls: dict[int, _Call] = {}  # by the client's number, and next in turn first
        self._sent: dict[int, _Call] = {}  # by the server's number
        self._is_ending = False

    def run(self) -> None:
        client, peers = self._client, (self._client, self._server)
        idle: float | None = None
        while client.is_open and not client.stream.wire.broken:
            moved = self._hear_server() | self._hear_client()
            idle = None if self._calls else idle or after(limits.IDLE_SECONDS)
            for call in [*self._calls.values()]:
                moved |= self._advance(call)
            stalled = [peer for peer in peers if not peer.may_write]
            for peer in peers:
                peer.flush()
            if moved or any(peer.may_write for peer in stalled) or not (idle or self._calls):
                continue
            streams = [peer.stream for peer in peers if peer.is_open]
            try:
                wait(streams, [peer.stream for peer in peers if peer.may_read], idle)
            except TimeoutError:
                self._stop_taking_requests()
                client.flush()
                client.stream.end()
                return

    def _hear_client(self) -> bool:
        arrivals = self._client.receive()
        for number, event in arrivals or ():
            call = self._calls.get(number)
            if isinstance(event, GoAway):
                continue  # Its open requests go on.
            if call and isinstance(event, Reset):
                self._drop(call, event.code)
            elif call:
                self._take(call, event)
            elif isinstance(event, h11.Request | ProxyError):
                self._begin(number, event)
            elif isinstance(event, h11.Data):
                self._client.acknowledge(number, len(event.data))
        return arrivals is not None

    def _begin(self, number: int, request: h11.Request | ProxyError) -> None:
        client, server = self._client, self._server
        if self._is_ending:
            client.reset(number, ErrorCodes.REFUSED_STREAM)
            return
        call = _Call(_Lane(client, server, number, 0), _Lane(server, client, 0, number))
        self._calls[number] = call
        if isinstance(request, ProxyError):
            self._fail(call, request)
            return
        call.request = request
        if self._failure:
            self._stop_taking_requests()
            self._fail(call, self._failure)
            return
        try:
            _, request = judged(self._dialler, self._link, request, self._destination)
            call.rewriting = Rewriting(self._dialler, self._destination, request, server.stream)
            call.upload.rewrite = call.rewriting.request
            call.download.rewrite = call.rewriting.response
            call.upload.ready += call.rewriting.request(request)
        except ProxyError as failure:
            self._fail(call, failure)
            return
        call.waits_for_body = call.rewriting.holds_request
        if call.is_held and heads.header(request, b"expect"):
            call.download.ready.append(_GOING_ON)

    def _take(self, call: _Call, event: h11.Event | Reset | ProxyError) -> None:
        """Take a further part of a request."""
        upload = call.upload
        if isinstance(event, h11.EndOfMessage) and call.request and not upload.is_whole:
            # h2 compares these only at the last DATA frame. Behind the server, a wrong length
            # could put the next request into this one's body.
            stated = heads.header(call.request, b"content-length")
            if stated and int(stated) != upload.size:
                self._fail(call, ProxyError(400, "the body is not of the stated length"))
                return
        upload.put(event)
        if call.is_held:
            held = sum(each.upload.size for each in self._calls.values() if each.is_held)
            if held > limits.HELD_BYTES:
                cause = f"over {limits.HELD_BYTES >> 20} MiB of bodies wait to be signed or masked"
                self._fail(call, ProxyError(503, cause))

    def _hear_server(self) -> bool:
        if (arrivals := self._server.receive()) is None:
            return False
        for number, event in arrivals:
            if isinstance(event, GoAway):
                self._stop_taking_requests(event.last)
            elif call := self._sent.get(number):
                call.download.put(event)
                if isinstance(event, Reset):
                    self._end_upload(call)
            elif isinstance(event, h11.Data):
                self._server.acknowledge(number, len(event.data))
        if not self._server.is_open:
            self._stop_taking_requests(max(self._sent, default=0))
            for call in self._sent.values():
                call.download.put(
                    ProxyError(502, "the server's reply was cut short, or is not HTTP")
                )
                self._end_upload(call)
        return True

    def _advance(self, call: _Call) -> bool:
        upload, download = call.upload, call.download
        try:
            if (moved := upload.advance()) and not download.source_id:
                download.source_id = upload.sink_id
                self._sent[upload.sink_id] = call
            moved |= download.advance()
        except ProxyError as failure:
            self._fail(call, failure)
            return True
        except ProtocolError:  # A stream was closed in a way that h2 did not report.
            self._drop(call, ErrorCodes.INTERNAL_ERROR)
            return True
        # A server may give a whole reply and then reset the stream, to stop the upload.
        if not download.ready and download.arrived and isinstance(download.arrived[0], Reset):
            self._drop(call, download.arrived[0].code)
        elif upload.is_done and download.is_done:
            self._forget(call)
        elif moved:
            self._calls[upload.source_id] = self._calls.pop(upload.source_id)
        return moved

    def _stop_taking_requests(self, last: int = 2**31) -> None:
        """Send the client to a new connection, also with the requests after the server's `last`."""
        if not self._is_ending:
            self._is_ending = True
            self._client.go_away()
        for call in [*self._calls.values()]:
            if call.rewriting and not 0 < call.upload.sink_id <= last:
                self._drop(call, ErrorCodes.REFUSED_STREAM)

    def _fail(self, call: _Call, failure: ProxyError) -> None:
        """Tell the client why, or reset its stream if part of a reply has already gone out."""
        if call.download.has_begun:
            self._drop(call, ErrorCodes.INTERNAL_ERROR)
            return
        self._leave_server(call, ErrorCodes.CANCEL)
        call.download.ready += _answer(call.request, failure)

    def _drop(self, call: _Call, code: int) -> None:
        self._leave_server(call, code)
        self._client.reset(call.upload.source_id, code)
        self._forget(call)

    def _leave_server(self, call: _Call, code: int) -> None:
        self._end_upload(call)
        call.download.discard()
        call.rewriting = None
        if self._sent.pop(call.upload.sink_id, None):
            self._server.reset(call.upload.sink_id, code)

    def _end_upload(self, call: _Call) -> None:
        call.upload.discard()
        call.upload.is_done = True

    def _forget(self, call: _Call) -> None:
        del self._calls[call.upload.source_id]
        self._sent.pop(call.upload.sink_id, None)


def _answer(request: h11.Request | None, failure: ProxyError) -> list[h11.Event]:
    """The reply that says why a request failed, in a form that its client will show."""
    end = h11.EndOfMessage()
    if request and grpc.is_grpc(request.headers.raw_items()):
        status = _PERMISSION_DENIED if failure.status == 403 else _UNAVAILABLE
        said = [("grpc-status", status), ("grpc-message", quote(str(failure), safe=" :/,"))]
        fields = [("content-type", "application/grpc"), *said]
        return [h11.Response(status_code=200, headers=fields), end]
    head, body = heads.for_failure(failure)
    return [head, end] if request and request.method == b"HEAD" else [head, body, end]
