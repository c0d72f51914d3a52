"""The `Watcher` for Linux, which tells when names in a folder come or go, by inotify(7)."""

from __future__ import annotations

import ctypes
import fcntl
import os
import struct
import termios

from sandbox_core.fs.watcher import WatchListener
from sandbox_core.host.linux.syscalls import call
from sandbox_core.log import logged

_MOVED_OR_MADE_OR_DELETED = 0x40 | 0x80 | 0x100 | 0x200
_WRITTEN_OR_CLOSED_OR_MODE = 0x2 | 0x8 | 0x4  # Only the close tells of a write through mmap.
_OVERFLOW, _ONLY_FOLDER, _DONT_FOLLOW, _IS_FOLDER = 0x4000, 1 << 24, 1 << 25, 1 << 30
SHARE = 4  # A session takes at most a quarter of the user's watches, since editors need them too.
_LIMITS = ("/proc/sys/fs/inotify/max_user_watches", "/proc/sys/user/max_inotify_watches")
_OLD_DEFAULT = 8192
_EVENT = struct.Struct("iIII")
# NFS, 9p (Windows drives in WSL2), FUSE and SMB: changes made at the far end raise no event.
_REMOTE = {0x6969, 0x01021997, 0x65735546, 0xFF534D42, 0xFE534D42}


class Inotify:
    def __init__(self, fd: int, content: bool) -> None:
        self._fd = fd
        self._events = _MOVED_OR_MADE_OR_DELETED | _WRITTEN_OR_CLOSED_OR_MODE * content
        self._most = _users_limit() // SHARE
        self._watches: dict[tuple[str, WatchListener], int] = {}
        self._listeners: dict[int, list[tuple[str, WatchListener]]] = {}
        self._statfs = ctypes.create_string_buffer(256)

    @classmethod
    def open(cls, content: bool = False) -> Inotify | None:
        """With `content`, it also tells when a file is written or its status changes."""
        try:
            return cls(call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC), content)
        except OSError:
            return None

    def watch(self, folder: str, listener: WatchListener) -> bool:
        mask = self._events | _ONLY_FOLDER | _DONT_FOLLOW
        if len(self._listeners) >= self._most and (folder, listener) not in self._watches:
            return False
        try:
            watch = call("inotify_add_watch", self._fd, os.fsencode(folder), mask)
            call("statfs", os.fsencode(folder), self._statfs)
        except OSError:
            return False
        if self._watches.get((folder, listener)) != watch:
            self.unwatch(folder, listener)
            self._watches[folder, listener] = watch
            self._listeners.setdefault(watch, []).append((folder, listener))
        return struct.unpack_from("I", self._statfs)[0] not in _REMOTE

    def unwatch(self, folder: str, listener: WatchListener) -> None:
        if (watch := self._watches.pop((folder, listener), None)) is not None:
            self._listeners[watch].remove((folder, listener))
            if not self._listeners[watch]:
                del self._listeners[watch]
                with logged(OSError):  # The kernel removes a deleted folder's watch itself.
                    call("inotify_rm_watch", self._fd, watch)

    def drain(self) -> None:
        # Only what is queued now: a busy job must not keep this loop going.
        (queued,) = struct.unpack("i", fcntl.ioctl(self._fd, termios.FIONREAD, bytes(4)))
        events, at = os.read(self._fd, queued) if queued else b"", 0
        while at < len(events):
            watch, mask, _, length = _EVENT.unpack_from(events, at)
            at += _EVENT.size + length
            name = os.fsdecode(events[at - length : at].rstrip(b"\0"))
            told = self._watches if mask & _OVERFLOW else self._listeners.get(watch, ())
            for folder, listener in told:
                listener.notice(folder, name, bool(mask & _IS_FOLDER))

    poll = drain

    def descriptors(self) -> list[int]:
        return [self._fd]

    def close(self) -> None:
        """The last close waits 20 ms for the kernel, so a shell makes it, just after this one."""
        theirs, ours = os.pipe()
        actions = [(os.POSIX_SPAWN_DUP2, theirs, 0)]
        actions += ((os.POSIX_SPAWN_DUP2, self._fd, output) for output in (1, 2))
        with logged(OSError):
            os.posix_spawn("/bin/sh", ["sh", "-c", "read _"], {}, file_actions=actions)
        for fd in (self._fd, theirs, ours):
            os.close(fd)


def _users_limit() -> int:
    """The most watches that the user may have. A container's user namespace may allow fewer."""
    limits = []
    for file in _LIMITS:
        with logged(OSError), open(file, "rb") as limit:
            limits.append(int(limit.read()))
    return min(limits, default=_OLD_DEFAULT)
