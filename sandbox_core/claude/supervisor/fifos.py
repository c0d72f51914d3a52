"""FIFOs through which hooks/gate and hooks/entry, being plain `sh`, can talk to the supervisor.

A gate claims a slot by creating N.claim, writes to N.in and reads one line from N.out. Each pair
is used once, so a gate that dies half-way leaves nothing for the next one to read.
"""

from __future__ import annotations

import os
import select
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from sandbox_core.claude import wire
from sandbox_core.log import logged

COUNT = 8  # hooks/supervisor.sh has the same number. When all are taken, a script uses the relay.
_SELECT_LIMIT = 1024

# This is called with the message and the two FIFOs, and returns the reply. It returns None if it
# has kept copies of the FIFOs, to answer later.
Answer = Callable[[list[bytes], int, int], bytes | None]


class Slot:
    """One pair of FIFOs, and the thread that serves it."""

    def __init__(self, folder: Path, number: int, answer: Answer) -> None:
        self._claim, self._in, self._out = (
            folder / f"{number}.{end}" for end in ("claim", "in", "out")
        )
        self._answer = answer
        self._serving = False
        self._claim.touch()  # The slot counts as claimed until it is ready.

    def start(self) -> None:
        threading.Thread(target=self._serve_forever, daemon=True).start()

    def free_if_abandoned(self) -> None:
        """Remove the claim of a script that was killed after it claimed and before it wrote."""
        with logged(OSError):
            if not self._serving and time.time() - self._claim.stat().st_mtime > wire.STALL_SECONDS:
                self._claim.unlink()

    def _serve_forever(self) -> None:
        # If the folder goes or the disk fills, gates still have the socket.
        with logged(OSError):
            while True:
                with ExitStack() as stack:
                    incoming, outgoing = (_new_fifo(end, stack) for end in (self._in, self._out))
                    self._claim.unlink(missing_ok=True)
                    self._serving = False
                    _wait(incoming, select.POLLIN, None)
                    self._serving = True
                    with suppress(TimeoutError):  # The script then sees the FIFOs close.
                        if reply := self._reply(incoming, outgoing):
                            _write(outgoing, reply + b"\n")

    def _reply(self, incoming: int, outgoing: int) -> bytes | None:
        try:
            return self._answer(_read(incoming), incoming, outgoing)
        except wire.BadMessage as error:
            return " ".join(("refused", *str(error).split())).encode(errors="backslashreplace")


def _new_fifo(path: Path, stack: ExitStack) -> int:
    path.unlink(missing_ok=True)
    os.mkfifo(path, 0o600)
    fd = os.open(path, os.O_RDWR | os.O_NONBLOCK)
    stack.callback(os.close, fd)
    return fd


def _read(fd: int) -> list[bytes]:
    deadline = time.monotonic() + wire.STALL_SECONDS
    decoder = wire.Decoder()
    while (message := decoder.take()) is None:
        _wait(fd, select.POLLIN, deadline)
        decoder.feed(os.read(fd, 1 << 16))
    return message


def _write(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        _wait(fd, select.POLLOUT, time.monotonic() + wire.STALL_SECONDS)
        rest = rest[os.write(fd, rest) :]


def _wait(fd: int, event: int, deadline: float | None) -> None:
    left = None if deadline is None else max(deadline - time.monotonic(), 0)
    # On macOS, poll() misses a write that is larger than the FIFO's buffer.
    if sys.platform == "darwin" and fd < _SELECT_LIMIT:
        reading, writing = ([fd], []) if event == select.POLLIN else ([], [fd])
        is_ready = any(select.select(reading, writing, [], left))
    else:
        watch = select.poll()
        watch.register(fd, event)
        is_ready = bool(watch.poll(None if left is None else left * 1000))
    if not is_ready:
        raise TimeoutError
