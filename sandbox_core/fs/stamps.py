"""A file's stamp, which differs once its name means another file or the file has changed."""

from __future__ import annotations

import errno
import os
import stat
import time
from collections.abc import Mapping
from typing import NamedTuple

from sandbox_core.fs import disk
from sandbox_core.fs.remote_mounts import any_remote, outage

# File times move in ticks, so a second change within one tick can leave the same stamp.
_TICK_NS = 20_000_000
COARSEST_TICK_NS = 2_000_000_000


class Stamp(NamedTuple):
    """The type, inode, times and size of a file. An inode number alone would be reused."""

    kind: int  # This is as `stat.S_IFMT` gives it.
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


def in_doubt(seen: Mapping[str, object]) -> list[str]:
    """The paths that may no longer have these stamps.

    Each tool call asks about hundreds of them, so this builds no Stamp.
    """
    doubted, some_are_remote = [], any_remote()
    for path, old in seen.items():
        try:
            if some_are_remote and outage(path):
                same = False
            else:
                now = os.lstat(path)
                kind = stat.S_IFMT(now.st_mode)
                same = old == (kind, now.st_ino, now.st_ctime_ns, now.st_mtime_ns, now.st_size)
        except OSError as error:
            same = old is None and error.errno == errno.ENOENT
        if not same:
            doubted.append(path)
    return doubted


def target_stamp(path: str) -> Stamp | None:
    return stamp(path, follow=True)
