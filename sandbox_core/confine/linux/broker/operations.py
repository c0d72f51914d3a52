"""Each trapped call, made by the broker on the very folder whose name was judged."""

from __future__ import annotations

import errno
import fcntl
import os
import stat
from collections.abc import Callable
from contextlib import nullcontext, suppress

from sandbox_core.confine.journal import REMOVE, WRITE, pour
from sandbox_core.confine.linux import rlimits, syscalls
from sandbox_core.confine.linux.broker import resolving
from sandbox_core.confine.linux.broker.caller import (
    AF_UNIX,
    Caller,
    WouldBlock,
    failure,
    unprivileged,
)
from sandbox_core.confine.linux.broker.connections import Connections
from sandbox_core.confine.linux.broker.drafts import Drafts
from sandbox_core.confine.linux.broker.host_sockets import HostSockets
from sandbox_core.confine.linux.broker.recorder import Recorder
from sandbox_core.confine.linux.broker.resolving import Entry, followed, locate, locate_target
from sandbox_core.confine.linux.broker.worktree_removal import WorktreeRemoval
from sandbox_core.confine.linux.syscalls import (
    AT_EMPTY_PATH,
    AT_FDCWD,
    AT_REMOVEDIR,
    AT_SYMLINK_FOLLOW,
    AT_SYMLINK_NOFOLLOW,
    RENAME_EXCHANGE,
    RENAME_NOREPLACE,
)
from sandbox_core.confine.screen import Screen
from sandbox_core.confine.verdicts import COPY, DONE, DRAFT, GO, MOVE, Question, Verdict

Opened = tuple[int, int, bool]  # a descriptor, the flags that were asked for, and `at_once`

_TTY = os.makedev(5, 0)
_CHANGES = os.O_ACCMODE | os.O_TRUNC
_REMOUNTS = 8  # the user's editor may replace a file again while its copy is being mounted
_DOTS = (".", "..")  # the kernel refuses to make, remove or rename these


class Operations:
    """`ask(question, fds)` gets the supervisor's verdict, and raises OSError for a refusal."""

    def __init__(self, caller: Caller, ask: Callable[[Question, list[int]], Verdict]) -> None:
        self.screen = Screen(({}, [], "", "", frozenset(), {}))
        self.drafts = Drafts(caller.own_fds, self._submit)
        self.recorder = Recorder()
        self._caller, self._ask = caller, ask
        self._sockets, self._worktrees = HostSockets(caller, ask), WorktreeRemoval(caller, ask)
        self.connect = Connections(caller, self._sockets).connect

    def open(self, start: int, address: int, flags: int, mode: int) -> Opened:
        caller, text = self._caller, self._caller.text(address)
        flags, mode = flags & 0x7FFFFFFF, mode & 0o7777
        if flags & os.O_TMPFILE == os.O_TMPFILE:  # it has no name until it is linked
            folder = locate_target(caller, start, text).pin(caller)
            caller.adopt_umask()
            return os.open(".", flags, mode, dir_fd=folder), flags, False
        entry = locate(caller, start, text)
        creates = bool(flags & os.O_CREAT)
        exclusive = creates and bool(flags & os.O_EXCL)
        if creates and entry.slash:
            raise failure(errno.EISDIR)
        if creates and text != os.devnull and self.screen.passes(entry.folder, entry.name):
            try:  # the usual case
                return self._create(entry, flags, mode)
            except WouldBlock:
                pass
        if entry.slash or not (exclusive or flags & os.O_NOFOLLOW):
            entry = (
                locate_target(caller, start, text) if "/fd/" in text else followed(caller, entry)
            )
        kind = entry.kind()
        if not (kind or creates):
            raise failure(errno.ENOENT)
        if not kind and entry.slash:
            raise failure(errno.EISDIR)
        only_reads = kind and not flags & _CHANGES
        fails = kind in (stat.S_IFDIR, stat.S_IFLNK)
        if kind == stat.S_IFREG and not (only_reads or exclusive):
            self._sockets.guard(entry, kind)
        if not (only_reads or fails or self._is_ordinary(entry)):
            return self._open_judged(entry, kind, flags, mode)
        if kind and exclusive:
            raise failure(errno.EEXIST)
        return self._reopen(entry, flags) if kind else self._create(entry, flags, mode)

    def truncate(self, address: int, length: int) -> None:
        if length >= 1 << 63:
            raise failure(errno.EINVAL)
        entry = locate_target(self._caller, AT_FDCWD, self._caller.text(address))
        found = os.fstat(entry.pin(self._caller))
        if (kind := stat.S_IFMT(found.st_mode)) != stat.S_IFREG:
            raise failure(errno.EISDIR if kind == stat.S_IFDIR else errno.EINVAL)
        rlimits.check_growth(self._caller.thread, found.st_size, length)
        self._sockets.guard(entry, kind)
        if self._is_ordinary(entry):
            fd = self._reopen(entry, os.O_WRONLY)[0]
        else:
            fd = self._open_judged(entry, kind, os.O_WRONLY, 0)[0]
        os.ftruncate(self._caller.keep(fd), length)

    def chmod(self, start: int, address: int, mode: int, flags: int = 0) -> None:
        caller = self._caller
        if flags & ~(AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH):
            raise failure(errno.EINVAL)
        entry = self._source(start, caller.text(address), flags, not flags & AT_SYMLINK_NOFOLLOW)
        if entry.kind() == stat.S_IFLNK:
            raise failure(errno.EOPNOTSUPP)
        self._chmod(entry, mode)

    def fchmod(self, fd: int, mode: int) -> None:
        theirs = self._caller.descriptor(fd)
        if fcntl.fcntl(theirs, fcntl.F_GETFL) & os.O_PATH:
            raise failure(errno.EBADF)
        self._chmod(resolving.entry_of(self._caller, theirs), mode)

    def mkdir(self, start: int, address: int, mode: int) -> None:
        if entry := self._permit("mkdir", self._locate(start, address)):
            self._caller.adopt_umask()
            self.recorder.creating(entry, is_folder=True)
            os.mkdir(entry.name, mode & 0o7777, dir_fd=entry.fd)

    def mknod(self, start: int, address: int, mode: int, device: int) -> None:
        if entry := self._permit("mknod", self._locate(start, address)):
            self._caller.adopt_umask()
            self.recorder.creating(entry)
            os.mknod(entry.name + entry.slash, mode & 0xFFFF, device & 0xFFFFFFFF, dir_fd=entry.fd)

    def symlink(self, target_address: int, start: int, address: int) -> None:
        if not (target := self._caller.text(target_address)):
            raise failure(errno.ENOENT)
        # A link gives new names to all that is below its target, so no screen can pass it.
        if entry := self._permit("symlink", self._locate(start, address), target, screened=False):
            self.recorder.creating(entry)
            os.symlink(target, entry.name + entry.slash, dir_fd=entry.fd)

    def unlink(self, start: int, address: int, flags: int) -> None:
        if flags & ~AT_REMOVEDIR:
            raise failure(errno.EINVAL)
        entry = self._locate(start, address)
        self._worktrees.guard(entry)
        self._sockets.guard(entry, 0 if flags else entry.kind())
        if flags:
            self._rmdir(entry)
        elif self.screen.passes(entry.folder, entry.name):
            self._remove(entry)
        else:
            self._unlink(entry)

    def link(self, start: int, address: int, new_start: int, new_address: int, flags: int) -> None:
        caller = self._caller
        if flags & ~(AT_SYMLINK_FOLLOW | AT_EMPTY_PATH):
            raise failure(errno.EINVAL)
        old = self._source(start, caller.text(address), flags, bool(flags & AT_SYMLINK_FOLLOW))
        pinned = old.pin(caller)
        new, found = self._locate(new_start, new_address), os.fstat(pinned)
        is_link = stat.S_ISLNK(found.st_mode)
        self._sockets.guard(old, stat.S_IFMT(found.st_mode))
        if is_link or not (self._is_ordinary(old) and self.screen.passes(new.folder, new.name)):
            source = old.path if found.st_nlink else ""
            self._judge("link", new, other=source, other_kind=stat.S_IFMT(found.st_mode))
        self.recorder.guard(old)
        self.recorder.linking(old, new)
        os.link(str(pinned), new.name + new.slash, src_dir_fd=caller.own_fds, dst_dir_fd=new.fd)

    def rename(
        self, start: int, address: int, new_start: int, new_address: int, flags: int
    ) -> None:
        old = self._locate(start, address)
        kind, new = old.kind(), self._locate(new_start, new_address)
        flags, passes = flags & 0xFFFFFFFF, self.screen.passes
        if flags & ~(RENAME_NOREPLACE | RENAME_EXCHANGE):
            raise failure(errno.EINVAL)
        kind = 0 if old.name in _DOTS or new.name in _DOTS else kind
        self._sockets.guard(old, kind)
        self._sockets.guard(new, new.kind() if kind and not flags & RENAME_NOREPLACE else 0)
        simple = kind == stat.S_IFREG and not flags & RENAME_EXCHANGE
        if kind and not (simple and passes(old.folder, old.name) and passes(new.folder, new.name)):
            if flags & RENAME_NOREPLACE and new.kind():
                raise failure(errno.EEXIST)
            action = "exchange" if flags & RENAME_EXCHANGE else "rename"
            verdict, routed = self._judge(action, new, other=old.path, other_kind=kind)
            if verdict.how == MOVE:
                self._move(old, new, verdict.is_checked)
                return
            if verdict.how == COPY:
                old = self._in_copy(old, verdict) or old
            new = routed
        if kind and not (flags & RENAME_NOREPLACE and new.kind()):
            self.recorder.moving(old, new, kind, bool(flags & RENAME_EXCHANGE))
        try:
            syscalls.renameat2(old.fd, old.name + old.slash, new.fd, new.name + new.slash, flags)
        except OSError:
            self.recorder.not_removed(new)
            raise
        if old.path == new.path:
            self.recorder.not_removed(new)

    def bind(self, fd: int, address: int, length: int) -> None:
        """Any socket's: the address could become a path once it had been read."""
        caller = self._caller
        socket = caller.descriptor(fd)
        name, text = caller.socket_address(address, length)
        if text:
            entry = locate(caller, AT_FDCWD, text)
            if entry.kind():
                raise failure(errno.EADDRINUSE)
            self.recorder.creating(self._permit("mknod", entry) or entry)
            caller.adopt_umask()
            os.fchdir(caller.folder(AT_FDCWD))
            if not self._leads_to(entry, text):  # only then: getsockname(2) repeats the text
                os.fchdir(entry.fd)
                name = AF_UNIX + os.fsencode(entry.name + entry.slash)
        try:
            syscalls.call("bind", socket, name, len(name))
            if text:
                self._sockets.bound(entry)
        finally:
            os.chdir("/")

    def enter(self, address: int) -> None:
        """A process that enters a folder before its copy is mounted would miss its own writes."""
        entry = locate_target(self._caller, AT_FDCWD, self._caller.text(address))
        if not self.screen.passes(entry.folder, entry.name):
            self._ask(Question("enter", entry.path, entry.kind()), [])

    def _locate(self, start: int, address: int) -> Entry:
        return locate(self._caller, start, self._caller.text(address))

    def _source(self, start: int, text: str, flags: int, follow: bool) -> Entry:
        caller = self._caller
        if not text and flags & AT_EMPTY_PATH:
            fd = caller.folder(start) if start == AT_FDCWD else caller.descriptor(start)
            return resolving.entry_of(caller, fd)
        if follow or text.endswith(("/", "/.", "/..")) or text in _DOTS:
            return locate_target(caller, start, text)
        return locate(caller, start, text)

    def _is_ordinary(self, entry: Entry) -> bool:
        if self.screen.passes(entry.folder, entry.name):
            return True
        if not entry.is_itself:
            return False
        nameless = not os.fstat(entry.fd).st_nlink or (not entry.folder and ":" in entry.name)
        return nameless or entry.is_open_for_writing()  # such as a pipe, or the command's output

    def _permit(
        self, action: str, entry: Entry, other: str = "", screened: bool = True
    ) -> Entry | None:
        """Where to make the call, or None if the supervisor has seen to it."""
        if entry.name in _DOTS or (screened and self.screen.passes(entry.folder, entry.name)):
            return entry
        verdict, routed = self._judge(action, entry, other)
        return None if verdict.how == DONE else routed

    def _judge(
        self, action: str, entry: Entry, other: str = "", other_kind: int = 0
    ) -> tuple[Verdict, Entry]:
        question = Question(action, entry.path, entry.kind(), other, other_kind)
        verdict = self._ask(question, [])
        if verdict.how != COPY:
            return verdict, entry
        for _ in range(_REMOUNTS):
            if routed := self._in_copy(entry, verdict):
                return verdict, routed
            self._ask(Question("remount", verdict.root), [])
        raise failure(errno.EBUSY)

    def _in_copy(self, entry: Entry, verdict: Verdict) -> Entry | None:
        """Found by name, below a pin on the copy: its mount can go at any moment."""
        caller = self._caller
        try:
            root = caller.keep(syscalls.open_path(verdict.root))
        except FileNotFoundError:
            return None
        found = os.fstat(root)
        if (found.st_dev, found.st_ino) != verdict.identity:
            return None
        if entry.path == verdict.root:
            routed = Entry(root, entry.folder, entry.name, is_itself=True)
        else:
            folder = syscalls.open_folder(f".{entry.folder[len(verdict.root) :]}", root)
            routed = Entry(caller.keep(folder), entry.folder, entry.name, entry.slash)
        routed.is_held = True
        return routed

    def _open_judged(self, entry: Entry, kind: int, flags: int, mode: int) -> Opened:
        exclusive = flags & os.O_CREAT and flags & os.O_EXCL
        verdict, entry = self._judge("create" if exclusive else "write", entry)
        if verdict.how == DRAFT:
            self.recorder.changing(entry, WRITE, exists=bool(kind))
            kept = kind and not flags & os.O_TRUNC
            content = self._caller.keep(self._reopen(entry, os.O_RDONLY)[0]) if kept else None
            return self.drafts.begin(entry.path, content, flags), flags, False
        if verdict.is_new:  # it is there already, to be mounted, but the command is making it
            self._caller.adopt_umask()
            os.umask(umask := os.umask(0))
            os.chmod(str(entry.fd), mode & ~umask | stat.S_IWUSR, dir_fd=self._caller.own_fds)
            return self._reopen(entry, flags | os.O_TRUNC)
        if exclusive or not entry.kind():
            return self._create(entry, flags, mode)
        return self._reopen(entry, flags)

    def _create(self, entry: Entry, flags: int, mode: int) -> Opened:
        self._caller.adopt_umask()
        self.recorder.creating(entry)
        try:
            fd = os.open(entry.name, flags | os.O_EXCL, mode, dir_fd=entry.fd)
        except FileExistsError:
            if flags & os.O_EXCL:
                raise
            raise WouldBlock(interruptible=False) from None  # It is then a file that exists.
        return fd, flags, not mode & 0o111

    def _reopen(self, entry: Entry, flags: int) -> Opened:
        """The broker serves every command, so it must not wait in an open."""
        caller = self._caller
        pinned = entry.pin(caller)
        found = os.fstat(pinned)
        if stat.S_ISLNK(found.st_mode):
            raise failure(errno.ENOTDIR if flags & os.O_DIRECTORY else errno.ELOOP)
        if stat.S_ISCHR(found.st_mode) and found.st_rdev == _TTY:
            pinned = caller.terminal()
        elif stat.S_ISREG(found.st_mode) and found.st_nlink and flags & _CHANGES:
            self.recorder.writing(entry, found)
        name, folder = str(pinned), caller.own_fds
        how = flags & ~(os.O_NOFOLLOW | os.O_EXCL) | os.O_NONBLOCK | os.O_NOCTTY
        if stat.S_ISREG(found.st_mode) and found.st_uid != os.geteuid() and not entry.is_itself:
            name, folder, how = entry.name, entry.fd, how | os.O_NOFOLLOW  # fs.protected_regular
        try:
            with unprivileged() if resolving.is_of_a_process(caller, entry) else nullcontext():
                fd = os.open(name, how, dir_fd=folder)
        except OSError as error:
            waits = errno.ENXIO if stat.S_ISFIFO(found.st_mode) else errno.EWOULDBLOCK
            if error.errno == waits and not flags & os.O_NONBLOCK:
                raise WouldBlock from None
            raise
        os.set_blocking(fd, not flags & os.O_NONBLOCK)
        return fd, flags, stat.S_ISCHR(found.st_mode) and not os.isatty(fd)

    def _chmod(self, entry: Entry, mode: int) -> None:
        self._sockets.guard(entry, entry.kind())
        if not self._is_ordinary(entry):
            entry = self._judge("chmod", entry)[1]
        pinned = entry.pin(self._caller)
        self.recorder.changing_mode(entry, pinned)
        os.chmod(str(pinned), mode & 0o7777, dir_fd=self._caller.own_fds)

    def _unlink(self, entry: Entry) -> None:
        if routed := self._permit("unlink", entry, self._caller.program()):
            self._remove(routed)

    def _remove(self, entry: Entry) -> None:
        self.recorder.changing(entry, REMOVE)
        try:
            os.unlink(entry.name + entry.slash, dir_fd=entry.fd)
        except OSError:
            self.recorder.not_removed(entry)
            raise

    def _rmdir(self, entry: Entry) -> None:
        if routed := self._permit("rmdir", entry):
            self.recorder.removing_folder(routed)
            try:
                os.rmdir(routed.name, dir_fd=routed.fd)
            except OSError as error:
                # What is left in it may be only folders whose removal is held.
                if error.errno != errno.ENOTEMPTY or routed is not entry or entry.name in _DOTS:
                    raise
                if self._ask(Question("vacate", entry.path, stat.S_IFDIR), []).how == GO:
                    raise
                os.rmdir(entry.name, dir_fd=entry.fd)

    def _move(self, old: Entry, new: Entry, is_checked: bool) -> None:
        """A rename of a file into or out of a copy, or onto a file whose content is checked."""
        caller = self._caller
        source = caller.keep(self._reopen(old, os.O_RDONLY)[0])
        if is_checked:  # the supervisor is about to write it
            self.recorder.changing(new, WRITE)
        if self._ask(Question("install", new.path, new.kind()), [source]).how != DONE:
            entry = self._judge("write", new)[1]
            if not entry.is_itself:
                with suppress(FileNotFoundError):
                    self._remove(entry)
            opening = self._reopen(entry, os.O_WRONLY | os.O_TRUNC) if entry.is_itself else None
            target = (opening or self._create(entry, os.O_WRONLY | os.O_CREAT, 0o600))[0]
            found = os.fstat(source)
            pour(source, caller.keep(target))
            os.chmod(target, stat.S_IMODE(found.st_mode))
            os.utime(target, ns=(found.st_atime_ns, found.st_mtime_ns))
        self._unlink(old)

    def _submit(self, path: str, draft: int) -> None:
        with suppress(
            OSError, WouldBlock
        ):  # the call that wrote it is over, so the result says why
            self._ask(Question("submit", path), [draft])

    def _leads_to(self, entry: Entry, text: str) -> bool:
        """Whether the kernel, given `text` by the broker, would come to `entry`."""
        try:
            folder = self._caller.keep(
                syscalls.open_folder(os.path.dirname(text) or ".", links=True)
            )
        except OSError:
            return False
        return os.path.sameopenfile(folder, entry.fd) and (
            syscalls.mount_id(folder) == syscalls.mount_id(entry.fd)
        )
