"""Copies a sandboxed program's output to the user's."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress


class Relay:
    """Owns `source`, and shows all that passes to `watch`."""

    def __init__(self, source: int, target: int, watch: Callable[[bytes], None]) -> None:
        self._thread = threading.Thread(target=_copy, args=(source, target, watch), daemon=True)
        self._thread.start()

    def finish(self) -> None:
        """Call it once the sandbox has ended: until then a job may hold the other end."""
        self._thread.join()


def _copy(source: int, target: int, watch: Callable[[bytes], None]) -> None:
    # A terminal ends with EIO. If the target is gone, closing the source passes that on.
    with (
        suppress(OSError),
        open(source, "rb", 0) as stream,
        open(target, "wb", closefd=False) as sink,
    ):
        while data := stream.read(65536):
            watch(data)
            sink.write(data)
            sink.flush()
