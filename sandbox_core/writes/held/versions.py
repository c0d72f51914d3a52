"""What is at a path, read and written without following a link: commands write these folders."""

from __future__ import annotations

import errno
import hashlib
import os
import stat
from collections.abc import Container
from contextlib import suppress
from typing import NamedTuple

from sandbox_core.fs import atomic, disk, nofollow, walk
from sandbox_core.fs.nofollow import Content
from sandbox_core.fs.stamps import Stamp
from sandbox_core.log import logged
from sandbox_core.policy.patterns import join

MAX_BYTES = 128 << 20  # for all the copies of one project together
_LEAST_BYTES = 4096  # Any name counts as this much, so that their number has a limit too.
_MAX_DEPTH = 64
MAX_LENGTH = 2048  # of a path below its root, in bytes

FILE, PROGRAM, LINK, FOLDER, OTHER = "file", "program", "link", "folder", "other"


class Version(NamedTuple):
    """What identifies a path's content, without the content itself.

    Of a mode, only the right to run counts, since git and installers set the rest as they like.
    """

    kind: str
    digest: str = ""
    size: int = 0

    @property
    def cost(self) -> int:
        return max(self.size, _LEAST_BYTES)


class PathItem(NamedTuple):
    """What is at one path: a file with its content, a link, or a folder without what is in it."""

    kind: str
    data: bytes = b""  # of a link, its target
    mode: int = 0o755
    modified: int = 0

    @property
    def version(self) -> Version:
        if self.kind in (FOLDER, OTHER):
            return Version(self.kind)
        return Version(self.kind, hashlib.sha256(self.data).hexdigest(), len(self.data))


Versions = dict[str, Version]  # by the path below the root, which begins with a slash or is empty


def too_large(path: str) -> OSError:
    return OSError(errno.EDQUOT, f"held changes may take at most {MAX_BYTES >> 20} MiB", path)


def is_too_deep(below: str) -> bool:
    """Whether a folder at this path below its root is more than a copy can hold."""
    return below.count("/") >= _MAX_DEPTH or len(os.fsencode(below)) > MAX_LENGTH


def read(path: str) -> PathItem | None:
    try:
        with nofollow.pinned(os.path.dirname(path)) as folder:
            return _read(folder, os.path.basename(path))
    except (FileNotFoundError, NotADirectoryError):
        return None


def put(path: str, item: PathItem | None, in_place: bool = False) -> None:
    """Makes `path` hold `item`, or removes it if that is None.

    The folder above has to exist, and a folder that is replaced or removed has to be empty.
    """
    with nofollow.pinned(os.path.dirname(path)) as folder:
        name = os.path.basename(path)
        there = disk.kind(path)
        if there == stat.S_IFDIR and not (item and item.kind == FOLDER):
            os.rmdir(name, dir_fd=folder)
        elif there and there != stat.S_IFDIR and not (item and item.kind in (FILE, PROGRAM)):
            os.unlink(name, dir_fd=folder)
        if item is None or item.kind == OTHER:
            return
        if item.kind == FOLDER:
            with suppress(FileExistsError):
                os.mkdir(name, item.mode | stat.S_IRWXU, dir_fd=folder)
        elif item.kind == LINK:
            os.symlink(item.data, os.fsencode(name), dir_fd=folder)
        elif in_place and there:  # it is mounted, and no link can take its place
            os.chmod(name, item.mode | stat.S_IRUSR | stat.S_IWUSR, dir_fd=folder)
            nofollow.overwrite(path, Content(item.data, item.modified))
        else:
            atomic.replace(path, Content(item.data, item.modified), item.mode)


class Scanner:
    """Lists the versions in a tree. It reads a file again only when its stamp has changed."""

    def __init__(self, root: str, is_own: bool) -> None:
        """If the tree `is_own`, pinfold's, it restores the rights that a command has taken away."""
        self._root, self._is_own = root, is_own
        self._known: dict[str, tuple[Stamp, Version]] = {}

    def scan(self, skipped: Container[str] = ()) -> Versions:
        earlier, self._known = self._known, {}
        tree: Versions = {}
        above, name = os.path.split(self._root)
        with suppress(FileNotFoundError, NotADirectoryError), nofollow.pinned(above) as folder:
            try:
                self._visit(folder, name, "", tree, earlier, skipped)
            except PermissionError:
                return {"": Version(OTHER)}
        return tree

    def _visit(
        self,
        folder: int,
        name: str,
        below: str,
        tree: Versions,
        earlier: dict[str, tuple[Stamp, Version]],
        skipped: Container[str],
    ) -> None:
        found = os.lstat(name, dir_fd=folder)
        if self._is_own and not stat.S_ISLNK(found.st_mode):
            _open_up(folder, name, found)
        if not stat.S_ISDIR(found.st_mode):
            stamp = Stamp.of(found)
            known = earlier.get(below)
            tree[below] = known[1] if known and known[0] == stamp else _version(folder, name, found)
            if not stamp.is_recent():
                self._known[below] = stamp, tree[below]
            return
        tree[below] = Version(FOLDER)
        if is_too_deep(below) or len(tree) * _LEAST_BYTES > 2 * MAX_BYTES:
            tree[below] = Version(OTHER, size=2 * MAX_BYTES)
            return
        inner = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
        try:
            for child in os.listdir(inner):
                if f"{below}/{child}" not in skipped and not child.endswith(atomic.DRAFT):
                    try:
                        self._visit(inner, child, f"{below}/{child}", tree, earlier, skipped)
                    except PermissionError:
                        tree[f"{below}/{child}"] = Version(OTHER)
                    except (FileNotFoundError, NotADirectoryError):  # it has just gone
                        tree.pop(f"{below}/{child}", None)
        finally:
            os.close(inner)


def remove_tree(path: str) -> None:
    """Remove one of pinfold's own, as far as that can be done."""
    with logged(OSError):
        walk.remove_tree(path)


def _version(folder: int, name: str, found: os.stat_result) -> Version:
    if found.st_size > MAX_BYTES:
        return Version(OTHER, size=found.st_size)
    return _read(folder, name).version


def _read(folder: int, name: str) -> PathItem:
    found = os.lstat(name, dir_fd=folder)
    mode = stat.S_IMODE(found.st_mode) & 0o777
    if stat.S_ISLNK(found.st_mode):
        return PathItem(LINK, os.readlink(os.fsencode(name), dir_fd=folder))
    if not stat.S_ISREG(found.st_mode) or found.st_size > MAX_BYTES:
        return PathItem(FOLDER if stat.S_ISDIR(found.st_mode) else OTHER, mode=mode)
    fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    try:
        data, modified = nofollow.read_open(fd, name, MAX_BYTES)
    finally:
        os.close(fd)
    return PathItem(PROGRAM if mode & stat.S_IXUSR else FILE, data, mode, modified)


def _open_up(folder: int, name: str, found: os.stat_result) -> None:
    needed = stat.S_IRWXU if stat.S_ISDIR(found.st_mode) else stat.S_IRUSR
    if found.st_mode & needed != needed:
        pin = os.open(name, getattr(os, "O_PATH", 0) | os.O_NOFOLLOW, dir_fd=folder)
        try:
            os.chmod(join("/proc/self/fd", str(pin)), stat.S_IMODE(found.st_mode) | needed)
        finally:
            os.close(pin)
