"""Passes a confined hook's output on as it comes, and keeps its end for the explanation."""

from __future__ import annotations

import os
import select
import threading

from sandbox_core.log import logged

_KEPT_BYTES = 16 << 10
_LAST_READS = 16  # This many reads empty a full pipe, and a job that goes on cannot prolong them.


class HookOutput:
    """A pipe that leads to the descriptor `target`. The hook writes to `fd`."""

    def __init__(self, target: int) -> None:
        self._target = open(os.dup(target), "wb", buffering=0)  # noqa: SIM115  The thread closes it.
        source, self.fd = os.pipe()
        os.set_blocking(source, False)
        self._source = open(source, "rb", buffering=0)  # noqa: SIM115
        self._lock = threading.Lock()
        self._tail = b""
        threading.Thread(target=self._copy_to_the_end, name="hook output", daemon=True).start()

    def finish(self) -> str:
        """Pass on all that the hook has written, and return the end of it. Call this once.

        A job that the hook has left running may go on writing, as it could outside.
        """
        os.close(self.fd)
        for _ in range(_LAST_READS):
            if not self._copy():
                break
        return self._tail.decode(errors="replace")

    def _copy_to_the_end(self) -> None:
        waiting = select.poll()
        waiting.register(self._source, select.POLLIN)
        while waiting.poll() and self._copy() != b"":
            continue
        with self._lock:
            self._source.close()
            self._target.close()

    def _copy(self) -> bytes | None:
        """Copy what is waiting. Return None if nothing is yet, and nothing at the end."""
        with self._lock, logged(OSError, ValueError):
            rest = data = self._source.read(1 << 16)
            self._tail = (self._tail + (data or b""))[-_KEPT_BYTES:]
            while rest:
                _wait_for_room(self._target.fileno())
                rest = rest[self._target.write(rest) or 0 :]
            return data
        return b""


def _wait_for_room(fd: int) -> None:
    """Wait until `fd` can be written, since Claude Code may have set it not to block."""
    waiting = select.poll()
    waiting.register(fd, select.POLLOUT)
    waiting.poll()
