"""A thread for each open connection. The kernel does the copying, so few of them ever run."""

from __future__ import annotations

import queue
import resource
import socket
import threading
from collections.abc import Callable

from sandbox_core.egress import limits
from sandbox_core.egress.failures import ProxyError
from sandbox_core.egress.outbound.connecting import tune
from sandbox_core.egress.stream import Link
from sandbox_core.log import logged
from sandbox_core.policy.decision import Decision

Serve = Callable[[Link], None]
_DESCRIPTORS = 10240  # the most that macOS grants
_TOO_MANY = Decision(
    False, "reach", "any host", f"{limits.CONNECTIONS} connections are open, which is the limit"
)


def allow_many_descriptors() -> None:
    """Raise the limit on open files: 1,024 (256 on macOS) is too few at two a connection."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _DESCRIPTORS)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with logged(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


class Workers:
    """Serves each connection on a thread, and keeps a few idle threads for the next ones."""

    def __init__(self, report: Callable[[Decision], None]) -> None:
        self._report = report
        self._lock = threading.Lock()
        self._links: set[Link] = set()
        self._jobs: queue.SimpleQueue[tuple[Link, Serve] | None] = queue.SimpleQueue()
        self._spare = 0  # This counts the idle threads for which no connection is queued yet.
        self._closed = False

    def links(self) -> list[Link]:
        with self._lock:
            return list(self._links)

    def serve(self, client: socket.socket, serve: Serve) -> None:
        link = Link(client)
        with self._lock:
            room = len(self._links) < limits.CONNECTIONS and not self._closed
            if room:
                self._links.add(link)
                if self._spare:
                    self._spare -= 1
                    self._jobs.put((link, serve))
                    return
        if room:
            allow_many_descriptors()
            with logged(RuntimeError):  # The system may have no thread left to give.
                threading.Thread(target=self._work, args=(link, serve), daemon=True).start()
                return
        else:
            self._report(_TOO_MANY)
        self._finish(link, cleanly=False)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for _ in range(self._spare):
                self._jobs.put(None)
            self._spare = 0
        for link in self.links():
            link.cut()

    def _work(self, link: Link, serve: Serve) -> None:
        while True:
            cleanly = False
            try:
                with logged(OSError, ProxyError):
                    tune(link.client.socket)
                    serve(link)
                    cleanly = True
            finally:
                self._finish(link, cleanly=cleanly)
            with self._lock:
                if self._closed or self._spare >= limits.SPARE_THREADS:
                    return
                self._spare += 1
            if (job := self._jobs.get()) is None:
                return
            link, serve = job

    def _finish(self, link: Link, *, cleanly: bool) -> None:
        link.close(cleanly=cleanly)
        with self._lock:
            self._links.discard(link)
