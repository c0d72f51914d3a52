"""Keeps watch between commands, since a job may still be running in the sandbox."""

from __future__ import annotations

import os
import select
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

# Rounds come this often while a job runs. With none, the thread sleeps until there is an event.
_ROUND_SECONDS = 0.5
# After a look it rests this many times as long, so that a large build leaves the lock mostly free.
_REST = 3
# It rests at least this long, so that a burst of events is read in one go.
_LEAST_REST_SECONDS = 0.01


class WatchThread:
    """Calls `look(False)` on each event, and from `wake` to `rest` also `look(True)` in rounds.

    Any error goes to `failed`, and the watch goes on. `lock` is held from a look until its error
    has been dealt with, so that no other thread meets the same fault and reports it a second time.
    """

    def __init__(
        self,
        descriptors: Sequence[int],
        lock: AbstractContextManager[object],
        look: Callable[[bool], None],
        failed: Callable[[BaseException], None],
    ) -> None:
        self._lock, self._look, self._failed = lock, look, failed
        self._woken, self._waker = os.pipe()
        os.set_blocking(self._waker, False)
        self._poll = select.poll()
        for fd in (self._woken, *descriptors):
            self._poll.register(fd, select.POLLIN)
        self._busy = False
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="watch", daemon=True)
        self._thread.start()

    def wake(self) -> None:
        if not self._busy:
            self._busy = True
            os.write(self._waker, b".")

    def rest(self) -> None:
        self._busy = False

    def close(self) -> None:
        self._closing.set()
        os.close(self._waker)
        self._thread.join()
        os.close(self._woken)

    def _run(self) -> None:
        while not self._closing.is_set():
            try:
                self._watch()
            except BaseException as error:
                self._failed(error)
            self._closing.wait(_ROUND_SECONDS)  # An event that cannot be read stays ready.

    def _watch(self) -> None:
        last_round = time.monotonic()
        while True:
            ready = dict(self._poll.poll(_ROUND_SECONDS * 1000 if self._busy else None))
            if self._woken in ready:
                if not os.read(self._woken, 4096):
                    return
                last_round = time.monotonic()
            began = time.monotonic()
            if due := began - last_round >= _ROUND_SECONDS:
                last_round = began
            with self._lock:
                try:
                    self._look(due)
                except Exception as error:
                    self._failed(error)
                    return
            rest = (time.monotonic() - began) * _REST
            self._closing.wait(min(max(rest, _LEAST_REST_SECONDS), _ROUND_SECONDS))
