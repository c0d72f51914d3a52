"""The calls that open a file: open, openat, creat, openat2 and truncate."""

from __future__ import annotations

import errno
import os
import select
import stat
import struct
from contextlib import nullcontext, suppress

from sandbox_core.broker import operations as op
from sandbox_core.broker import resolving, seccomp
from sandbox_core.broker.caller import (
    PATH_MAX,
    Caller,
    Opened,
    WouldBlock,
    unprivileged,
)
from sandbox_core.broker.drafts import Drafts
from sandbox_core.broker.endpoints import Endpoints
from sandbox_core.broker.hard_links import HardLinks
from sandbox_core.broker.judging import Judging
from sandbox_core.broker.recorder import Recorder
from sandbox_core.broker.resolve_flags import locate_restricted
from sandbox_core.broker.resolving import Entry, followed, locate, locate_target
from sandbox_core.broker.verdicts import DRAFT
from sandbox_core.host.linux import rlimits, syscalls
from sandbox_core.host.linux.syscalls import AT_FDCWD, failure
from sandbox_core.policy.lock_names import GIT_LOCKS

_TTY = os.makedev(5, 0)
_CHANGES = os.O_ACCMODE | os.O_TRUNC
_OPEN_HOW = struct.Struct("QQQ")  # The flags, the mode and the resolve flags.
_SPLICE_F_NONBLOCK = 2


class Opening:
    def __init__(
        self,
        caller: Caller,
        judging: Judging,
        recorder: Recorder,
        endpoints: Endpoints,
        hard_links: HardLinks,
    ) -> None:
        self._caller, self._judging, self._recorder = caller, judging, recorder
        self._endpoints, self._hard_links = endpoints, hard_links
        self.drafts = Drafts(caller.own_fds, self._submit)

    def open(self, start: int, address: int, flags: int, mode: int, resolve: int = 0) -> Opened:
        caller, text = self._caller, self._caller.text(address)
        flags, mode = flags & 0x7FFFFFFF, mode & 0o7777
        caller.check_free_descriptor()
        if flags & seccomp.WRITES and (text != os.devnull or resolve):
            self._judging.lock()
        creates = bool(flags & os.O_CREAT)
        exclusive = creates and bool(flags & os.O_EXCL)
        follows = not (exclusive or flags & os.O_NOFOLLOW)
        if resolve:
            entry = locate_restricted(caller, start, text, resolve, follows, creates)
        else:
            entry = locate(caller, start, text)
        if creates and entry.slash and entry.name not in resolving.DOTS:
            raise failure(errno.EISDIR)
        if creates and not entry.is_itself and text != os.devnull and self._judging.passes(entry):
            try:  # Most often the file is new, and nothing more needs looking at.
                return self.create(entry, flags, mode)
            except WouldBlock:
                pass
        if not resolve and (entry.slash or follows):
            by_descriptor = "/fd/" in text
            entry = locate_target(caller, start, text) if by_descriptor else followed(caller, entry)
        if flags & os.O_TMPFILE == os.O_TMPFILE:  # It has no name until it is linked.
            caller.adopt_umask()
            return Opened(os.open(".", flags, mode, dir_fd=entry.pin(caller)), flags)
        return self._open_entry(entry, flags, mode)

    def openat2(self, start: int, address: int, how_address: int, size: int) -> Opened:
        if not _OPEN_HOW.size <= size <= PATH_MAX:
            raise failure(errno.EINVAL if size < _OPEN_HOW.size else errno.E2BIG)
        how = self._caller.exactly(how_address, size)
        with suppress(FileNotFoundError):  # The kernel checks `how` before it finds no path.
            syscalls.syscall("openat2", AT_FDCWD, b"", how, size)
        flags, mode, resolve = _OPEN_HOW.unpack_from(how)
        if flags >> 31:  # This kernel has flags that pinfold does not know.
            raise failure(errno.EINVAL)
        return self.open(start, address, flags, mode, resolve)

    def truncate(self, address: int, length: int) -> None:
        if length >= 1 << 63:
            raise failure(errno.EINVAL)
        entry = locate_target(self._caller, AT_FDCWD, self._caller.text(address))
        found = os.fstat(entry.pin(self._caller))
        if (kind := stat.S_IFMT(found.st_mode)) != stat.S_IFREG:
            raise failure(errno.EISDIR if kind == stat.S_IFDIR else errno.EINVAL)
        rlimits.check_growth(self._caller.thread, found.st_size, length)
        flags = os.O_WRONLY | (0 if length else os.O_TRUNC)
        os.ftruncate(self._caller.keep(self._open_entry(entry, flags, 0).fd), length)

    def create(self, entry: Entry, flags: int, mode: int) -> Opened:
        """Make a file whose name has been judged."""
        self._caller.adopt_umask()
        self._recorder.creating(entry)
        try:
            fd = os.open(entry.name, flags | os.O_EXCL, mode, dir_fd=entry.fd)
        except FileExistsError:
            if flags & os.O_EXCL:
                raise
            raise WouldBlock(interruptible=False) from None  # It is then a file that exists.
        self._recorder.created(entry)
        if entry.name in GIT_LOCKS:
            self._endpoints.made(entry)
        return Opened(fd, flags, not mode & 0o111, (entry.fd, entry.name))

    def reopen(self, entry: Entry, flags: int) -> Opened:
        """Open a file that exists, and has been judged. It never waits, as others would too."""
        caller = self._caller
        pinned = entry.pin(caller)
        found = os.fstat(pinned)
        kind = stat.S_IFMT(found.st_mode)
        if kind == stat.S_IFLNK or (flags & os.O_DIRECTORY and kind != stat.S_IFDIR):
            raise failure(errno.ENOTDIR if flags & os.O_DIRECTORY else errno.ELOOP)
        if kind == stat.S_IFCHR and found.st_rdev == _TTY:
            pinned = caller.terminal()
        elif kind == stat.S_IFREG and found.st_nlink and flags & _CHANGES:
            access = os.W_OK | (0 if flags & os.O_ACCMODE == os.O_WRONLY else os.R_OK)
            pinned, other_names = self._hard_links.isolate(entry, pinned, found, access)
            if self._recorder.writing(entry, other_names, flags):
                pinned = self._replace_by_empty(entry, pinned, found, access)
                found = os.fstat(pinned)
        name, folder = str(pinned), caller.own_fds
        how = flags & ~(os.O_NOFOLLOW | os.O_EXCL) | os.O_NONBLOCK | os.O_NOCTTY
        has_content = kind == stat.S_IFREG and found.st_size > 0
        empties_later = has_content and bool(flags & os.O_TRUNC and flags & os.O_ACCMODE)
        if empties_later:
            how &= ~os.O_TRUNC
        if kind == stat.S_IFREG and found.st_uid != os.geteuid() and not entry.is_itself:
            name, folder, how = entry.name, entry.fd, how | os.O_NOFOLLOW  # fs.protected_regular
        try:
            with unprivileged() if resolving.is_of_a_process(caller, entry) else nullcontext():
                fd = os.open(name, how, dir_fd=folder)
        except OSError as error:
            waits = errno.ENXIO if kind == stat.S_IFIFO else errno.EWOULDBLOCK
            if error.errno == waits and not flags & os.O_NONBLOCK:
                raise WouldBlock from None
            raise
        os.set_blocking(fd, not flags & os.O_NONBLOCK)
        only_reads = not flags & (os.O_ACCMODE | os.O_NONBLOCK)
        if kind == stat.S_IFIFO and only_reads and not entry.is_anonymous():
            return ReaderWaits(fd, flags).opened()
        opened = Opened(fd, flags, kind == stat.S_IFCHR and not os.isatty(fd))
        opened.is_to_be_emptied = empties_later
        return opened

    def _replace_by_empty(
        self, entry: Entry, pinned: int, found: os.stat_result, access: int
    ) -> int:
        """Truncate a file that undo has kept, by giving its name a new one. Returns a handle.

        If that cannot be done, it is opened in place after all, and undo is told so.
        """
        with suppress(OSError):
            if os.access(str(pinned), access, dir_fd=self._caller.own_fds):
                empty = self._hard_links.separate(entry, pinned, found, is_emptied=True)
                self._recorder.removed(True)
                return empty
        self._recorder.removed(False)
        self._recorder.writing(entry, [], os.O_WRONLY)
        return pinned

    def _open_entry(self, entry: Entry, flags: int, mode: int) -> Opened:
        kind, creates = entry.kind(), flags & os.O_CREAT
        exclusive = creates and flags & os.O_EXCL
        if not (kind or creates):
            raise failure(errno.ENOENT)
        if not kind and entry.slash:
            raise failure(errno.EISDIR)
        if flags & os.O_PATH:
            return self._stand_in_for_handle(entry, kind, flags)
        only_reads = kind and not flags & _CHANGES
        if kind == stat.S_IFREG and not (only_reads or exclusive):
            self._endpoints.guard(entry, kind)
        elif kind == stat.S_IFIFO and flags & os.O_ACCMODE and not exclusive:
            self._endpoints.guard_pipe(entry)
        fails = kind in (stat.S_IFDIR, stat.S_IFLNK)
        if not (only_reads or fails or self._judging.is_ordinary(entry)):
            return self._open_judged(entry, kind, flags, mode)
        if kind and exclusive:
            raise failure(errno.EEXIST)
        return self.reopen(entry, flags) if kind else self.create(entry, flags, mode)

    def _stand_in_for_handle(self, entry: Entry, kind: int, flags: int) -> Opened:
        """The kernel lets a broker hand over no O_PATH descriptor, so one for reading has to do."""
        if flags & os.O_DIRECTORY and kind != stat.S_IFDIR:
            raise failure(errno.ENOTDIR)
        if kind in (stat.S_IFDIR, stat.S_IFREG):
            with suppress(PermissionError):
                return self.reopen(entry, flags & ~os.O_PATH)
        raise self._judging.refusal("handle", entry.path, errno.ENOSYS)

    def _open_judged(self, entry: Entry, kind: int, flags: int, mode: int) -> Opened:
        caller, exclusive = self._caller, flags & os.O_CREAT and flags & os.O_EXCL
        verdict, entry = self._judging.judge(op.Create if exclusive else op.Write, entry)
        if verdict.how == DRAFT:
            self._recorder.overwriting(entry, exists=bool(kind))
            content = caller.keep(self.reopen(entry, os.O_RDONLY).fd) if kind else None
            opened = Opened(self.drafts.begin(entry.path, content, flags), flags)
            opened.is_to_be_emptied = bool(flags & os.O_TRUNC and flags & os.O_ACCMODE)
            return opened
        if verdict.is_new:  # It is there already, to be mounted on, but the command is making it.
            mode = mode & ~caller.adopt_umask() | stat.S_IWUSR
            os.chmod(str(entry.fd), mode, dir_fd=caller.own_fds)
            return self.reopen(entry, flags | os.O_TRUNC)
        if exclusive or not entry.kind():
            return self.create(entry, flags, mode)
        return self.reopen(entry, flags)

    def _submit(self, path: str, draft: int) -> None:
        # The call that wrote it is over, so only the command's result can tell of a refusal.
        with suppress(OSError):
            self._judging.ask(op.Submit(path), draft)


class ReaderWaits(WouldBlock):
    """A FIFO that has been opened for reading. It stays open here, so that a writer finds it."""

    def __init__(self, fd: int, flags: int) -> None:
        super().__init__()
        self._fd, self._flags = fd, flags

    def opened(self) -> Opened:
        """Raises this same wait until a writer has come."""
        events = select.poll()
        events.register(self._fd, select.POLLIN)
        if not (events.poll(0) or self._has_silent_writer()):
            raise self.with_traceback(None)
        return Opened(self._fd, self._flags)

    def abandon(self) -> None:
        os.close(self._fd)

    def _has_silent_writer(self) -> bool:
        """tee(2) takes nothing from the FIFO, and would wait only if it has a writer."""
        scratch = os.pipe()
        try:
            return syscalls.call("tee", self._fd, scratch[1], 1, _SPLICE_F_NONBLOCK) > 0
        except BlockingIOError:
            return True
        finally:
            os.close(scratch[0])
            os.close(scratch[1])
