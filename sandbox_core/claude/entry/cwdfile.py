"""Carrying a command's last directory back to Claude Code.

Claude Code names a file in the temp folder for that. The sandbox may not see the same temp
folder, and where it does, it can plant a link under that name for an unconfined command to write
through. So the command writes a file of pinfold's, and this copies it over, following no link.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from sandbox_core.fs.nofollow import pinned
from sandbox_core.policy.patterns import inside

_MAX_BYTES = 8192


def carry_back(source: Path, target: str, temp_folders: Iterable[str]) -> None:
    """If anything is amiss, nothing is written, and Claude Code stays where it was."""
    with suppress(OSError):
        directory = _take(source)
        parent, name = os.path.split(target)
        real = os.path.realpath(parent)
        if directory and (real == parent or any(inside(real, temp) for temp in temp_folders)):
            _create(real, name, directory)


def _take(path: Path) -> bytes:
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    finally:
        with suppress(OSError):
            path.unlink()
    try:
        return os.read(fd, _MAX_BYTES) if stat.S_ISREG(os.fstat(fd).st_mode) else b""
    finally:
        os.close(fd)


def _create(parent: str, name: str, content: bytes) -> None:
    with pinned(parent) as folder:
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=folder)
        fd = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
        with open(fd, "wb") as file:
            file.write(content)
