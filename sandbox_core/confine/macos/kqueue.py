"""The Watcher for macOS.

Seatbelt matches patterns itself, but only a look at the disk finds the folders that must not move
with a hidden file, and the hooks of a nested repository. kqueue has an event queued when the call
that caused it returns, which FSEvents has not. Its price is one open file for each folder.
"""

from __future__ import annotations

import ctypes
import fcntl
import os
import resource
import select
import sys
from dataclasses import dataclass, field
from functools import cache

from sandbox_core.fs.watcher import WatchListener
from sandbox_core.log import logged

assert sys.platform == "darwin"

_FIRST_DESCRIPTOR = 1024  # select() takes only those below
_SPARE_DESCRIPTORS = 4096  # for the proxy's connections
_GONE = select.KQ_NOTE_DELETE | select.KQ_NOTE_RENAME | select.KQ_NOTE_REVOKE


@dataclass
class _Watch:
    fd: int
    identity: tuple[int, int]
    listeners: set[tuple[str, WatchListener]] = field(default_factory=set)


class Kqueue:
    def __init__(self) -> None:
        self._last_descriptor = _raise_descriptor_limit() - _SPARE_DESCRIPTORS
        # However many sessions there are, they leave half of the system's open files to others.
        self._most_files = min(map(_sysctl, ("kern.maxfiles", "kern.maxvnodes"))) // 2
        # Only the startup disk is watched. Another may be remote and raise no events, or be
        # ejected.
        self._devices = {os.stat(folder).st_dev for folder in ("/", "/var")}
        self._queue = select.kqueue()
        self._by_name: dict[tuple[str, WatchListener], _Watch] = {}
        self._by_identity: dict[tuple[int, int], _Watch] = {}
        self._by_fd: dict[int, _Watch] = {}

    @classmethod
    def open(cls) -> Kqueue | None:
        with logged(OSError, ValueError):
            return cls()
        return None

    def watch(self, folder: str, listener: WatchListener) -> bool:
        try:
            status = os.lstat(folder)
            identity = status.st_dev, status.st_ino
            watch = self._by_identity.get(identity) or self._begin(folder, identity)
        except OSError:
            return False
        if watch and self._by_name.get((folder, listener)) is not watch:
            self.unwatch(folder, listener)
            self._by_name[folder, listener] = watch
            watch.listeners.add((folder, listener))
        return watch is not None

    def unwatch(self, folder: str, listener: WatchListener) -> None:
        if watch := self._by_name.pop((folder, listener), None):
            watch.listeners.remove((folder, listener))
            if not watch.listeners:
                del self._by_identity[watch.identity], self._by_fd[watch.fd]
                os.close(watch.fd)  # Closing it also removes it from the queue.

    def drain(self) -> None:
        """Tell the listeners what has changed. A folder's events merge, so none is ever lost."""
        for event in self._queue.control(None, len(self._by_fd), 0):
            for folder, listener in self._by_fd[event.ident].listeners:
                listener.notice(folder, "", not event.fflags & _GONE)

    poll = drain

    def descriptors(self) -> list[int]:
        """Return none: a running job keeps its profile, so hearing at once would gain nothing."""
        return []

    def close(self) -> None:
        self._queue.close()
        while self._by_fd:
            os.close(self._by_fd.popitem()[0])
        self._by_name.clear()
        self._by_identity.clear()

    def _begin(self, folder: str, identity: tuple[int, int]) -> _Watch | None:
        if identity[0] not in self._devices or _sysctl("kern.num_files") >= self._most_files:
            return None
        opened = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            fd = fcntl.fcntl(opened, fcntl.F_DUPFD_CLOEXEC, _FIRST_DESCRIPTOR)
        finally:
            os.close(opened)
        try:
            status = os.fstat(fd)
            if fd <= self._last_descriptor and (status.st_dev, status.st_ino) == identity:
                how, what = select.KQ_EV_ADD | select.KQ_EV_CLEAR, select.KQ_NOTE_WRITE | _GONE
                self._queue.control([select.kevent(fd, select.KQ_FILTER_VNODE, how, what)], 0)
                self._by_fd[fd] = self._by_identity[identity] = _Watch(fd, identity)
        finally:
            if fd not in self._by_fd:
                os.close(fd)
        return self._by_fd.get(fd)


def _sysctl(name: str) -> int:
    """Read one of the kernel's numbers, which psutil does not offer. Raises OSError."""
    value = ctypes.create_string_buffer(8)
    size, nothing = ctypes.c_size_t(len(value)), ctypes.c_size_t(0)
    if _libc().sysctlbyname(name.encode(), value, ctypes.byref(size), None, nothing):
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return int.from_bytes(value.raw[: size.value], sys.byteorder)


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def _raise_descriptor_limit() -> int:
    """Raise the limit on open files as far as it goes, and return it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = _sysctl("kern.maxfilesperproc")
    most = most if hard == resource.RLIM_INFINITY else min(most, hard)
    if soft != resource.RLIM_INFINITY and soft < most:
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))
    return most
