"""Uses files that a hostile process can change: no link is followed, and no FIFO waited on."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from sandbox_core.fs.faults import raise_if_fault
from sandbox_core.fs.links import require_answering
from sandbox_core.log import logged
from sandbox_core.policy.patterns import inside

MAX_TEXT = 1 << 20
# O_PATH passes through a folder that may be entered but not listed.
_FOLDER = os.O_DIRECTORY | os.O_NOFOLLOW | getattr(os, "O_PATH", os.O_RDONLY)


class Content(NamedTuple):
    """A file's bytes, and its time in nanoseconds. git compares an index's with its entries'."""

    data: bytes
    modified: int = 0


@contextmanager
def pinned(folder: str) -> Iterator[int]:
    """Open `folder` name by name, since a command may have swapped a link in for any of them."""
    fd = os.open("/", _FOLDER)
    try:
        for name in filter(None, folder.split("/")):
            fd, above = os.open(name, _FOLDER, dir_fd=fd), fd
            os.close(above)
        yield fd
    finally:
        os.close(fd)


@contextmanager
def parent(path: str) -> Iterator[tuple[int, str]]:
    """Yield a descriptor on the folder of `path`, and its last name."""
    with pinned(os.path.dirname(path)) as folder:
        yield folder, os.path.basename(path)


@contextmanager
def regular(path: str, flags: int, mode: int = 0o666) -> Iterator[int]:
    """Open `path`, and raise OSError unless it is a regular file."""
    with parent(path) as (folder, name):
        fd = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, mode, dir_fd=folder)
    try:
        if not stat.S_ISREG(os.fstat(fd).st_mode):
            raise OSError(errno.EINVAL, "it is not a regular file", path)
        yield fd
    finally:
        os.close(fd)


def read(path: str, limit: int = MAX_TEXT) -> Content:
    require_answering(path)
    try:
        with regular(path, os.O_RDONLY) as fd:
            return read_open(fd, path, limit)
    except OSError as error:
        raise_if_fault(error, path)
        raise


def read_open(fd: int, path: str, limit: int) -> Content:
    """Read all of an open file, of at most `limit` bytes. `path` is only for the error."""
    with open(fd, "rb", closefd=False) as file:
        file.seek(0)
        status = os.fstat(fd)
        if status.st_size > limit:
            raise OSError(errno.EFBIG, f"it is larger than {limit >> 20} MiB", path)
        return Content(file.read(status.st_size), status.st_mtime_ns)


def write_open(fd: int, content: Content, padding: bytes = b"") -> None:
    """Write `content` to an open file, and end the file there. `padding` follows it until then."""
    with open(fd, "wb", closefd=False) as file:
        file.write(content.data + padding)
    os.ftruncate(fd, len(content.data))
    if content.modified:
        os.utime(fd, ns=(content.modified, content.modified))


def overwrite(path: str, content: Content) -> None:
    """Write in place, since a rename would drop the mount that guards the name."""
    with regular(path, os.O_WRONLY) as fd:
        size = os.fstat(fd).st_size
        try:
            # Take the space first, so that a full disk leaves the old content whole.
            with open(fd, "ab", closefd=False) as file:
                file.write(b"\n" * (len(content.data) - size))
        except OSError:
            os.ftruncate(fd, size)
            raise
        os.lseek(fd, 0, os.SEEK_SET)
        # Until the file is cut, a reader must not take the old tail for more lines.
        write_open(fd, content, b"\n" * (size - len(content.data)))


def create(path: str) -> None:
    """Make an empty file. Raises FileExistsError if the name is taken."""
    with regular(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL):
        pass


def make_folders(base: str, path: str) -> None:
    """Make `path`, and the folders between `base` and it."""
    if not inside(path, base):
        return
    with pinned(base) as top:
        fd = os.dup(top)
    try:
        for name in filter(None, path[len(base) :].split("/")):
            with suppress(FileExistsError):
                os.mkdir(name, dir_fd=fd)
            fd, above = os.open(name, _FOLDER, dir_fd=fd), fd
            os.close(above)
    finally:
        os.close(fd)


def remove(path: str) -> None:
    """Remove the file at `path`, if that can be done."""
    with logged(OSError), parent(path) as (folder, name):
        os.unlink(name, dir_fd=folder)


def open_folder(path: str) -> int:
    with parent(path) as (folder, name):
        return os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)


def remove_folder(path: str) -> None:
    """Remove the folder at `path`, if it is empty."""
    with logged(OSError), parent(path) as (folder, name):
        os.rmdir(name, dir_fd=folder)


@contextmanager
def locked(path: str) -> Iterator[None]:
    """Hold git's own lock on `path`. Raises FileExistsError while some git holds it."""
    create(f"{path}.lock")
    try:
        yield
    finally:
        remove(f"{path}.lock")
