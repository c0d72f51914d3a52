"""This process's mounts. macOS has no such table."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from sandbox_core.fs.faults import raise_if_fault

_TABLE = "/proc/self/mountinfo"


class Mount(NamedTuple):
    device: str
    root: str  # the folder of the file system that it shows
    point: str
    kind: str


def mounts() -> dict[str, Mount]:
    """By mount point. The last one at a point covers the others."""
    try:
        with open(_TABLE, "rb") as table:
            rows = [line.split(b" ") for line in table.read().splitlines()]
    except OSError as error:
        raise_if_fault(error, _TABLE)
        return {}
    fields = ((*row[2:5], row[row.index(b"-", 6) + 1]) for row in rows)
    return {mount.point: mount for mount in (Mount(*map(_unescaped, each)) for each in fields)}


def _unescaped(field: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), field))
