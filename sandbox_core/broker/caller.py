"""The thread that made a trapped call: its memory, its descriptors and its wait for the answer.

Its number cannot come to mean a process outside the sandbox: the broker may inspect none of those.
"""

from __future__ import annotations

import ctypes
import errno
import os
import resource
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sandbox_core.broker.listener import ID, THREAD, Listener, Notification
from sandbox_core.host.linux import syscalls
from sandbox_core.host.linux.syscalls import (
    AT_FDCWD,
    CAP_SYS_ADMIN,
    CAP_SYS_CHROOT,
    CAP_SYS_PTRACE,
    failure,
)

PATH_MAX = 4096
AF_UNIX = (1).to_bytes(2, sys.byteorder)
_MAX_ADDRESS = 128
_USUAL_PATH = 256
_KEPT_OPEN = 64
_USUAL = (CAP_SYS_PTRACE,)  # Outside /proc, it opens no file that a command could not.
_KEPT = (*_USUAL, CAP_SYS_CHROOT, CAP_SYS_ADMIN)
_FOLDER = os.O_PATH | os.O_DIRECTORY


class WouldBlock(Exception):
    """The call cannot be made yet, and is tried again.

    It is `interruptible` if the kernel too would wait, and let a signal end the wait: a FIFO has
    no partner, a lease is being broken or a server is busy.
    """

    def __init__(self, interruptible: bool = True) -> None:
        self.interruptible = interruptible

    def abandon(self) -> None:
        """Let go of what the wait holds, since the call has ended."""


class Opened:
    """A file that the broker has opened for a caller, with the `flags` that were asked for.

    Handing it over can still fail, if another thread has taken the caller's last free descriptor,
    and a call that fails must change nothing. So a file that `is_to_be_emptied` is emptied only
    afterwards, and one that was `created`, given as its folder and name, is removed again.

    `at_once` saves two context switches, but the caller then runs while the file is still open
    here, which would make a program that it has just written fail with ETXTBSY.
    """

    __slots__ = ("at_once", "created", "fd", "flags", "is_to_be_emptied")

    def __init__(
        self, fd: int, flags: int, at_once: bool = False, created: tuple[int, str] | None = None
    ) -> None:
        self.fd, self.flags, self.at_once, self.created = fd, flags, at_once, created
        self.is_to_be_emptied = False

    def take_back(self) -> None:
        if self.created:
            folder, name = self.created
            with suppress(OSError):  # A program outside has moved it already.
                if os.path.samestat(os.lstat(name, dir_fd=folder), os.fstat(self.fd)):
                    os.unlink(name, dir_fd=folder)


@contextmanager
def unprivileged() -> Iterator[None]:
    """For /proc, where the right to inspect callers would open more than a command can."""
    syscalls.set_capabilities((), _KEPT)
    try:
        yield
    finally:
        syscalls.set_capabilities(_USUAL, _KEPT)


def enter(view: int) -> None:
    """Join a caller's view: the kernel protects a mountpoint only within its own namespace."""
    syscalls.set_capabilities(_KEPT, _KEPT)
    try:
        syscalls.setns(view, syscalls.CLONE_NEWNS)
    finally:
        syscalls.set_capabilities(_USUAL, _KEPT)


class Caller:
    """One object stands for each caller in turn, from `begin` to `deliver`.

    `proc` is the host's /proc. The caller's memory is read into `buffer`, which the supervisor can
    see, so that it can say which path a broker that hangs was given.
    """

    def __init__(self, proc: int, buffer: memoryview) -> None:
        syscalls.set_capabilities(_USUAL, _KEPT)
        self.thread = 0
        self.links = 0  # The links that this call has followed so far.
        self.own_fds = os.open("self/fd", _FOLDER, dir_fd=proc)
        self._proc, self._buffer = proc, buffer
        self._listener: Listener
        self._call: Notification
        self._opened: list[int] = []
        self._status_files: dict[int, int] = {}
        self._umask = b""
        address = ctypes.addressof(ctypes.c_char.from_buffer(buffer))
        self._local = (ctypes.c_size_t * 2)(address, PATH_MAX)
        self._remote = (ctypes.c_size_t * 2)()
        self._read = syscalls.function("process_vm_readv")
        self._one, self._no_flags = ctypes.c_ulong(1), ctypes.c_ulong(0)

    def begin(self, listener: Listener, call: Notification) -> bool:
        """Returns whether the call is still to be made."""
        self._listener, self._call, self.thread = listener, call, call[THREAD]
        return True

    def deliver(self, opened: Opened | None, error: int, value: int = 0) -> None:
        """End the call with its result."""
        listener, call = self._listener, self._call[ID]
        if opened:
            try:
                value = listener.add(call, opened.fd, opened.flags, opened.at_once)
                if opened.is_to_be_emptied:
                    os.ftruncate(opened.fd, 0)
            except (FileNotFoundError, ProcessLookupError):
                self._missed(opened, 0, 0)
                return
            except OSError as refusal:
                error = refusal.errno or errno.EIO
                opened.take_back()
            os.close(opened.fd)
            if opened.at_once and not error:
                return
        self.finish()  # The caller's files must not be open here once it runs again.
        if not listener.answer(call, value, error):
            self._missed(None, error, value)

    def forget(self, listener: Listener) -> None:
        """The command and all that it started have ended."""

    def keep(self, fd: int) -> int:
        """Have `fd` closed when the call is over."""
        self._opened.append(fd)
        return fd

    def finish(self) -> None:
        self.links = 0
        while self._opened:
            os.close(self._opened.pop())

    def memory(self, address: int, size: int) -> bytes:
        """At most PATH_MAX bytes of the caller's, and fewer if its mapping ends sooner."""
        remote, one = self._remote, self._one
        remote[0], remote[1] = address, size
        count = self._read(self.thread, self._local, one, remote, one, self._no_flags)
        if count < 0:
            raise failure(ctypes.get_errno())
        return self._buffer[:count].tobytes()

    def exactly(self, address: int, size: int) -> bytes:
        starts = range(0, size, PATH_MAX)
        data = b"".join(self.memory(address + at, min(size - at, PATH_MAX)) for at in starts)
        if len(data) < size:
            raise failure(errno.EFAULT)
        return data

    def text(self, address: int) -> str:
        """A path, read once: another thread could change it between a check and its use."""
        data, ended, _ = self.memory(address, _USUAL_PATH).partition(b"\0")
        if not ended:
            data, ended, _ = self.memory(address, PATH_MAX).partition(b"\0")
        if not ended:
            raise failure(errno.ENAMETOOLONG if len(data) == PATH_MAX else errno.EFAULT)
        return data.decode("utf-8", "surrogateescape")

    def socket_address(self, address: int, length: int) -> tuple[bytes, str]:
        """A socket's address, read once, and the path in it if it has one."""
        if not 0 <= length <= _MAX_ADDRESS:
            raise failure(errno.EINVAL)
        name = self.exactly(address, length)
        return name, os.fsdecode(name[2:].partition(b"\0")[0]) if name[:2] == AF_UNIX else ""

    def folder(self, fd: int) -> int:
        """A handle on the folder from which a path that is relative to `fd` starts."""
        name = f"{self.thread}/cwd" if fd == AT_FDCWD else f"{self.thread}/fd/{fd}"
        try:
            return self.keep(os.open(name, _FOLDER, dir_fd=self._proc))
        except (PermissionError, FileNotFoundError):  # It is not dumpable, or has no such number.
            return self.descriptor(fd)

    def descriptor(self, fd: int) -> int:
        """The broker's own copy of one of the caller's descriptors."""
        return self.keep(syscalls.pidfd_getfd(self._process(), fd))

    def check_free_descriptor(self) -> None:
        """Raises EMFILE if the caller has none, as the kernel does before it looks at a path."""
        limit = resource.prlimit(self.thread, resource.RLIMIT_NOFILE)[0]
        for number in range(limit - 1, -1, -1):  # The highest is taken last, so one look will do.
            name = f"{self.thread}/fd/{number}"
            if not os.access(name, os.F_OK, dir_fd=self._proc, follow_symlinks=False):
                return
        raise failure(errno.EMFILE)

    def adopt_umask(self) -> int:
        """Take on the caller's umask, and return it. umask(2) is not trapped, so it is read."""
        umask = self._status(128).partition(b"\nUmask:\t")[2][:4]
        if not umask:  # It has been killed, and waits to be reaped.
            raise failure(errno.ESRCH)
        if umask != self._umask:
            os.umask(int(umask, 8))
            self._umask = umask
        return int(umask, 8)

    @contextmanager
    def naming(self, fd: int) -> Iterator[str]:
        """A path to the very file that `fd` pins, for a call that takes no folder's descriptor."""
        os.fchdir(self.own_fds)
        try:
            yield str(fd)
        finally:
            os.chdir("/")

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

    def executable(self) -> str:
        try:
            return os.readlink(f"{self.thread}/exe", dir_fd=self._proc)
        except PermissionError:  # It is not dumpable.
            return self.program()

    def arguments(self) -> bytes:
        file = self.keep(os.open(f"{self.thread}/cmdline", os.O_RDONLY, dir_fd=self._proc))
        return os.read(file, 2 * PATH_MAX)

    def terminal(self) -> int:
        """A handle on what /dev/tty means to the caller."""
        stat = self.keep(os.open(f"{self.thread}/stat", os.O_RDONLY, dir_fd=self._proc))
        device = int(os.read(stat, 1024).rpartition(b")")[2].split()[4])
        if not device:
            raise failure(errno.ENXIO)
        for stream in range(3):  # These come first, since the terminal may be one of the host's.
            with suppress(OSError):  # That stream is closed.
                if os.fstat(fd := self.descriptor(stream)).st_rdev == device:
                    return fd
        return self.keep(syscalls.open_path(f"/dev/pts/{os.minor(device)}"))

    def send_signal(self, number: int) -> None:
        syscalls.syscall("pidfd_send_signal", self._process(), number, 0, 0)

    def interruption(self, listener: Listener, call: Notification) -> int:
        """The error with which a pending signal would end a call that waits, or 0."""
        self.thread, tracer = call[THREAD], listener.tracer
        own, shared, blocked = (int(self._field(n), 16) for n in (b"SigPnd", b"ShdPnd", b"SigBlk"))
        # The tracer may have blocked the signals itself, so only it knows the thread's own mask.
        if own | shared and tracer and (is_due := tracer.interrupt(self.thread)) is not None:
            return syscalls.ERESTARTSYS if is_due else 0
        if not (own | shared) & ~blocked:
            return 0
        # The kernel turns ERESTARTSYS into a restart or EINTR only in the thread that it signals.
        surely_this_thread = own & ~blocked or self._field(b"Threads") == b"1"
        return syscalls.ERESTARTSYS if surely_this_thread else errno.EINTR

    def _missed(self, opened: Opened | None, error: int, value: int) -> None:
        """The caller no longer waits for this result. From Linux 5.19, it has been killed."""
        if opened:
            os.close(opened.fd)

    def _process(self) -> int:
        return self.keep(syscalls.pidfd_open(int(self._field(b"Tgid"))))

    def _field(self, name: bytes) -> bytes:
        status = b"\n" + self._status(1 << 16)
        return status.partition(b"\n%s:\t" % name)[2].partition(b"\n")[0]

    def _status(self, size: int) -> bytes:
        files = self._status_files
        try:
            return os.pread(files[self.thread], size, 0)
        except (KeyError, ProcessLookupError):  # It is new, perhaps with an old thread's number.
            if self.thread in files or len(files) >= _KEPT_OPEN:
                while files:
                    os.close(files.popitem()[1])
            files[self.thread] = os.open(f"{self.thread}/status", os.O_RDONLY, dir_fd=self._proc)
            return os.pread(files[self.thread], size, 0)


def signed(argument: int) -> int:
    """An `int` argument, of which the kernel reads only the lower half."""
    return ((argument & 0xFFFFFFFF) ^ 0x80000000) - 0x80000000
