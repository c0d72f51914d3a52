"""Inert files and folders that stand at a protected name, so that it can be mounted on.

A stub is known by its time. Whatever the user does to it changes that, and makes it theirs.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager

from sandbox_core.fs import nofollow
from sandbox_core.git.formats import layout

_TIME = 315_532_802  # two seconds into 1980, which every file system can record


def make(path: str, is_folder: bool) -> None:
    """Makes a stub. Raises FileExistsError if the name is taken."""
    with _beside(path) as (folder, name):
        if is_folder:
            os.mkdir(name, dir_fd=folder)
            os.utime(name, (_TIME, _TIME), dir_fd=folder, follow_symlinks=False)
            return
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(name, flags, 0o666, dir_fd=folder), "wb") as file:
            file.write(_content(name))
            file.flush()
            os.utime(file.fileno(), (_TIME, _TIME))


def has_the_time(found: os.stat_result) -> bool:
    return found.st_mtime == _TIME


def is_stub(path: str) -> bool:
    try:
        found = os.lstat(path)
        if not has_the_time(found):
            return False
        if stat.S_ISDIR(found.st_mode):
            return not os.listdir(path)
        return nofollow.read(path).data == _content(os.path.basename(path))
    except OSError:
        return False


def remove(path: str) -> None:
    """Removes the path if it is still a stub, and then the stubs that were made to hold it."""
    while is_stub(path):
        try:
            with _beside(path) as (folder, name):
                (os.rmdir if os.path.isdir(path) else os.unlink)(name, dir_fd=folder)
        except (FileNotFoundError, PermissionError):  # a stub that has to stay does no harm
            return
        path = os.path.dirname(path)


@contextmanager
def _beside(path: str) -> Iterator[tuple[int, str]]:
    """Opens the folder above. If that is a stub, it gets its time back and so stays one."""
    with nofollow.pinned(os.path.dirname(path)) as folder:
        is_within_one = has_the_time(os.fstat(folder))
        yield folder, os.path.basename(path)
        if is_within_one:
            os.utime(".", (_TIME, _TIME), dir_fd=folder)


def _content(name: str) -> bytes:
    if name == "commondir":
        return layout.INERT_COMMONDIR
    return b"{}\n" if name.endswith((".json", ".jsonc")) else b""
