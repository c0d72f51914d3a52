"""The calls that change a file's mode, owner, extended attributes or flags."""

from __future__ import annotations

import errno
import fcntl
import os
import stat
import sys
from collections.abc import Callable

from sandbox_core.broker import ioctls
from sandbox_core.broker import operations as op
from sandbox_core.broker.caller import Caller, signed
from sandbox_core.broker.endpoints import Endpoints
from sandbox_core.broker.hard_links import HardLinks
from sandbox_core.broker.judging import Judging
from sandbox_core.broker.recorder import Recorder
from sandbox_core.broker.resolving import Entry, entry_of, locate_existing
from sandbox_core.host.linux import syscalls
from sandbox_core.host.linux.syscalls import AT_EMPTY_PATH, AT_SYMLINK_NOFOLLOW, failure

_MAX_NAME, _MAX_VALUE = 255, 1 << 16
_CREATE_OR_REPLACE = 3
_ACCESS_LISTS = ("system.posix_acl_access", "system.posix_acl_default")
_PLAIN_ACCESS_LIST = 28  # Its size with only the three entries of a mode, which name nobody.
# What chattr(1) calls c, S, d, A, m, D and C. Others could change what a name means, as F does.
_HARMLESS_FLAGS = 0x4 | 0x8 | 0x40 | 0x80 | 0x400 | 0x10000 | 0x800000


class Attributes:
    """Each call takes the entry that `at` or `opened` has found.

    The sandbox's user namespace knows only the user's own `ids`, their uid and their first group.
    So what names any other group or user is handed to the supervisor, which is outside.
    """

    def __init__(
        self,
        caller: Caller,
        judging: Judging,
        recorder: Recorder,
        endpoints: Endpoints,
        hard_links: HardLinks,
        ids: tuple[int, int],
    ) -> None:
        self._caller, self._judging, self._recorder = caller, judging, recorder
        self._endpoints, self._hard_links = endpoints, hard_links
        self._uid, self._gid = ids
        self._gave_away = 0  # The last thread that tried to give a file to another user.

    def at(self, start: int, address: int, flags: int = 0) -> Entry:
        if flags & ~(AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH):
            raise failure(errno.EINVAL)
        text = self._caller.text(address)
        return locate_existing(self._caller, start, text, flags, not flags & AT_SYMLINK_NOFOLLOW)

    def opened(self, fd: int) -> Entry:
        theirs = self._caller.descriptor(signed(fd))
        if fcntl.fcntl(theirs, fcntl.F_GETFL) & os.O_PATH:
            raise failure(errno.EBADF)
        return entry_of(self._caller, theirs)

    def chmod(self, entry: Entry, mode: int) -> None:
        if entry.kind() == stat.S_IFLNK:
            raise failure(errno.EOPNOTSUPP)
        mode &= 0o7777
        pinned = self._permit(entry, lambda found: stat.S_IMODE(found.st_mode) != mode)
        os.chmod(str(pinned), mode, dir_fd=self._caller.own_fds)

    def chown(self, entry: Entry, uid: int, gid: int) -> None:
        caller, uid, gid = self._caller, signed(uid), signed(gid)
        is_theirs = os.fstat(entry.pin(caller)).st_uid == os.geteuid()
        if uid not in (-1, self._uid) or not (is_theirs or uid == gid == -1):
            self._gave_away = caller.thread
            raise failure(errno.EPERM)
        own_group = os.getegid() if gid == self._gid else -1
        pinned = self._permit(entry, lambda found: gid != -1 and found.st_gid != own_group)
        if gid in (-1, self._gid):
            syscalls.call("fchownat", pinned, b"", -1, own_group, AT_EMPTY_PATH)
        else:
            # cp tries the group alone after another user's file, and that is expected to fail.
            is_expected = self._gave_away == caller.thread
            request = ("change_group", entry.path, gid & 0xFFFFFFFF, caller.thread, is_expected)
            self._judging.request(*request, fds=(pinned,))

    def setxattr(self, entry: Entry, name_address: int, address: int, size: int, how: int) -> None:
        if (how := signed(how)) & ~_CREATE_OR_REPLACE:
            raise failure(errno.EINVAL)
        name = self._name(name_address)
        if size > _MAX_VALUE:
            raise failure(errno.E2BIG)
        value, pinned = self._caller.exactly(address, size), self._permit(entry, attributes=True)
        if name in _ACCESS_LISTS and size > _PLAIN_ACCESS_LIST:
            self._judging.request("set_access_list", name, value, fds=(pinned,))
        else:
            with self._caller.naming(pinned) as path:
                os.setxattr(path, name, value, how)

    def removexattr(self, entry: Entry, name_address: int) -> None:
        name = self._name(name_address)
        with self._caller.naming(self._permit(entry, attributes=True)) as path:
            os.removexattr(path, name)

    def ioctl(self, fd: int, request: int, address: int) -> None:
        """One that the filter does not know to be harmless. Only chattr's is ever made."""
        entry, request = self.opened(fd), request & 0xFFFFFFFF
        if entry.kind() not in (stat.S_IFREG, stat.S_IFDIR):
            raise failure(errno.ENOTTY)
        if request == ioctls.SET_FLAGS:
            self._judging.lock()
            entry, flags = self.opened(fd), self._caller.exactly(address, 4)
            before = fcntl.ioctl(entry.fd, ioctls.GET_FLAGS, bytes(4))
            old, new = (int.from_bytes(each, sys.byteorder) for each in (before, flags))
            if not (old ^ new) & ~_HARMLESS_FLAGS:
                pinned = str(self._permit(entry, lambda _: old != new))
                file = os.open(pinned, os.O_RDONLY, dir_fd=self._caller.own_fds)
                fcntl.ioctl(self._caller.keep(file), request, flags)
                return
        if ioctls.may_change_a_file(request):
            raise self._judging.refusal("ioctl", entry.path, errno.ENOTTY, f"{request:#x}")
        raise failure(errno.ENOTTY)

    def _name(self, address: int) -> str:
        name = self._caller.text(address)
        if not 0 < len(os.fsencode(name)) <= _MAX_NAME:
            raise failure(errno.ERANGE)
        return name

    def _permit(
        self,
        entry: Entry,
        differs: Callable[[os.stat_result], bool] = lambda _: True,
        attributes: bool = False,
    ) -> int:
        """A handle on the file to change. Unless that `differs` afterwards, it keeps its inode."""
        self._endpoints.guard(entry, entry.kind())
        if not self._judging.is_ordinary(entry):
            entry = self._judging.judge(op.SetAttributes, entry)[1]
        pinned = entry.pin(self._caller)
        if differs(found := os.fstat(pinned)):
            pinned, other_names = self._hard_links.isolate(entry, pinned, found)
            self._recorder.changing_mode(
                entry, stat.S_ISDIR(found.st_mode), other_names, attributes
            )
        return pinned
