"""One method for each FUSE request, which makes the same call on the sandbox's own files."""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import stat
import struct
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from sandbox_core.containers.files import GAVE_AWAY, OPENED_WAL, libfuse, locks
from sandbox_core.containers.files.libfuse import Connection, EntryReply, FileInfo, Request, Stat
from sandbox_core.containers.files.nodes import Node, Nodes, identity, inode_number
from sandbox_core.host.linux import syscalls
from sandbox_core.host.linux.syscalls import AT_FDCWD, AT_SYMLINK_NOFOLLOW, failure

# The kernel trusts a name and its status for this long. Every open comes here all the same.
CACHE_SECONDS = 0.2
_SETTLED_NS = 2 * 10**9  # An older change cannot share its time with the next, even on FAT.
_PASSED_FLAGS = os.O_ACCMODE | os.O_APPEND | os.O_TRUNC | os.O_EXCL | os.O_SYNC
_MODE, _UID, _GID, _SIZE, _ATIME, _MTIME, _ATIME_NOW, _MTIME_NOW = 1, 2, 4, 8, 16, 32, 128, 256
_UTIME_NOW, _UTIME_OMIT = (1 << 30) - 1, (1 << 30) - 2
_RWF_APPEND = 0x10
_ANY_WRITE = ctypes.c_char * (1 << 30)  # ctypes is slow to make a type for each size.
_STATVFS = ("bsize", "frsize", "blocks", "bfree", "bavail", "files", "ffree", "namemax")
T = TypeVar("T")


class FileServer:
    """Each method takes what its namesake in libfuse's fuse_lowlevel.h takes."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._nodes, self._locks, self._wal = Nodes(), locks.RecordLocks(), locks.WalLocks()
        self._listings: dict[int, list[tuple[bytes, int, int]]] = {}
        self._printed: set[bytes] = set()

    def lookup(self, request: Request, parent: int, name: bytes) -> int:
        folder = self._nodes[parent]
        return self._reply_entry(request, folder, name, os.lstat(folder.below(name)))

    def forget(self, request: Request, node: int, lookups: int) -> int:
        self._nodes.forget(self._nodes[node], lookups)
        return libfuse.reply_none(request)

    def getattr(self, request: Request, number: int, _: FileInfo) -> int:
        node, attributes = self._nodes[number], Stat()
        found = _or_stale(node.status)
        if stat.S_IFMT(found.st_mode ^ node.found.st_mode):
            raise failure(errno.ESTALE)
        self._nodes.describe(node, found, attributes)
        return libfuse.reply_attr(request, attributes, _lifetime(found))

    def setattr(self, request: Request, number: int, new: Any, what: int, info: FileInfo) -> int:
        node, new = self._nodes[number], new.contents
        path = node.target()
        if what & (_UID | _GID):
            self._chown(request, node, new, what)
        if what & _MODE:
            _or_stale(os.chmod, path, stat.S_IMODE(new.st_mode))
        if what & _SIZE:
            _or_stale(os.truncate, info.contents.fh if info else path, new.st_size)
        if what & (_ATIME | _MTIME):
            times = _time(new.st_atimespec, what & _ATIME, what & _ATIME_NOW)
            times += _time(new.st_mtimespec, what & _MTIME, what & _MTIME_NOW)
            flags = AT_SYMLINK_NOFOLLOW if stat.S_ISLNK(node.found.st_mode) else 0
            _or_stale(syscalls.call, "utimensat", AT_FDCWD, path, times, flags)
        return self.getattr(request, number, info)

    def access(self, _: Request, node: int, mode: int) -> None:
        _or_stale(syscalls.call, "access", self._nodes[node].target(), mode)

    def readlink(self, request: Request, node: int) -> int:
        return libfuse.reply_readlink(request, _or_stale(os.readlink, self._nodes[node].path))

    def statfs(self, request: Request, node: int) -> int:
        found = _or_stale(os.statvfs, self._nodes[node].target())
        fields = {f"f_{name}": getattr(found, f"f_{name}") for name in _STATVFS}
        return libfuse.reply_statfs(request, libfuse.Statvfs(**fields))

    def mknod(self, request: Request, parent: int, name: bytes, mode: int, device: int) -> int:
        return self._make(request, parent, name, lambda path: os.mknod(path, mode, device))

    def mkdir(self, request: Request, parent: int, name: bytes, mode: int) -> int:
        return self._make(request, parent, name, lambda path: os.mkdir(path, mode))

    def symlink(self, request: Request, target: bytes, parent: int, name: bytes) -> int:
        return self._make(request, parent, name, lambda path: os.symlink(target, path))

    def link(self, request: Request, number: int, parent: int, name: bytes) -> int:
        folder = self._nodes[parent]
        syscalls.call("link", self._nodes[number].target(), path := folder.below(name))
        self._connection.expire_attributes(number)  # It has one more link.
        return self._reply_entry(request, folder, name, os.lstat(path))

    def unlink(self, _: Request, parent: int, name: bytes) -> None:
        os.unlink(self._nodes[parent].below(name))
        self._nodes[parent].children.pop(name, None)

    def rmdir(self, _: Request, parent: int, name: bytes) -> None:
        os.rmdir(self._nodes[parent].below(name))
        self._nodes[parent].children.pop(name, None)

    def rename(self, _: Request, parent: int, name: bytes, to: int, new: bytes, flags: int) -> None:
        source, target = self._nodes[parent], self._nodes[to]
        syscalls.syscall(
            "renameat2", AT_FDCWD, source.below(name), AT_FDCWD, target.below(new), flags
        )
        self._nodes.rename((source, name), (target, new), bool(flags & syscalls.RENAME_EXCHANGE))

    def create(self, request: Request, parent: int, name: bytes, mode: int, info: FileInfo) -> int:
        folder, opened = self._nodes[parent], info.contents
        path = folder.below(name)
        opened.fh = _open(path, opened.flags, os.O_CREAT | os.O_NOFOLLOW, mode)
        self._give_to_caller(request, path, found := os.fstat(opened.fh))
        node, entry = self._entry(folder, name, found)
        node.handles.append(opened.fh)
        return libfuse.reply_create(request, entry, info)

    def open(self, request: Request, number: int, info: FileInfo) -> int:
        node, opened = self._nodes[number], info.contents
        if node.handles and not node.has_name:
            fd = _open(node.target(), opened.flags)
        else:
            fd = _or_stale(_open, node.path, opened.flags, os.O_NOFOLLOW)
        found = os.fstat(fd)
        # A file with no name is the broker's draft, which closing would submit.
        if found.st_nlink and not node.stands_for(found):
            os.close(fd)
            node.lose_name()
            raise failure(errno.ESTALE)
        stamp = _stamp(found)
        if stamp != _stamp(node.found):
            self._connection.expire_attributes(number)
        opened.fh, opened.keep_cache = fd, stamp == node.cached
        node.found = found
        node.cached = stamp if time.time_ns() - found.st_ctime_ns > _SETTLED_NS else None
        node.handles.append(fd)
        return libfuse.reply_open(request, info)

    def read(self, request: Request, _: int, size: int, offset: int, info: FileInfo) -> int:
        data = os.pread(info.contents.fh, size, offset)
        return libfuse.reply_bytes(request, data, len(data))

    def write(self, request: Request, _: int, data: int, size: int, at: int, info: FileInfo) -> int:
        opened = info.contents
        # Only this side knows where a file ends that others append to as well.
        how = _RWF_APPEND if opened.flags & os.O_APPEND and not opened.writepage else 0
        content = memoryview(_ANY_WRITE.from_address(data))[:size]
        return libfuse.reply_write(request, os.pwritev(opened.fh, [content], at, how))

    def fallocate(self, _: Request, __: int, mode: int, at: int, size: int, info: FileInfo) -> None:
        syscalls.call("fallocate", info.contents.fh, mode, at, size)

    def fsync(self, request: Request, _: int, data_only: int, info: FileInfo) -> int:
        def sync(_: Request, fd: int) -> None:
            syscalls.call("fdatasync" if data_only else "fsync", fd)

        return locks.in_background(sync, request, info.contents.fh)

    def flush(self, _: Request, node: int, info: FileInfo) -> None:
        self._locks.drop(node, owner=info.contents.lock_owner)

    def release(self, _: Request, number: int, info: FileInfo) -> None:
        fd = info.contents.fh
        self._locks.drop(number, handle=fd)
        self._listings.pop(fd, None)
        if node := self._nodes.get(number):  # The kernel does not wait for this request.
            node.handles.remove(fd)
        if not (node and node.handles):  # No container has it mapped any longer.
            self._wal.drop(number)
        os.close(fd)

    releasedir, fsyncdir = release, fsync

    def opendir(self, request: Request, number: int, info: FileInfo) -> int:
        node = self._nodes[number]
        info.contents.fh = fd = _or_stale(os.open, node.target(), os.O_RDONLY | os.O_DIRECTORY)
        node.handles.append(fd)
        return libfuse.reply_open(request, info)

    def readdir(self, request: Request, _: int, size: int, offset: int, info: FileInfo) -> int:
        fd = info.contents.fh
        if not offset or fd not in self._listings:
            self._listings[fd] = _listing(fd)
        listing, buffer, kind = self._listings[fd], ctypes.create_string_buffer(size), Stat()
        start, used = ctypes.addressof(buffer), 0
        for index in range(offset, len(listing)):
            name, kind.st_ino, kind.st_mode = listing[index]
            needed = libfuse.add_entry(request, start + used, size - used, name, kind, index + 1)
            if used + needed > size:
                break
            used += needed
        return libfuse.reply_bytes(request, buffer, used)

    def getlk(self, request: Request, node: int, info: FileInfo, lock: Any) -> int:
        self._wal.divert(self._nodes[node].name, lock.contents)
        return libfuse.reply_lock(request, self._locks.test(node, info.contents, lock.contents))

    def setlk(self, request: Request, number: int, info: FileInfo, lock: Any, wait: int) -> Any:
        node, opened, wanted = self._nodes[number], info.contents, lock.contents
        # An unlock shows nothing new, and nor does a lock on an index that only containers use.
        is_claimed = self._wal.holds(number)
        stale = [] if wanted.l_type == fcntl.F_UNLCK or is_claimed else [number]
        if self._wal.divert(node.name, wanted) and not is_claimed:
            self._print_once(OPENED_WAL)
            stale += self._wal.claim(node, opened.fh)
        fd, attempt = self._locks.attempt(number, opened, wanted)
        return locks.acquire(request, fd, attempt, bool(wait), self._expiry(stale))

    def flock(self, request: Request, number: int, info: FileInfo, how: int) -> int | None:
        def attempt(fd: int) -> None:
            fcntl.flock(fd, how | fcntl.LOCK_NB)

        expiry = self._expiry([] if how & fcntl.LOCK_UN else [number])
        return locks.acquire(request, info.contents.fh, attempt, not how & fcntl.LOCK_NB, expiry)

    def _expiry(self, stale: list[int]) -> Callable[[], None] | None:
        """Whoever gets a lock must read what its last holder wrote, and not the kernel's cache."""
        return partial(self._connection.expire_content, stale) if stale else None

    def _entry(self, folder: Node, name: bytes, found: os.stat_result) -> tuple[Node, EntryReply]:
        node = self._nodes.look_up(folder, name, found)
        entry = EntryReply(node.number, attr_timeout=_lifetime(found), entry_timeout=CACHE_SECONDS)
        self._nodes.describe(node, found, entry.attr)
        return node, entry

    def _reply_entry(self, request: Request, at: Node, name: bytes, found: os.stat_result) -> int:
        return libfuse.reply_entry(request, self._entry(at, name, found)[1])

    def _make(self, request: Request, at: int, name: bytes, make: Callable[[bytes], None]) -> int:
        folder = self._nodes[at]
        make(path := folder.below(name))
        self._give_to_caller(request, path, found := os.lstat(path))
        return self._reply_entry(request, folder, name, found)

    def _give_to_caller(self, request: Request, path: bytes, found: os.stat_result) -> None:
        self._nodes.give(path, found, *libfuse.caller_ids(request)[:2])

    def _chown(self, request: Request, node: Node, new: Stat, what: int) -> None:
        found = _or_stale(node.status)
        old_uid, old_gid = self._nodes.owner(node, found)
        uid, gid = new.st_uid if what & _UID else old_uid, new.st_gid if what & _GID else old_gid
        if (uid, gid) == (old_uid, old_gid):
            return
        caller = libfuse.caller_ids(request)[0]
        if not self._nodes.is_users(found) or (caller and not caller == uid == old_uid):
            raise failure(errno.EPERM)
        self._nodes.give(node.target(), found, uid, gid)
        self._print_once(GAVE_AWAY)

    def _print_once(self, line: bytes) -> None:
        if line not in self._printed:
            self._printed.add(line)
            os.write(1, line)


def _or_stale(call: Callable[..., T], *arguments: Any) -> T:
    """For a name that has gone, ESTALE has the kernel look it up again, and perhaps create it."""
    try:
        return call(*arguments)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            raise failure(errno.ESTALE) from None
        raise


def _open(path: bytes, flags: int, also: int = 0, mode: int = 0) -> int:
    """It does not wait, should a named pipe have taken the file's place."""
    fd = os.open(path, flags & _PASSED_FLAGS | also | os.O_NONBLOCK | os.O_NOCTTY, mode & 0o7777)
    if flags & os.O_APPEND:  # The broker had to see it. From now on each write says so itself.
        fcntl.fcntl(fd, fcntl.F_SETFL, 0)
    return fd


def _stamp(found: os.stat_result) -> object:
    return identity(found), found.st_size, found.st_mtime_ns, found.st_ctime_ns


def _lifetime(found: os.stat_result) -> float:
    """The kernel does not know that a write to one hard link changes the others."""
    return 0 if found.st_nlink > 1 and not stat.S_ISDIR(found.st_mode) else CACHE_SECONDS


def _time(value: Any, is_set: int, is_now: int) -> bytes:
    nanoseconds = _UTIME_NOW if is_now else value.tv_nsec if is_set else _UTIME_OMIT
    return struct.pack("qq", value.tv_sec, nanoseconds)


def _listing(fd: int) -> list[tuple[bytes, int, int]]:
    """Each name in a folder, with its number and, unless it is a rare one, its type."""
    folder = os.fstat(fd)
    listing = [(dots, inode_number(*identity(folder)), stat.S_IFDIR) for dots in (b".", b"..")]
    with os.scandir(fd) as entries:
        for each in entries:
            if each.is_symlink():
                kind = stat.S_IFLNK
            else:
                kind = stat.S_IFDIR if each.is_dir() else stat.S_IFREG if each.is_file() else 0
            number = inode_number(folder.st_dev, each.inode())
            listing.append((os.fsencode(each.name), number, kind))
    return listing
