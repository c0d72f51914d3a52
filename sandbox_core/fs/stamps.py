"""The one stamp of a file: it differs once the name means another file, or that has changed."""

from __future__ import annotations

import os
import stat
import time
from typing import NamedTuple

from sandbox_core.fs import disk

# File times move in ticks, so a second change within one tick can leave the same stamp.
_TICK_NS = 20_000_000
COARSEST_TICK_NS = 2_000_000_000


class Stamp(NamedTuple):
    """An inode number alone gets reused."""

    kind: int  # stat.S_IFMT
    inode: int
    changed: int
    modified: int = 0
    size: int = 0

    @classmethod
    def of(cls, status: os.stat_result) -> Stamp:
        times = status.st_ctime_ns, status.st_mtime_ns
        return cls(stat.S_IFMT(status.st_mode), status.st_ino, *times, status.st_size)

    def is_recent(self) -> bool:
        """Whether the file could change again and keep this stamp."""
        tick = _TICK_NS if self.changed % 1_000_000_000 else COARSEST_TICK_NS
        return abs(time.time_ns() - self.changed) < tick


def stamp(path: str, follow: bool = False) -> Stamp | None:
    status = disk.status(path, follow=follow)
    return Stamp.of(status) if status else None


def target_stamp(path: str) -> Stamp | None:
    return stamp(path, follow=True)
