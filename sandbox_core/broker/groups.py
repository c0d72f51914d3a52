"""Sets a file's group or access list for the broker, whose user namespace lacks their ids.

This runs in the supervisor, which may be root while commands have no capability. So it does only
what the kernel lets a file's owner do. Each `fd` is a handle on a file that has been judged.
"""

from __future__ import annotations

import errno
import os
import stat
from contextlib import suppress
from pathlib import Path

from sandbox_core.host.linux.syscalls import failure


class UnclearGroup(Exception):
    """The caller named the id that all groups but the user's first one show as."""


def change_group(fd: int, gid: int, thread: int) -> None:
    """`thread` is the caller, which still waits."""
    if gid == int(Path("/proc/sys/kernel/overflowgid").read_text()) and gid not in os.getgroups():
        gid = _group_being_copied(fd, thread)
    set_group(fd, gid)


def set_group(fd: int, gid: int) -> None:
    if gid not in (*os.getgroups(), os.getegid(), os.fstat(fd).st_gid):
        raise failure(errno.EPERM)
    os.chown(_own_file(fd), -1, gid)


def set_access_list(fd: int, name: str, value: bytes) -> None:
    os.setxattr(_own_file(fd), name, value)


def _group_being_copied(fd: int, thread: int) -> int:
    """`sed -i` and `cp -p` ask for the group of a file that they still have open."""
    target, groups = os.fstat(fd), set()
    with suppress(PermissionError):  # It is not dumpable.
        for entry in Path(f"/proc/{thread}/fd").iterdir():
            with suppress(FileNotFoundError):
                found = entry.stat()
                is_file = stat.S_ISREG(found.st_mode) and int(entry.name) > 2
                if is_file and not os.path.samestat(found, target):
                    groups.add(found.st_gid)
    # With no such file, the group that the target has already is all that the caller can tell.
    groups = (groups - {os.getegid()}) or ({target.st_gid} - {os.getegid()})
    if len(groups) == 1:
        return groups.pop()
    if set(os.getgroups()) <= {os.getegid()}:  # Whichever is meant, the user is not in it.
        raise failure(errno.EPERM)
    raise UnclearGroup


def _own_file(fd: int) -> str:
    if os.fstat(fd).st_uid != os.geteuid():
        raise failure(errno.EPERM)
    return f"/proc/self/fd/{fd}"
