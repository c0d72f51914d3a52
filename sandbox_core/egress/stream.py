"""Sockets that never block, so that one thread can carry both directions of a connection."""

from __future__ import annotations

import select
import socket
import struct
import threading
import time
from collections.abc import Callable, Sequence

from sandbox_core.log import logged

READ_SIZE = 256 * 1024
_ERRORS = select.POLLERR | select.POLLNVAL


class Stream:
    """A socket that keeps what the kernel cannot take yet, and lets a reader put bytes back."""

    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        self.socket = sock
        self.backlog: bytes | memoryview = b""  # written, but not yet taken by the kernel
        self.broken = False  # the peer takes no more; what it sent can still be read
        self.cut = False  # set from another thread
        self.read_size = READ_SIZE
        # Only the thread that serves the stream changes these, which a `TrafficMeter` reads.
        self.sent = self.received = 0
        self.secrets: frozenset[str] = frozenset()
        self._unread = b""
        self._ending = False

    def read(self) -> bytes | None:
        """Return some bytes, b"" at the end of the stream, or None if there are none yet."""
        if self.cut:
            raise ConnectionAbortedError
        if self._unread:
            data, self._unread = self._unread, b""
            return data
        try:
            data = self.socket.recv(self.read_size)
        except BlockingIOError:
            return None
        self.received += len(data)
        return data

    def unread(self, data: bytes) -> None:
        self._unread = data + self._unread

    def write(self, data: bytes) -> None:
        """Send what the kernel takes, and keep the rest as the backlog.

        Callers stop reading from the other side while there is a backlog, which bounds its size.
        """
        if data:
            self.backlog = bytes(self.backlog) + data if self.backlog else data
            self.flush()

    def end(self) -> None:
        """Close the sending half, once the backlog has been sent."""
        self._ending = True
        self.flush()

    def flush(self) -> None:
        try:
            if self.backlog:
                taken = self.socket.send(self.backlog)
                self.sent += taken
                self.backlog = memoryview(self.backlog)[taken:] or b""
            if self._ending and not self.backlog:
                self._ending = False
                self.socket.shutdown(socket.SHUT_WR)
        except BlockingIOError:
            pass
        except OSError:
            self.broken, self.backlog = True, b""

    @property
    def wire(self) -> Stream:
        """The stream that touches the socket. For TLS, that is the stream beneath."""
        return self

    def receive(self, deadline: float | None) -> bytes:
        """Like `read`, but waits. Raises TimeoutError."""
        while (data := self.read()) is None:
            wait([self], [self], deadline)
        return data

    def take(self, count: int, deadline: float) -> bytes:
        """Wait for exactly `count` bytes. Raises OSError."""
        data = b""
        while len(data) < count:
            if not (more := self.receive(deadline)):
                raise ConnectionResetError("the connection closed early")
            data += more
        self.unread(data[count:])
        return data[:count]

    def drain(self, deadline: float | None = None) -> None:
        while self.wire.backlog:
            wait([self], [], deadline)

    def interrupt(self) -> None:
        """Make the thread that serves this stream give up. Any thread may call it."""
        self.cut = True
        # On macOS, SHUT_RDWR fails without effect once the peer has half-closed.
        for how in (socket.SHUT_RDWR, socket.SHUT_WR):
            with logged(OSError):
                self.socket.shutdown(how)
                break

    def close(self) -> None:
        self.socket.close()
        self.backlog = self._unread = b""  # A meter keeps the stream until it has read the counts.

    def reset_on_close(self) -> None:
        """Make closing send a reset, so that the peer does not take a cut transfer for whole."""
        with logged(OSError):
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def after(seconds: float) -> float:
    return time.monotonic() + seconds


def wait(streams: Sequence[Stream], reading: Sequence[Stream], deadline: float | None) -> None:
    """Sleep until one of `reading` may have bytes or a backlog has moved. Raises TimeoutError."""
    poller = select.poll()
    wires = {}
    for stream in streams:
        wire = stream.wire
        events = select.POLLIN if stream in reading else 0
        events |= select.POLLOUT if wire.backlog else 0
        if wire.cut:
            raise ConnectionAbortedError
        # A hang-up is reported whether asked for or not, so a stream that had one is left out.
        if events or not wire.broken:
            poller.register(wire.socket, events)
            wires[wire.socket.fileno()] = wire
    if not wires:
        raise ConnectionResetError
    timeout = None if deadline is None else max(0.0, deadline - time.monotonic()) * 1000
    if not (ready := poller.poll(timeout)):
        raise TimeoutError("timed out")
    for descriptor, events in ready:
        wire = wires[descriptor]
        if wire.backlog:
            wire.flush()
        # macOS reports a hang-up to a reader after a mere half-close. The read tells which it was.
        elif events & _ERRORS or (events & select.POLLHUP and not events & select.POLLIN):
            wire.broken = True


def pump(client: Stream, server: Stream, scrub: Callable[[bytes], bytes] | None = None) -> None:
    """Copy bytes both ways until each side has finished, passing a half-close on.

    `scrub` edits what the server sends.
    """
    streams = (client, server)
    flows = {client: server, server: client}
    while flows:
        moved = False
        for source, sink in list(flows.items()):
            if sink.wire.broken:
                del flows[source]
            elif not sink.wire.backlog and (data := source.read()) is not None:
                moved = True
                sink.write(scrub(data) if scrub and data and source is server else data)
                if not data:
                    sink.end()
                    del flows[source]
        if flows and not moved:
            wait(streams, [s for s, sink in flows.items() if not sink.wire.backlog], None)
    client.drain()
    server.drain()


class Link:
    """One client's connection, and the one that was dialled for it.

    One thread serves it. Any thread may look at where it leads, and cut it.
    """

    def __init__(self, client: socket.socket) -> None:
        self.client = Stream(client)
        self.target: tuple[str, int, tuple[str, ...]] | None = None  # host, port, addresses
        self.is_opaque = False  # It is true once the proxy no longer reads what passes.
        self.prefers_socks = False
        self._server: Stream | None = None
        # Without the lock, `cut` could hit a descriptor whose number was reused after `close`.
        self._lock = threading.Lock()

    def attach(self, server: Stream | None) -> None:
        """Make `server` the far end, and close the one before it."""
        with self._lock:
            if self._server:
                self._server.close()
            self._server = server
            if server and self.client.cut:
                server.interrupt()

    def cut(self) -> None:
        with self._lock:
            self.client.interrupt()
            if self._server:
                self._server.interrupt()

    def close(self, *, cleanly: bool) -> None:
        with self._lock:
            for stream in filter(None, (self.client, self._server)):
                if not cleanly:
                    stream.reset_on_close()
                stream.close()
