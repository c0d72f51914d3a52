"""Gathers the writes that the judge refuses, for the results of the commands that are running."""

from __future__ import annotations

import os
import re
import threading
from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from typing import Literal, NamedTuple

from sandbox_core.host.symptoms import INCIDENTAL_WRITES
from sandbox_core.policy.decision import Decision

MAX_KEPT = 200
MAX_IN_A_FOLDER = 10  # A loop over one folder must leave room for the write that mattered.
# The C library tries these to look up a user or a host, or to log, and does without them.
_INCIDENTAL_SOCKETS = re.compile(
    r"/run/(systemd/(userdb|journal|resolve)|avahi-daemon|nslcd|samba)/|/var/lib/sss/pipes/"
)


# What a write would have done: make a new "file" or "folder", or make, remove or replace a "name"
# in a way that takes the right to write its folder. It is empty for anything else.
Attempt = Literal["", "file", "folder", "name"]


class RefusedWrite(NamedTuple):
    """One refused write, or with EACCES, a refused connection to a socket of the host's.

    If it has a `decision`, the judge has logged it and left a note. Otherwise a rule refused it.
    `error` is 0 if the command saw none, as when its draft was refused.
    """

    path: str
    error: int
    decision: Decision | None = None
    attempt: Attempt = ""


def is_incidental(path: str) -> bool:
    """Whether programs try `path` in passing, and do without it, so that it needs no mention."""
    return bool(_incidental().search(path) or _INCIDENTAL_SOCKETS.match(path))


@cache
def _incidental() -> re.Pattern[str]:
    return re.compile(f"/(?:{'|'.join(INCIDENTAL_WRITES.values())})$")


class _Gathering:
    """What was refused while one command ran."""

    def __init__(self, command: str = "") -> None:
        self.command = command
        self.writes: dict[RefusedWrite, None] = {}
        self._folders: Counter[str] = Counter()

    def add(self, write: RefusedWrite) -> None:
        folder, name = os.path.split(write.path)
        is_full = len(self.writes) >= MAX_KEPT or self._folders[folder] >= MAX_IN_A_FOLDER
        if is_full or write in self.writes:
            return
        if write.decision or name in self.command or not is_incidental(write.path):
            self.writes[write] = None
            self._folders[folder] += 1


class RefusedWrites:
    """Gives each refusal to every running command. Thread-safe.

    What a background job meets between two commands goes to the second.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: list[_Gathering] = []
        self._between = _Gathering()

    def add(self, write: RefusedWrite) -> None:
        with self._lock:
            for batch in self._open or (self._between,):
                batch.add(write)

    def begin(self, command: str) -> Callable[[], tuple[RefusedWrite, ...]]:
        """Begin to gather for a command. Call the result once, when the command has ended."""
        with self._lock:
            batch, self._between = self._between, _Gathering()
            batch.command = command
            self._open.append(batch)
        return partial(self._end, batch)

    def _end(self, batch: _Gathering) -> tuple[RefusedWrite, ...]:
        with self._lock:
            self._open.remove(batch)
        return tuple(batch.writes)
