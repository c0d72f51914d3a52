"""One client's connection, and the one that was dialled for it."""

from __future__ import annotations

import socket
import threading

from sandbox_core.egress.stream import Stream


class Link:
    """One thread serves it. Any thread may look at where it leads, and cut it."""

    def __init__(self, client: socket.socket) -> None:
        self.client = Stream(client)
        self.target: tuple[str, int, tuple[str, ...]] | None = None  # host, port, addresses
        self.is_opaque = False  # what passes is no longer read
        self.prefers_socks = False
        self._server: Stream | None = None
        self._lock = threading.Lock()  # a descriptor's number is reused as soon as it is closed

    def attach(self, server: Stream | None) -> None:
        """Close the earlier server's connection, and answer for this one."""
        with self._lock:
            if self._server:
                self._server.socket.close()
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
                stream.socket.close()
