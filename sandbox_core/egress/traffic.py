"""Counts the bytes that go to and come from each host, and notes the secrets that were sent."""

from __future__ import annotations

import threading
from dataclasses import dataclass

from sandbox_core.egress import limits
from sandbox_core.egress.stream import Stream

# Sandboxed code chooses the hosts under a wildcard, so any beyond this many are summed as one.
MAX_HOSTS = 200
OTHER_HOSTS = "other hosts"


@dataclass
class Traffic:
    """What was exchanged with one host. The bytes are those on the wire, TLS and headers too."""

    sent: int = 0
    received: int = 0
    secrets: frozenset[str] = frozenset()  # These are the masked secrets' names.

    def add(self, more: Traffic) -> None:
        self.sent += more.sent
        self.received += more.received
        self.secrets |= more.secrets


class TrafficMeter:
    """Adds up the streams' own counts, so that carrying bytes takes no lock. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # For each stream: its host, and how much of what it sent and received has been added up.
        self._streams: dict[Stream, tuple[str, int, int]] = {}
        self._totals: dict[str, Traffic] = {}

    def watch(self, host: str, stream: Stream) -> Stream:
        """Count `stream` as the host's until it is closed, and return it."""
        with self._lock:
            if len(self._streams) > limits.CONNECTIONS:
                self._add_up()
            self._streams[stream] = host, 0, 0
        return stream

    def take(self) -> dict[str, Traffic]:
        """Return the traffic since the last call, that of open connections included."""
        with self._lock:
            self._add_up()
            totals, self._totals = self._totals, {}
        return totals

    def _add_up(self) -> None:
        for stream, (host, sent, received) in [*self._streams.items()]:
            is_closed = stream.socket.fileno() < 0  # It is read first, so the counts are final.
            now = self._streams[stream] = host, stream.sent, stream.received
            if is_closed:
                del self._streams[stream]
            if now != (host, sent, received):
                has_room = host in self._totals or len(self._totals) < MAX_HOSTS
                total = self._totals.setdefault(host if has_room else OTHER_HOSTS, Traffic())
                total.add(Traffic(now[1] - sent, now[2] - received, stream.secrets))
