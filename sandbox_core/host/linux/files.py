"""Looks at and copies files through descriptors, for the broker and for undo."""

from __future__ import annotations

import fcntl
import os

_FICLONE = 0x40049409


def status(folder: int, name: str) -> os.stat_result | None:
    """The status of `name` itself in the open `folder`, or None if there is no such name."""
    try:
        return os.lstat(name, dir_fd=folder)
    except (FileNotFoundError, NotADirectoryError):
        return None


def clone(source: int, target: int) -> None:
    """Gives the empty `target` the content of `source`."""
    try:
        fcntl.ioctl(target, _FICLONE, source)
    except OSError:  # Most file systems cannot share blocks.
        copy_bytes(source, target)


def copy_bytes(source: int, target: int) -> None:
    """Writes all of `source` to `target`, wherever the position of `source` is."""
    at = 0
    while count := os.sendfile(target, source, at, 1 << 24):
        at += count
