"""Walks a tree of any depth, which a command may have made and may still be changing.

`os.walk` and `shutil.rmtree` recurse, and either name each folder by its whole path or hold a
descriptor for each level. This holds one descriptor, follows no link, and comes back up by `..`.
"""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Generic, TypeVar

from sandbox_core.fs import nofollow

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
State = TypeVar("State")


class Visit(Generic[State]):
    """One folder of a walk. It is valid until the walk goes on.

    `way` has the names from the top down to it. To have the walk enter a subfolder, add the name
    to `enter`, with the `state` that its visit is to have.
    """

    def __init__(self, fd: int, way: list[str], state: State) -> None:
        self.fd, self.way, self.state = fd, way, state
        self.enter: list[tuple[str, State]] = []

    def entries(self) -> list[os.DirEntry[str]]:
        with os.scandir(self.fd) as listing:
            return list(listing)


def walk(
    top: str, state: State, leaving: Callable[[int, str], None] | None = None
) -> Iterator[Visit[State]]:
    """Visit the real folder `top`, and the subfolders that the caller picks. Raises OSError.

    `leaving` gets a folder's descriptor and a subfolder's name, once all in that has been visited.
    """
    fd = nofollow.open_folder(top)
    way: list[str] = []
    levels: list[tuple[os.stat_result, list[tuple[str, State]]]] = []
    try:
        while True:
            visit = Visit(fd, way, state)
            levels.append((os.stat(".", dir_fd=fd), visit.enter))
            yield visit
            while not levels[-1][1]:
                levels.pop()
                if not levels:
                    return
                fd, name = _step(fd, ".."), way.pop()
                if not os.path.samestat(os.fstat(fd), levels[-1][0]):
                    raise OSError(errno.EBUSY, "a folder in it has just been moved", top)
                if leaving:
                    leaving(fd, name)
            name, state = levels[-1][1].pop()
            fd = _step(fd, name)
            way.append(name)
    finally:
        os.close(fd)


def remove_tree(path: str | os.PathLike[str]) -> None:
    """Remove whatever is at a real path, even folders that a command has closed. Raises OSError."""
    top = os.fspath(path)
    with suppress(FileNotFoundError, NotADirectoryError), nofollow.parent(top) as (above, name):
        if not _remove_or_open_up(above, name):
            for visit in walk(top, None, _remove_empty):
                names = os.listdir(visit.fd)
                visit.enter += [(n, None) for n in names if not _remove_or_open_up(visit.fd, n)]
            _remove_empty(above, name)


def _step(fd: int, name: str) -> int:
    entered = os.open(name, _FOLDER, dir_fd=fd)
    os.close(fd)
    return entered


def _remove_or_open_up(folder: int, name: str) -> bool:
    """Remove a file, and return True. A folder is only made ready to be emptied."""
    with suppress(FileNotFoundError):
        mode = os.lstat(name, dir_fd=folder).st_mode
        if stat.S_ISDIR(mode):
            if ~mode & stat.S_IRWXU:
                # These are how Python says that the name has become a link, where `walk` stops.
                with suppress(ValueError, NotImplementedError):
                    os.chmod(name, stat.S_IRWXU, dir_fd=folder, follow_symlinks=False)
            return False
        os.unlink(name, dir_fd=folder)
    return True


def _remove_empty(folder: int, name: str) -> None:
    os.rmdir(name, dir_fd=folder)
