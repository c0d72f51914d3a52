"""Containers' locks, taken on the real files, so that commands and the user's programs see them."""

from __future__ import annotations

import errno
import fcntl
import os
import threading
import time
from collections.abc import Callable

from sandbox_core.containers.files import libfuse
from sandbox_core.containers.files.libfuse import FileInfo, Flock, Request
from sandbox_core.containers.files.nodes import Node
from sandbox_core.host.linux.syscalls import failure

_GET_LOCK, _SET_LOCK = 36, 37  # F_OFD_GETLK and F_OFD_SETLK
_RETRY_SECONDS = 0.01
# Whoever has a SQLite database open in WAL mode locks this byte of its -shm file, and no later one.
# See "WAL Locks" in SQLite's walformat.html, and UNIX_SHM_DMS in its os_unix.c.
_WAL_IN_USE = 128
Attempt = Callable[[int], object]  # It sets a lock on a descriptor, or raises BlockingIOError.


class RecordLocks:
    """fcntl(2) locks. Each owner gets a descriptor of its own, which holds them for it."""

    def __init__(self) -> None:
        # By node and owner: that descriptor, and the handle that it was opened from.
        self._holders: dict[int, dict[int, tuple[int, int]]] = {}

    def test(self, node: int, info: FileInfo, wanted: Flock) -> Flock:
        holder = self._holders.get(node, {}).get(info.lock_owner)
        wanted.l_pid = 0
        fd = holder[0] if holder else info.fh
        found = Flock.from_buffer_copy(fcntl.fcntl(fd, _GET_LOCK, bytes(wanted)))
        found.l_pid = 0  # The holder's number would mean nothing in a container.
        return found

    def attempt(self, node: int, info: FileInfo, wanted: Flock) -> tuple[int, Attempt]:
        """The owner's descriptor, and the call that sets `wanted` on it."""
        holders = self._holders.setdefault(node, {})
        if info.lock_owner not in holders:
            access = fcntl.fcntl(info.fh, fcntl.F_GETFL) & os.O_ACCMODE
            holders[info.lock_owner] = os.open(f"/proc/self/fd/{info.fh}", access), info.fh
        wanted.l_pid = 0
        packed = bytes(wanted)
        return holders[info.lock_owner][0], lambda fd: fcntl.fcntl(fd, _SET_LOCK, packed)

    def drop(self, node: int, *, owner: int | None = None, handle: int | None = None) -> None:
        """A process loses its locks at any close, and an open file its own at the last one."""
        if (holders := self._holders.get(node)) is not None:
            for each, (fd, opened_from) in list(holders.items()):
                if each == owner or opened_from == handle:
                    os.close(fd)
                    del holders[each]
            if not holders:
                del self._holders[node]


class WalLocks:
    """Keeps a SQLite database in WAL mode to one side at a time: the containers, or all else.

    Its users share an index by mapping the -shm file. Containers map other pages than the rest of
    the machine does, so the two sides would overwrite each other's commits, and see no error.

    So the server locks the byte that marks a user for itself alone, which SQLite outside takes for
    "busy". Containers lock the next byte in its place, and so still see each other.
    """

    def __init__(self) -> None:
        self._held: dict[int, int] = {}  # by node, the descriptor that holds the server's lock

    @staticmethod
    def divert(name: bytes, wanted: Flock) -> bool:
        """If `wanted` is the lock that marks a user, move it to the next byte, and say so."""
        is_mark = name.endswith(b"-shm") and (wanted.l_start, wanted.l_len) == (_WAL_IN_USE, 1)
        if is_mark:
            wanted.l_start += 1
        return is_mark

    def claim(self, index: Node, handle: int) -> list[int]:
        """Take a database for the containers. Raises BlockingIOError if the other side has it.

        Returns the nodes of the database and its log, which that side may just have written.
        """
        alone = Flock(l_type=fcntl.F_WRLCK, l_start=_WAL_IN_USE, l_len=1)
        fcntl.fcntl(handle, _SET_LOCK, bytes(alone))
        self._held[index.number] = os.dup(handle)
        database, beside = index.name.removesuffix(b"-shm"), (index.parent or index).children
        return [beside[name].number for name in (database, database + b"-wal") if name in beside]

    def holds(self, node: int) -> bool:
        return node in self._held

    def drop(self, node: int) -> None:
        if node in self._held:
            os.close(self._held.pop(node))


def acquire(
    request: Request, fd: int, attempt: Attempt, waits: bool, then: Callable[[], None] | None
) -> int | None:
    """A wait has a thread, so that the holder is still served. It polls, so a signal can end it.

    `then` runs on such a thread too, once the lock is held and before the caller is told so.
    """

    def wait(request: Request, own: int) -> None:
        try:
            while not libfuse.is_interrupted(request):
                try:
                    attempt(own)
                    return then() if then else None
                except BlockingIOError:
                    time.sleep(_RETRY_SECONDS)
            raise failure(errno.EINTR)
        finally:
            os.close(own)

    try:
        attempt(fd)
    except BlockingIOError:
        if not waits:
            raise
        return in_background(wait, request, os.dup(fd))
    return in_background(lambda *_: then(), request, fd) if then else None


def in_background(method: Callable[[Request, int], None], request: Request, fd: int) -> int:
    threading.Thread(target=libfuse.answer, args=(method, request, fd), daemon=True).start()
    return 0
