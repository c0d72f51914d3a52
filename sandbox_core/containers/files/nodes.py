"""The names that the kernel knows by number, and how each is described to it."""

from __future__ import annotations

import ctypes
import errno
import itertools
import os
import stat
from contextlib import suppress

from sandbox_core.containers.files.libfuse import Stat
from sandbox_core.host.linux import syscalls

_ROOT = 1
_FD = b"/proc/self/fd/%d"
_NOBODY = (65534, 65534)
_STATX_BTIME, _BTIME_FIELD = 0x800, slice(80, 92)
Identity = tuple[int, int]


def identity(found: os.stat_result) -> Identity:
    return found.st_dev, found.st_ino


class Node:
    """One name. Each call walks its path anew, and so meets what was hidden or held meanwhile.

    Hard links are separate nodes, since the rules and the broker go by the name that is written.
    """

    __slots__ = ("cached", "children", "found", "handles", "lookups", "name", "number", "parent")

    def __init__(self, number: int, parent: Node | None, name: bytes, found: os.stat_result):
        self.number, self.parent, self.name = number, parent, name
        self.found = found  # This is what the kernel was last told.
        self.cached: object = None  # This is the stamp of the content that the kernel may keep.
        self.children: dict[bytes, Node] = {}
        self.handles: list[int] = []
        self.lookups = 0

    @property
    def path(self) -> bytes:
        names, node = [], self
        while node.parent:
            names.append(node.name)
            node = node.parent
        return b"/" + b"/".join(reversed(names))

    def below(self, name: bytes) -> bytes:
        """A walk that holds this folder open must not go on in another that has taken its name."""
        path = self.path
        if self.handles and not self.stands_for(os.lstat(path)):
            raise syscalls.failure(errno.ESTALE)
        return path + b"/" + name if self.parent else b"/" + name

    @property
    def has_name(self) -> bool:
        return not self.parent or self.parent.children.get(self.name) is self

    def lose_name(self) -> None:
        if self.parent and self.has_name:
            del self.parent.children[self.name]

    def stands_for(self, found: os.stat_result) -> bool:
        """Only what is open is tied to its inode. So a bind mount outlives an editor's save."""
        if stat.S_IFMT(found.st_mode ^ self.found.st_mode):
            return False
        if not self.handles:
            return True
        if not stat.S_ISDIR(found.st_mode):
            return identity(found) == identity(self.found)
        # A folder whose changes are held is covered by a mount, and yet has not left its place.
        fd = self.handles[-1]
        return identity(found) == identity(os.fstat(fd)) or os.readlink(_FD % fd) == self.path

    def status(self) -> os.stat_result:
        if self.handles and not (stat.S_ISDIR(self.found.st_mode) and self.has_name):
            return os.fstat(self.handles[-1])
        return os.lstat(self.path)

    def target(self) -> bytes:
        """A path to this very file, which is its descriptor's if its name has gone to another."""
        path = self.path
        if not self.handles:
            return path
        with suppress(OSError):
            if self.has_name and self.stands_for(os.lstat(path)):
                return path
        return _FD % self.handles[-1]


class Nodes(dict[int, Node]):
    def __init__(self) -> None:
        super().__init__({_ROOT: Node(_ROOT, None, b"", os.lstat("/"))})
        self._numbers = itertools.count(_ROOT + 1)
        self._uid = os.geteuid()
        # On the disk every file is the user's. These are the owners that containers gave them,
        # each with its file's time of birth, since a removed file's inode goes to the next one.
        self._owners: dict[Identity, tuple[int, int, bytes]] = {}

    def look_up(self, parent: Node, name: bytes, found: os.stat_result) -> Node:
        node = parent.children.get(name)
        if not (node and node.stands_for(found)):
            number = next(self._numbers)
            node = self[number] = parent.children[name] = Node(number, parent, name, found)
        node.lookups += 1
        return node

    def forget(self, node: Node, lookups: int) -> None:
        node.lookups -= lookups
        if node.lookups <= 0 and node.parent:
            node.lose_name()
            del self[node.number]

    def rename(self, old: tuple[Node, bytes], new: tuple[Node, bytes], exchange: bool) -> None:
        moved, replaced = (parent.children.pop(name, None) for parent, name in (old, new))
        for node, (parent, name) in ((moved, new), (replaced if exchange else None, old)):
            if node:
                node.parent, node.name, parent.children[name] = parent, name, node

    def owner(self, node: Node, found: os.stat_result) -> tuple[int, int]:
        """The user's files belong to a container's root, as with any rootless engine."""
        if not self.is_users(found):
            return _NOBODY
        given = self._owners.get(identity(found))
        return given[:2] if given and given[2] == _birth(node.target(), found) else (0, 0)

    def give(self, path: bytes, found: os.stat_result, uid: int, gid: int) -> None:
        if uid or gid:
            self._owners[identity(found)] = uid, gid, _birth(path, found)
        else:
            self._owners.pop(identity(found), None)

    def is_users(self, found: os.stat_result) -> bool:
        return found.st_uid == self._uid

    def describe(self, node: Node, found: os.stat_result, into: Stat) -> None:
        node.found = found
        into.st_ino = inode_number(found.st_dev, found.st_ino)
        into.st_mode, into.st_nlink, into.st_size = found.st_mode, found.st_nlink, found.st_size
        into.st_blocks, into.st_blksize = found.st_blocks, found.st_blksize
        into.st_uid, into.st_gid = self.owner(node, found)
        into.st_atimespec = divmod(found.st_atime_ns, 10**9)
        into.st_mtimespec = divmod(found.st_mtime_ns, 10**9)
        into.st_ctimespec = divmod(found.st_ctime_ns, 10**9)


def _birth(path: bytes, found: os.stat_result) -> bytes:
    """It is all zeros for a file that has gone, or whose file system keeps no such time."""
    answer = ctypes.create_string_buffer(256)
    flags = syscalls.AT_SYMLINK_NOFOLLOW if stat.S_ISLNK(found.st_mode) else 0
    with suppress(OSError):
        syscalls.call("statx", syscalls.AT_FDCWD, path, flags, _STATX_BTIME, answer)
    return answer.raw[_BTIME_FIELD]


def inode_number(device: int, inode: int) -> int:
    """All file systems appear as one, where `cp` and `find` take equal numbers for one file."""
    return inode ^ device << 32
