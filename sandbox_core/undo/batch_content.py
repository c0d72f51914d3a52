"""Where the content of a batch is in the store, and how it is put back. See `batches`."""

from __future__ import annotations

import fcntl
import os
import stat
import sys
from array import array
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from sandbox_core.host.linux.files import status
from sandbox_core.log import logged
from sandbox_core.undo.pinned_tree import PinnedTree, handle
from sandbox_core.undo.records import PathEntry, number_in

_GET_FLAGS = 0x80086601  # This is FS_IOC_GETFLAGS, which reads the flags that `lsattr` shows.
# These flags (indexed, in extents, inline) only say how a folder is stored.
_OF_THE_LAYOUT = 0x1000 | 0x80000 | 0x10000000


def fill(owner: PathEntry) -> None:
    """Moves the batch's files into a kept tree. One that stays behind only takes longer to undo."""
    with logged(OSError), _opened(owner.record.files) as files:
        os.mkdir(_kept_tree(owner), 0o700)
        with _opened(_kept_tree(owner)) as kept_tree:
            for name, row in (owner.batch or {}).items():
                if name.endswith("/"):
                    os.mkdir(name, 0o700, dir_fd=kept_tree)
                    os.chmod(name, _permissions(row), dir_fd=kept_tree)
                else:
                    os.rename(number_in(row), name, src_dir_fd=files, dst_dir_fd=kept_tree)  # noqa: TID251


def take_out(owner: PathEntry, children: Mapping[str, PathEntry], is_emptied: bool) -> None:
    """Moves each of `children` out of the kept tree, to its own number, if it is still there."""
    kept_tree = _kept_tree(owner)
    with suppress(FileNotFoundError):
        for name in children.keys() & os.listdir(kept_tree):
            child = children[name]
            own = _kept_tree(child) if child.before.is_folder else child.kept
            os.rename(f"{kept_tree}/{name}", own)  # noqa: TID251
    if is_emptied:
        with logged(OSError):
            os.rmdir(kept_tree)


def places(owner: PathEntry) -> tuple[str, list[str]]:
    """The store's folder that holds the batch's content, and the path from there to each item."""
    batch = owner.batch or {}
    if owner.before.is_folder:
        return _kept_tree(owner), [*batch]
    return owner.record.files, [*map(number_in, batch.values())]


def intact(owner: PathEntry) -> dict[str, int]:
    """The batch's names whose content is in the store as it was, with each file's inode."""
    top, ways = places(owner)
    with _opened(top) as folder:
        found = [status(folder, way) for way in ways]
    inodes = {}
    for (name, row), now in zip((owner.batch or {}).items(), found, strict=True):
        if now and name[-1] == "/":
            if row.startswith(f"{now.st_mode} "):
                inodes[name] = -1
        elif now and now.st_nlink == 1:
            state = f"{now.st_mode} {now.st_size} {now.st_mtime_ns} {now.st_ino} "
            if row.startswith(state):
                inodes[name] = now.st_ino
    return inodes


def put_whole(owner: PathEntry, tree: PinnedTree) -> bool:
    """Renames the kept tree into place, and returns whether it did.

    It does not if a folder that was made there would inherit another group, flags or label.
    """
    with logged(OSError):
        if not tree.look(owner.path).mode:
            above, _ = tree.beside(owner.path)
            if _inherited(handle(above)) == _inherited(_kept_tree(owner)):
                tree.move(_kept_tree(owner), owner.path)
                return True
    return False


def put_each(owner: PathEntry, tree: PinnedTree) -> int:
    """Puts the batch back path by path, up to the first that fails. Returns how many it did."""
    batch, (top, ways), done = owner.batch or {}, places(owner), 0
    with logged(OSError), _opened(top) as source:
        for path, way, row in zip(owner.batched, ways, batch.values(), strict=True):
            folder, name = tree.beside(path.removesuffix("/"), writing=True)
            if path[-1] == "/":
                os.mkdir(name, 0o700, dir_fd=folder)
                tree.set_folder_mode(path[:-1], _permissions(row))
            elif os.access(name, os.F_OK, dir_fd=folder, follow_symlinks=False):
                return done
            else:
                os.rename(way, name, src_dir_fd=source, dst_dir_fd=folder)  # noqa: TID251
            done += 1
        if owner.before.is_folder:
            for name in (name for name in reversed(batch) if name[-1] == "/"):
                os.rmdir(name, dir_fd=source)
            os.rmdir(top)
    return done


def _kept_tree(owner: PathEntry) -> str:
    # The suffix is part of the stored format.
    return f"{owner.kept}.shelf"


def _permissions(row: str) -> int:
    return stat.S_IMODE(int(row.partition(" ")[0]))


@contextmanager
def _opened(folder: str) -> Iterator[int]:
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield fd
    finally:
        os.close(fd)


def _inherited(folder: str) -> tuple[int, int, dict[str, bytes]]:
    """What a new folder may get from this one: its group, flags, access lists and label."""
    flags, attributes = array("i", [0]), dict[str, bytes]()
    with _opened(folder) as fd:
        with logged(OSError):  # not every file system has any
            fcntl.ioctl(fd, _GET_FLAGS, flags)
        if sys.platform == "linux":
            names = (name for name in os.listxattr(fd) if not name.startswith("user."))
            attributes = {name: os.getxattr(fd, name) for name in names}
        return os.fstat(fd).st_gid, flags[0] & ~_OF_THE_LAYOUT, attributes
