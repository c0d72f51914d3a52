"""One side of an HTTP/2 connection (RFC 9113): h2 on top of a stream.

Messages come and go as h11's events, so that one set of checks and rewriters serves both versions.
Making those events also holds methods, targets and headers to the same grammar.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import h11
from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.exceptions import ProtocolError
from h2.settings import SettingCodes, Settings

from sandbox_core.egress import limits
from sandbox_core.egress.failures import ProxyError
from sandbox_core.egress.stream import READ_SIZE, Stream

Head = h11.Request | h11.Response | h11.InformationalResponse
Fields = list[tuple[bytes, bytes]]
_SETTINGS = {
    SettingCodes.ENABLE_PUSH: 0,
    SettingCodes.MAX_CONCURRENT_STREAMS: limits.STREAMS,
    SettingCodes.INITIAL_WINDOW_SIZE: limits.STREAM_WINDOW,
    SettingCodes.MAX_HEADER_LIST_SIZE: limits.HEAD_BYTES,
}
_FIRST_STREAMS = 100  # Until a server has stated its limit, this many are safe (section 6.5.2).
_MAX_BACKLOG = 4 * READ_SIZE


class Reset(NamedTuple):
    """The other side has given up one stream."""

    code: int


class GoAway(NamedTuple):
    """The other side takes no new stream, and has not acted on those after `last`."""

    last: int


# A ProxyError stands for a message that cannot be passed on, and concerns its stream alone.
Arrival = h11.Event | Reset | GoAway | ProxyError


class _GracefulConnection(H2Connection):
    """Corrects two ways in which h2 is harsher than a long-lived connection can bear."""

    def _handle_data_on_closed_stream(self, *args: Any) -> tuple[list[Any], list[events.Event]]:
        # h2 answers each frame that was still under way with another reset, which servers take for
        # an attack. Section 5.1 has them ignored. An event means that this reset is the first.
        frames, found = super()._handle_data_on_closed_stream(*args)
        return (frames if found else frames[:-1]), found

    def _receive_goaway_frame(self, frame: Any) -> tuple[list[Any], list[events.Event]]:
        # Open streams may finish after a GOAWAY (section 6.8), where h2 would fail them.
        event = events.ConnectionTerminated()
        event.last_stream_id = frame.last_stream_id
        return [], [event]

    def go_away(self) -> None:
        state = self.state_machine.state
        self.close_connection()
        self.state_machine.state = state


class Http2Peer:
    def __init__(self, stream: Stream, *, is_client: bool) -> None:
        self.stream, self._is_client = stream, is_client
        self.is_open = True  # It is false once the other side has hung up.
        # What goes out has passed h11. h2 checks a head while it compresses it, so a refusal
        # there would leave the two sides' tables different.
        config = H2Configuration(
            client_side=not is_client,
            validate_inbound_headers=is_client,
            validate_outbound_headers=False,
        )
        self._http = http = _GracefulConnection(config)
        http.local_settings = Settings(client=not is_client, initial_values=dict(_SETTINGS))
        http.initiate_connection()
        http.increment_flow_control_window(limits.CONNECTION_WINDOW)
        self._max_streams = _FIRST_STREAMS
        self._unflushed = 0

    @property
    def may_read(self) -> bool:
        """False for a peer that asks for answers, as with PING, and does not read them."""
        return self.is_open and len(self.stream.wire.backlog) < _MAX_BACKLOG

    @property
    def may_write(self) -> bool:
        return self.is_open and not self.stream.wire.backlog and self._unflushed < READ_SIZE

    def receive(self) -> list[tuple[int, Arrival]] | None:
        """Return what has arrived, each with its stream's number, or None if nothing has."""
        try:
            if not self.may_read or (data := self.stream.read()) is None:
                return None
            arrived = self._http.receive_data(data)
        except ProtocolError:
            self.flush()  # h2 has written a GOAWAY that says why.
            data, arrived = b"", []
        except ConnectionError:
            data, arrived = b"", []
        self.is_open = bool(data)
        return [pair for event in arrived for pair in self._translate(event)]

    def new_stream(self) -> int | None:
        """Return the number for the next request, or None while the server takes no more."""
        if self._http.open_outbound_streams >= self._max_streams:
            return None
        return self._http.get_next_available_stream_id()

    def send_head(self, number: int, head: Head, *, ends: bool) -> None:
        fields: Fields = [*head.headers]
        if isinstance(head, h11.Request):
            host = next(value for name, value in fields if name == b"host")
            start = [(b":method", head.method), (b":scheme", b"https"), (b":authority", host)]
            fields = [*start, (b":path", head.target), *(f for f in fields if f[0] != b"host")]
        else:
            fields.insert(0, (b":status", b"%d" % head.status_code))
        self._http.send_headers(number, fields, ends)  # It leaves out Transfer-Encoding.

    def send_data(self, number: int, data: bytes, *, ends: bool) -> int:
        """Send as much as flow control allows, and return how much that is."""
        http = self._http
        count = max(0, min(len(data), http.local_flow_control_window(number), READ_SIZE))
        for start in range(0, count, http.max_outbound_frame_size):
            end = min(start + http.max_outbound_frame_size, count)
            http.send_data(number, data[start:end], ends and end == len(data))
        self._unflushed += count
        return count

    def send_end(self, number: int, end: h11.EndOfMessage) -> None:
        if end.headers:
            self._http.send_headers(number, [*end.headers], end_stream=True)
        else:
            self._http.end_stream(number)

    def acknowledge(self, number: int, count: int) -> None:
        """Let the other side send `count` more bytes, since so many have been passed on."""
        if count and self.is_open:
            self._http.acknowledge_received_data(count, number)

    def reset(self, number: int, code: int) -> None:
        with suppress(ProtocolError):  # The stream has ended already.
            self._http.reset_stream(number, code)

    def go_away(self) -> None:
        self._http.go_away()

    def flush(self) -> None:
        self._unflushed = 0
        if self.is_open:
            self.stream.write(self._http.data_to_send())

    def _translate(self, event: events.Event) -> Iterator[tuple[int, Arrival]]:
        number = getattr(event, "stream_id", 0)
        try:
            match event:
                case events.DataReceived():
                    self.acknowledge(number, event.flow_controlled_length - len(event.data))
                    if event.data:
                        yield number, h11.Data(data=event.data)
                case events.RequestReceived():
                    yield number, _request(event.headers, has_body=not event.stream_ended)
                case events.ResponseReceived() | events.InformationalResponseReceived():
                    yield number, _response(event.headers)
                case events.TrailersReceived():
                    yield number, h11.EndOfMessage(headers=_plain(event.headers))
                case events.StreamEnded():  # After trailers, this one is ignored.
                    yield number, h11.EndOfMessage()
                case events.StreamReset():
                    yield number, Reset(event.error_code)
                case events.ConnectionTerminated():
                    yield 0, GoAway(event.last_stream_id or 0)
                case events.RemoteSettingsChanged():
                    self._max_streams = self._http.remote_settings.max_concurrent_streams
        except (h11.LocalProtocolError, KeyError, ValueError):  # Its text would quote the bytes.
            status, whose = (400, "request") if self._is_client else (502, "server's reply")
            yield number, ProxyError(status, f"the {whose} is not well-formed HTTP")


def _plain(fields: Iterable[tuple[bytes, bytes]]) -> Fields:
    return [(name, value.strip(b" \t")) for name, value in fields if not name.startswith(b":")]


def _request(fields: Iterable[tuple[bytes, bytes]], *, has_body: bool) -> h11.Request:
    named, headers = dict(fields), _plain(fields)
    if b":authority" in named:  # Only this one is checked, so only this one is sent on.
        headers = [(b"host", named[b":authority"]), *(h for h in headers if h[0] != b"host")]
    if has_body and b"content-length" not in named:
        headers.append((b"transfer-encoding", b"chunked"))  # The rules look for a body by this.
    return h11.Request(method=named[b":method"], target=named[b":path"], headers=headers)


def _response(fields: Iterable[tuple[bytes, bytes]]) -> h11.Response | h11.InformationalResponse:
    if (status := int(dict(fields)[b":status"])) < 200:
        return h11.InformationalResponse(status_code=status, headers=_plain(fields))
    return h11.Response(status_code=status, headers=_plain(fields))
