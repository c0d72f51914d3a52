"""The thread that made a trapped call: its memory, descriptors, umask and terminal.

Its number cannot come to mean a process outside the sandbox: the broker may inspect none of those.
"""

from __future__ import annotations

import ctypes
import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from sandbox_core.confine.linux import syscalls
from sandbox_core.confine.linux.broker.tracer import TracerClient
from sandbox_core.confine.linux.syscalls import (
    AT_FDCWD,
    CAP_SYS_ADMIN,
    CAP_SYS_CHROOT,
    CAP_SYS_PTRACE,
)

PATH_MAX = 4096
AF_UNIX = (1).to_bytes(2, sys.byteorder)
_MAX_ADDRESS = 128
_USUAL_PATH = 256
_KEPT_OPEN = 64
_USUAL = (CAP_SYS_PTRACE,)  # which opens no file that a command could not, outside /proc
_KEPT = (*_USUAL, CAP_SYS_CHROOT, CAP_SYS_ADMIN)
_FOLDER = os.O_PATH | os.O_DIRECTORY


class WouldBlock(Exception):
    """The call cannot be made yet, and is tried again.

    It is `interruptible` if the kernel too would wait, and let a signal end the wait: a FIFO has
    no reader, a lease is being broken or a server is busy.
    """

    def __init__(self, interruptible: bool = True) -> None:
        self.interruptible = interruptible


def failure(number: int) -> OSError:
    return OSError(number, os.strerror(number))


@contextmanager
def unprivileged() -> Iterator[None]:
    """For /proc, where the right to inspect callers would open more than a command can."""
    syscalls.set_capabilities((), _KEPT)
    try:
        yield
    finally:
        syscalls.set_capabilities(_USUAL, _KEPT)


def enter(view: int) -> None:
    """The kernel refuses to move or remove a mountpoint only within its namespace."""
    syscalls.set_capabilities(_KEPT, _KEPT)
    try:
        syscalls.setns(view)
    finally:
        syscalls.set_capabilities(_USUAL, _KEPT)


class Caller:
    """One object serves every call in turn. `proc` is the host's /proc."""

    def __init__(self, proc: int) -> None:
        syscalls.set_capabilities(_USUAL, _KEPT)
        self.thread = 0
        self.links = 0  # followed so far, in this call
        self.own_fds = os.open("self/fd", _FOLDER, dir_fd=proc)
        self._proc = proc
        self._opened: list[int] = []
        self._status_files: dict[int, int] = {}
        self._umask = b""
        self._buffer = ctypes.create_string_buffer(PATH_MAX)
        self._bytes = memoryview(self._buffer).cast("B")
        self._local = (ctypes.c_size_t * 2)(ctypes.addressof(self._buffer), PATH_MAX)
        self._remote = (ctypes.c_size_t * 2)()
        self._read = syscalls.function("process_vm_readv")
        self._one, self._no_flags = ctypes.c_ulong(1), ctypes.c_ulong(0)

    def keep(self, fd: int) -> int:
        """Have `fd` closed when the call is over."""
        self._opened.append(fd)
        return fd

    def finish(self) -> None:
        self.links = 0
        while self._opened:
            os.close(self._opened.pop())

    def memory(self, address: int, size: int) -> bytes:
        """Fewer bytes if the mapping ends sooner."""
        remote, one = self._remote, self._one
        remote[0], remote[1] = address, size
        count = self._read(self.thread, self._local, one, remote, one, self._no_flags)
        if count < 0:
            raise failure(ctypes.get_errno())
        return self._bytes[:count].tobytes()

    def text(self, address: int) -> str:
        """The one copy of a path that is both judged and used."""
        data, ended, _ = self.memory(address, _USUAL_PATH).partition(b"\0")
        if not ended:
            data, ended, _ = self.memory(address, PATH_MAX).partition(b"\0")
        if not ended:
            raise failure(errno.ENAMETOOLONG if len(data) == PATH_MAX else errno.EFAULT)
        return data.decode("utf-8", "surrogateescape")

    def socket_address(self, address: int, length: int) -> tuple[bytes, str]:
        """The one copy of it, and the path in it if it has one."""
        if not 0 <= length <= _MAX_ADDRESS:
            raise failure(errno.EINVAL)
        name = self.memory(address, length) if length else b""
        if len(name) < length:
            raise failure(errno.EFAULT)
        return name, os.fsdecode(name[2:].partition(b"\0")[0]) if name[:2] == AF_UNIX else ""

    def folder(self, fd: int) -> int:
        """Where a relative path starts."""
        name = f"{self.thread}/cwd" if fd == AT_FDCWD else f"{self.thread}/fd/{fd}"
        try:
            return self.keep(os.open(name, _FOLDER, dir_fd=self._proc))
        except (PermissionError, FileNotFoundError):  # it is not dumpable, or has no such number
            return self.descriptor(fd)

    def descriptor(self, fd: int) -> int:
        process = self.keep(syscalls.pidfd_open(int(self._field(b"Tgid"))))
        return self.keep(syscalls.pidfd_getfd(process, fd))

    def adopt_umask(self) -> None:
        """Read each time: trapping umask(2) would let a call that cannot fail be interrupted."""
        umask = self._status(128).partition(b"\nUmask:\t")[2][:4]
        if not umask:  # it has been killed, and waits to be reaped
            raise failure(errno.ESRCH)
        if umask != self._umask:
            os.umask(int(umask, 8))
            self._umask = umask

    def in_proc(self, folder: int, thread: bool) -> str:
        """What `self` or `thread-self` means to the caller, in the /proc at `folder`."""
        level = 0 if os.path.sameopenfile(folder, self._proc) else -1
        process, task = (int(self._field(name).split()[level]) for name in (b"NStgid", b"NSpid"))
        return f"{process}/task/{task}" if thread else str(process)

    def is_the_broker(self, folder: int, number: str) -> bool:
        """Only the host's /proc, which enableWeakerNestedSandbox shows, lists the broker."""
        return number == str(os.getpid()) and os.fstat(folder).st_dev == os.fstat(self._proc).st_dev

    def program(self) -> str:
        return self._field(b"Name").decode(errors="replace")

    def arguments(self) -> bytes:
        file = self.keep(os.open(f"{self.thread}/cmdline", os.O_RDONLY, dir_fd=self._proc))
        return os.read(file, 2 * PATH_MAX)

    def terminal(self) -> int:
        """A handle on what /dev/tty means to the caller."""
        stat = self.keep(os.open(f"{self.thread}/stat", os.O_RDONLY, dir_fd=self._proc))
        device = int(os.read(stat, 1024).rpartition(b")")[2].split()[4])
        if not device:
            raise failure(errno.ENXIO)
        for stream in range(3):  # first, since the terminal may be one of the host's
            try:
                if os.fstat(fd := self.descriptor(stream)).st_rdev == device:
                    return fd
            except OSError:  # that stream is closed
                continue
        return self.keep(syscalls.open_path(f"/dev/pts/{os.minor(device)}"))

    def interruption(self, tracer: TracerClient | None) -> int:
        """The error with which a signal that is waiting would end a blocked call, or 0."""
        own, shared, blocked = (int(self._field(n), 16) for n in (b"SigPnd", b"ShdPnd", b"SigBlk"))
        # The tracer may have blocked the signals itself, so only it knows the thread's own mask.
        if own | shared and tracer and (is_due := tracer.interrupt(self.thread)) is not None:
            return syscalls.ERESTARTSYS if is_due else 0
        if not (own | shared) & ~blocked:
            return 0
        # The kernel turns ERESTARTSYS into a restart or EINTR only in the thread that it signals.
        surely_this_thread = own & ~blocked or self._field(b"Threads") == b"1"
        return syscalls.ERESTARTSYS if surely_this_thread else errno.EINTR

    def _field(self, name: bytes) -> bytes:
        status = b"\n" + self._status(1 << 16)
        return status.partition(b"\n%s:\t" % name)[2].partition(b"\n")[0]

    def _status(self, size: int) -> bytes:
        files = self._status_files
        try:
            return os.pread(files[self.thread], size, 0)
        except (KeyError, ProcessLookupError):  # a new thread, perhaps with an old one's number
            if self.thread in files or len(files) >= _KEPT_OPEN:
                while files:
                    os.close(files.popitem()[1])
            files[self.thread] = os.open(f"{self.thread}/status", os.O_RDONLY, dir_fd=self._proc)
            return os.pread(files[self.thread], size, 0)


def signed(argument: int) -> int:
    """An `int` argument, of which the kernel reads only the lower half."""
    return ((argument & 0xFFFFFFFF) ^ 0x80000000) - 0x80000000
