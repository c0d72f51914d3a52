"""Knowing, from a few stats, that work need not be done again."""

from __future__ import annotations

import os
import stat
import time
from typing import NamedTuple

from sandbox_core.fs import disk

Seen = tuple[int, ...]
# File times move in ticks, so a second change within one tick can leave the same stamp.
_TICK_NS = 20_000_000
_COARSE_TICK_NS = 2_000_000_000
_UNSURE: Seen = (-1,)


class Stamp(NamedTuple):
    """Changes when a name comes to mean another file. An inode number alone gets reused."""

    kind: int  # stat.S_IFMT
    inode: int
    changed: int


def stamp(path: str) -> Seen:
    if (status := disk.status(path)) is None:
        return ()
    return status.st_ctime_ns, status.st_ino, status.st_mode, status.st_size


class Watch:
    """The paths that a result depends on. Add each one before looking at it."""

    def __init__(self, *paths: str) -> None:
        self._stamps: dict[str, Seen] = {}
        self._telling: set[str] = set()  # nothing can appear in these without a stamp changing
        for path in paths:
            self.add(path)

    def add(self, path: str) -> str:
        if path in self._stamps or path in self._telling:
            return path
        seen = stamp(path)
        if not seen and os.path.dirname(path) in self._telling:
            self._telling.add(path)
            return path
        self._stamps[path] = _UNSURE if seen and is_recent(seen[0]) else seen
        if seen and stat.S_ISDIR(seen[2]):
            self._telling.add(path)
        return path

    def changed(self) -> bool:
        """True as well when it is too early to tell."""
        return any(stamp(path) != seen for path, seen in self._stamps.items())


def is_recent(changed: int) -> bool:
    tick = _TICK_NS if changed % 1_000_000_000 else _COARSE_TICK_NS
    return abs(time.time_ns() - changed) < tick
