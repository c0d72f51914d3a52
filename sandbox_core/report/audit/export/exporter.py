"""Starts the sender when a session has logged something, and again until that has arrived."""

from __future__ import annotations

import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from sandbox_core.log import logged
from sandbox_core.policy.decision import Problem
from sandbox_core.policy.model import Collector
from sandbox_core.report.audit.export.cursor import Cursor

GATHER_SECONDS = 5.0
MAX_RETRY_SECONDS = 300.0
CLOSING_SECONDS = 1.0
_DROP_SHOWN_SECONDS = 24 * 3600
_SENDER = "sandbox_core.report.audit.export.sender"
_BEHIND = "is behind"
_PASSED_ON = ("http_proxy", "https_proxy", "no_proxy", "ssl_cert_file", "ssl_cert_dir")


def last_problem(folder: Path, collector: Collector | None) -> tuple[Problem, ...]:
    """What went wrong when the log in `folder` was last sent, if anything."""
    if not collector:
        return ()
    said = []
    with logged(OSError):  # hidden, as in the sandbox
        cursor = Cursor(folder, collector.url)
        if cursor.problem:
            said.append(f"{_BEHIND}: {cursor.problem}")
        when, cause = cursor.last_drop
        if time.time() - when < _DROP_SHOWN_SECONDS:
            said.append(f"has dropped {cursor.dropped} entries, which stay in the log: {cause}")
    fix = "Check the collector and this setting."
    return tuple(
        Problem(f"the audit log's collector {text}.", collector.origin, fix) for text in said
    )


class Exporter:
    """Decides when a sender runs. Thread-safe.

    It has no thread without a collector, and that thread sleeps while nothing is due.
    """

    def __init__(self, folder: Path, project: str, environ: Mapping[str, str]) -> None:
        self._folder, self._project = folder, project
        self._environ = {n: value for n, value in environ.items() if n.lower() in _PASSED_ON}
        self._collector: Collector | None = None
        self._lock = threading.Lock()
        self._due, self._closed = threading.Event(), threading.Event()
        self._thread: threading.Thread | None = None
        self._sender: subprocess.Popen[bytes] | None = None
        self._has_logged = False
        self.problems: tuple[Problem, ...] = ()

    def follow(self, collector: Collector | None) -> None:
        if collector == self._collector:
            return
        with self._lock:
            self._collector, self.problems = collector, last_problem(self._folder, collector)
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="exporter", daemon=True)
                self._thread.start()
        self._due.set()  # an earlier session may have left entries

    def notice_entry(self) -> None:
        self._has_logged = True
        self._due.set()

    def close(self) -> None:
        """Starts a last sender, and waits a moment, since a container may end with the session."""
        self._closed.set()
        self._due.set()
        if not (self._collector and self._has_logged):
            return
        is_down = any(_BEHIND in problem.message for problem in self.problems)
        deadline = time.monotonic() + (0 if is_down else CLOSING_SECONDS)
        with logged(OSError), suppress(subprocess.TimeoutExpired):
            for sender in filter(None, (self._sender, self._start_sender())):
                sender.wait(max(deadline - time.monotonic(), 0))

    def _run(self) -> None:
        pause = GATHER_SECONDS
        while self._due.wait() and not self._closed.wait(pause):
            self._due.clear()
            status = 1
            with logged(OSError):
                self._sender = sender = self._start_sender()
                status = sender.wait() if sender else 0
            self.problems = last_problem(self._folder, self._collector)
            pause = min(max(2 * pause, status), MAX_RETRY_SECONDS) if status else GATHER_SECONDS
            if status or self._closed.is_set():
                self._due.set()

    def _start_sender(self) -> subprocess.Popen[bytes] | None:
        collector = self._collector
        if collector is None or not Cursor(self._folder, collector.url).is_behind():
            return None
        arguments = (str(self._folder), self._project, collector.url, collector.headers_file or "")
        return subprocess.Popen(
            [sys.executable, "-I", "-X", "utf8", "-m", _SENDER, *arguments],
            cwd="/",
            env=self._environ,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
