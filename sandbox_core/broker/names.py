"""The calls that make, remove or move a name. Each is made in the very folder that was judged."""

from __future__ import annotations

import errno
import os
import stat
from contextlib import suppress
from functools import partial

from sandbox_core.broker import operations as op
from sandbox_core.broker.caller import AF_UNIX, Caller
from sandbox_core.broker.endpoints import Endpoints
from sandbox_core.broker.hard_links import HardLinks
from sandbox_core.broker.judging import Judging
from sandbox_core.broker.opening import Opening
from sandbox_core.broker.recorder import Recorder
from sandbox_core.broker.resolving import (
    DOTS,
    Entry,
    locate,
    locate_existing,
    locate_target,
)
from sandbox_core.broker.verdicts import COPY, DONE, GO, MOVE
from sandbox_core.broker.worktree_removal import WorktreeRemoval
from sandbox_core.host.linux import syscalls
from sandbox_core.host.linux.files import copy_bytes
from sandbox_core.host.linux.syscalls import (
    AT_EMPTY_PATH,
    AT_FDCWD,
    AT_REMOVEDIR,
    AT_SYMLINK_FOLLOW,
    RENAME_EXCHANGE,
    RENAME_NOREPLACE,
    failure,
)


class Names:
    def __init__(
        self,
        caller: Caller,
        judging: Judging,
        recorder: Recorder,
        endpoints: Endpoints,
        hard_links: HardLinks,
        opening: Opening,
    ) -> None:
        self._caller, self._judging, self._recorder = caller, judging, recorder
        self._endpoints, self._hard_links, self._opening = endpoints, hard_links, opening
        self._worktrees = WorktreeRemoval(caller, judging.ask)

    def mkdir(self, start: int, address: int, mode: int) -> None:
        entry = self._locate(start, address)
        # Most of an installer's calls are for folders that exist, so those are answered first.
        exists = os.access(entry.name, os.F_OK, dir_fd=entry.fd, follow_symlinks=False)
        if exists and self._judging.passes(entry):
            raise failure(errno.EEXIST)
        if routed := self._judging.permit(op.Mkdir, entry):
            self._caller.adopt_umask()
            self._recorder.creating(routed, is_folder=True)
            os.mkdir(routed.name, mode & 0o7777, dir_fd=routed.fd)
            self._recorder.created(routed)

    def mknod(self, start: int, address: int, mode: int, device: int) -> None:
        if entry := self._judging.permit(op.Mknod, self._locate(start, address)):
            self._caller.adopt_umask()
            self._recorder.creating(entry)
            os.mknod(entry.name + entry.slash, mode & 0xFFFF, device & 0xFFFFFFFF, dir_fd=entry.fd)
            if stat.S_ISFIFO(mode & 0xFFFF):
                self._endpoints.made(entry)

    def symlink(self, target_address: int, start: int, address: int) -> None:
        if not (target := self._caller.text(target_address)):
            raise failure(errno.ENOENT)
        # A link gives new names to all that is below its target, so no screen can pass it.
        link = self._locate(start, address)
        if entry := self._judging.permit(partial(op.Symlink, target=target), link, screened=False):
            self._recorder.creating(entry)
            os.symlink(target, entry.name + entry.slash, dir_fd=entry.fd)
            self._recorder.created(entry)

    def unlink(self, start: int, address: int, flags: int) -> None:
        if flags & ~AT_REMOVEDIR:
            raise failure(errno.EINVAL)
        entry = self._locate(start, address)
        self._worktrees.guard(entry)
        self._endpoints.guard(entry, 0 if flags else entry.kind())
        if flags:
            self._rmdir(entry)
        elif self._judging.passes(entry):
            self._remove(entry)
        else:
            self._unlink(entry)

    def link(self, start: int, address: int, new_start: int, new_address: int, flags: int) -> None:
        caller, judging = self._caller, self._judging
        if flags & ~(AT_SYMLINK_FOLLOW | AT_EMPTY_PATH):
            raise failure(errno.EINVAL)
        follows = bool(flags & AT_SYMLINK_FOLLOW)
        old = locate_existing(caller, start, caller.text(address), flags, follows)
        pinned = old.pin(caller)
        new, found = self._locate(new_start, new_address), os.fstat(pinned)
        kind = stat.S_IFMT(found.st_mode)
        self._endpoints.guard(old, kind)
        if kind == stat.S_IFLNK or not (judging.is_ordinary(old) and judging.passes(new)):
            source = old.path if found.st_nlink else ""
            judging.judge(partial(op.HardLink, source=source, source_kind=kind), new)
        self._hard_links.guard_removed(old)
        self._recorder.linking(old, new)
        os.link(str(pinned), new.name + new.slash, src_dir_fd=caller.own_fds, dst_dir_fd=new.fd)
        self._hard_links.linked(old, new, found)

    def rename(
        self, start: int, address: int, new_start: int, new_address: int, flags: int
    ) -> None:
        old, judging = self._locate(start, address), self._judging
        found, new = old.status(), self._locate(new_start, new_address)
        flags &= 0xFFFFFFFF
        if flags & ~(RENAME_NOREPLACE | RENAME_EXCHANGE):
            raise failure(errno.EINVAL)
        exchange, keeps = bool(flags & RENAME_EXCHANGE), bool(flags & RENAME_NOREPLACE)
        # With no kind, the kernel is about to refuse the call, so nothing needs judging.
        is_valid = old.name not in DOTS and new.name not in DOTS
        kind = stat.S_IFMT(found.st_mode) if found and is_valid else 0
        self._endpoints.guard(old, kind)
        self._endpoints.guard(new, new.kind() if kind and not keeps else 0)
        simple = kind == stat.S_IFREG and not exchange
        if kind and not (simple and judging.passes(old) and judging.passes(new)):
            if keeps and new.kind():
                raise failure(errno.EEXIST)
            verdict, routed = judging.judge(
                partial(op.Rename, source=old.path, source_kind=kind, swaps=exchange), new
            )
            if verdict.how == MOVE:
                self._move(old, new, verdict.is_checked)
                return
            if verdict.how == COPY:
                old = judging.in_copy(old, verdict) or old
            new = routed
        if kind and not (keeps and new.kind()):
            self._recorder.moving(old, new, kind, exchange)
        try:
            syscalls.renameat2(old.fd, old.name + old.slash, new.fd, new.name + new.slash, flags)
        except OSError:
            self._recorder.removed(False)
            raise
        self._recorder.removed(old.path != new.path)
        if not simple or (found and found.st_nlink > 1):
            self._hard_links.expect_new_names()

    def bind(self, fd: int, address: int, length: int) -> None:
        """It binds every socket, since an address could become a path once it had been read."""
        caller = self._caller
        socket = caller.descriptor(fd)
        name, text = caller.socket_address(address, length)
        if text:
            self._judging.lock()
            entry = locate(caller, AT_FDCWD, text)
            if entry.kind():
                raise failure(errno.EADDRINUSE)
            self._recorder.creating(self._judging.permit(op.Mknod, entry) or entry)
            caller.adopt_umask()
            os.fchdir(caller.folder(AT_FDCWD))
            # getsockname(2) repeats the text, so the caller's own is used wherever it can be.
            if not self._leads_to(entry, text):
                os.fchdir(entry.fd)
                name = AF_UNIX + os.fsencode(entry.name + entry.slash)
        try:
            syscalls.call("bind", socket, name, len(name))
            if text:
                self._endpoints.made(entry)
        finally:
            os.chdir("/")

    def enter(self, address: int) -> None:
        """A process that enters a folder before its copy is mounted would miss its own writes."""
        entry = locate_target(self._caller, AT_FDCWD, self._caller.text(address))
        if not self._judging.passes(entry):
            self._judging.ask(op.Enter(entry.path, entry.kind()))

    def _locate(self, start: int, address: int) -> Entry:
        return locate(self._caller, start, self._caller.text(address))

    def _unlink(self, entry: Entry) -> None:
        if routed := self._judging.permit(
            partial(op.Unlink, program=self._caller.program()), entry
        ):
            self._remove(routed)

    def _remove(self, entry: Entry) -> None:
        self._recorder.removing(entry)
        try:
            os.unlink(entry.name + entry.slash, dir_fd=entry.fd)
        except OSError:
            self._recorder.removed(False)
            raise
        self._recorder.removed(True)

    def _rmdir(self, entry: Entry) -> None:
        if routed := self._judging.permit(op.Rmdir, entry):
            self._recorder.removing_folder(routed)
            try:
                os.rmdir(routed.name, dir_fd=routed.fd)
            except OSError as error:
                # What is left in it may be only folders whose removal is held.
                if error.errno != errno.ENOTEMPTY or routed is not entry or entry.name in DOTS:
                    raise
                if self._judging.ask(op.Vacate(entry.path, stat.S_IFDIR)).how == GO:
                    raise
                os.rmdir(entry.name, dir_fd=entry.fd)

    def _move(self, old: Entry, new: Entry, is_checked: bool) -> None:
        """Rename a file into or out of a copy, or onto a file whose content is checked."""
        caller, opening = self._caller, self._opening
        self._judging.be_patient(True)  # A move that is half made cannot start over.
        source = caller.keep(opening.reopen(old, os.O_RDONLY).fd)
        if is_checked:  # The supervisor is about to write it.
            self._recorder.overwriting(new)
        if self._judging.ask(op.Install(new.path, new.kind()), source).how != DONE:
            entry = self._judging.judge(op.Write, new)[1]
            if entry.is_itself:
                target = caller.keep(opening.reopen(entry, os.O_WRONLY).fd)
                os.ftruncate(target, 0)
            else:
                with suppress(FileNotFoundError):
                    self._remove(entry)
                target = caller.keep(opening.create(entry, os.O_WRONLY | os.O_CREAT, 0o600).fd)
            found = os.fstat(source)
            copy_bytes(source, target)
            os.chmod(target, stat.S_IMODE(found.st_mode))
            os.utime(target, ns=(found.st_atime_ns, found.st_mtime_ns))
        self._unlink(old)

    def _leads_to(self, entry: Entry, text: str) -> bool:
        """Whether the kernel, given `text` by the broker, would come to `entry`."""
        try:
            folder = syscalls.open_folder(os.path.dirname(text) or ".", links=True)
        except OSError:
            return False
        same_mount = syscalls.mount_id(self._caller.keep(folder)) == syscalls.mount_id(entry.fd)
        return same_mount and os.path.sameopenfile(folder, entry.fd)
