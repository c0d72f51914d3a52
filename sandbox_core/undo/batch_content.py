"""The content of batches (see `batches`): where it is in the store, and its way back."""

from __future__ import annotations

import fcntl
import os
import stat
import sys
from array import array
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from sandbox_core.confine import journal
from sandbox_core.log import logged
from sandbox_core.undo.pinned_tree import Tree, handle
from sandbox_core.undo.records import Entry, number_in

_GET_FLAGS = 0x80086601  # those of `lsattr`
_OF_THE_LAYOUT = 0x1000 | 0x80000 | 0x10000000  # indexed, in extents, inline


def fill(lead: Entry) -> None:
    """What it cannot move stays under its number, and only takes longer."""
    with logged(OSError), _opened(lead.record.files) as files:
        os.mkdir(_shelf(lead), 0o700)
        with _opened(_shelf(lead)) as shelf:
            for name, row in (lead.batch or {}).items():
                if name.endswith("/"):
                    os.mkdir(name, 0o700, dir_fd=shelf)
                    os.chmod(name, _permissions(row), dir_fd=shelf)
                else:
                    os.rename(number_in(row), name, src_dir_fd=files, dst_dir_fd=shelf)  # noqa: TID251


def take_off(lead: Entry, children: Mapping[str, Entry], is_emptied: bool) -> None:
    """Each goes under its own number, if it is not there already."""
    shelf = _shelf(lead)
    with suppress(FileNotFoundError):
        for name in children.keys() & os.listdir(shelf):
            child = children[name]
            own = _shelf(child) if child.before.is_folder else child.kept
            os.rename(f"{shelf}/{name}", own)  # noqa: TID251
    if is_emptied:
        with logged(OSError):
            os.rmdir(shelf)


def places(lead: Entry) -> tuple[str, list[str]]:
    """The folder that has its batch, and the way from there to each."""
    batch = lead.batch or {}
    if lead.before.is_folder:
        return _shelf(lead), [*batch]
    return lead.record.files, [*map(number_in, batch.values())]


def intact(lead: Entry) -> dict[str, int]:
    """Each that is in its place, as it was. A file is the very one, and is given with its inode."""
    top, ways = places(lead)
    with _opened(top) as folder:
        found = [journal.status(folder, way) for way in ways]
    inodes = {}
    for (name, row), now in zip((lead.batch or {}).items(), found, strict=True):
        if now and name[-1] == "/":
            if row.startswith(f"{now.st_mode} "):
                inodes[name] = -1
        elif now and now.st_nlink == 1:
            state = f"{now.st_mode} {now.st_size} {now.st_mtime_ns} {now.st_ino} "
            if row.startswith(state):
                inodes[name] = now.st_ino
    return inodes


def put_whole(lead: Entry, tree: Tree) -> bool:
    """The shelf becomes the folder, unless one that was made in its place would be different."""
    with logged(OSError):
        if not tree.look(lead.path).mode:
            above, _ = tree.beside(lead.path)
            if _handed_down(handle(above)) == _handed_down(_shelf(lead)):
                tree.move(_shelf(lead), lead.path)
                return True
    return False


def put_each(lead: Entry, tree: Tree) -> int:
    """Returns how many it has put back. It stops at a name that is taken, or that fails."""
    batch, (top, ways), done = lead.batch or {}, places(lead), 0
    with logged(OSError), _opened(top) as source:
        for path, way, row in zip(lead.batched, ways, batch.values(), strict=True):
            folder, name = tree.beside(path.removesuffix("/"), writing=True)
            if path[-1] == "/":
                os.mkdir(name, 0o700, dir_fd=folder)
                tree.set_folder_mode(path[:-1], _permissions(row))
            elif os.access(name, os.F_OK, dir_fd=folder, follow_symlinks=False):
                return done
            else:
                os.rename(way, name, src_dir_fd=source, dst_dir_fd=folder)  # noqa: TID251
            done += 1
        if lead.before.is_folder:
            for name in (name for name in reversed(batch) if name[-1] == "/"):
                os.rmdir(name, dir_fd=source)
            os.rmdir(top)
    return done


def _shelf(lead: Entry) -> str:
    return f"{lead.kept}.shelf"


def _permissions(row: str) -> int:
    return stat.S_IMODE(int(row.partition(" ")[0]))


@contextmanager
def _opened(folder: str) -> Iterator[int]:
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield fd
    finally:
        os.close(fd)


def _handed_down(folder: str) -> tuple[int, int, dict[str, bytes]]:
    """What a new folder may get from this one: its group, flags, access lists and label."""
    flags, attributes = array("i", [0]), dict[str, bytes]()
    with _opened(folder) as fd:
        with logged(OSError):  # not every file system has any
            fcntl.ioctl(fd, _GET_FLAGS, flags)
        if sys.platform == "linux":
            names = (name for name in os.listxattr(fd) if not name.startswith("user."))
            attributes = {name: os.getxattr(fd, name) for name in names}
        return os.fstat(fd).st_gid, flags[0] & ~_OF_THE_LAYOUT, attributes
