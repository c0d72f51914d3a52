"""Where a project's images and volumes last between sessions.

Two engines would damage one store, so a session takes the first that no other has. The files in
it belong to subordinate ids, and only a user namespace that has those can remove them.
"""

from __future__ import annotations

import fcntl
import os
from itertools import count
from pathlib import Path

FOLDER = "containers"  # in the project's state folder
_VERSION = 1


class Store:
    """Takes a store until `close`. `number` is 1 unless other sessions have the earlier ones."""

    def __init__(self, state: Path) -> None:
        for number in count(1):
            folder = state / FOLDER / f"v{_VERSION}-{number}"
            (folder / "data").mkdir(0o700, parents=True, exist_ok=True)
            self._claim = os.open(folder / "session.lock", os.O_RDONLY | os.O_CREAT, 0o600)
            try:
                fcntl.flock(self._claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                os.close(self._claim)
        self.number = number
        self.data, self.engine_lock = str(folder / "data"), str(folder / "engine.lock")

    def close(self) -> None:
        os.close(self._claim)
