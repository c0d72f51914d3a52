"""The system calls that Python 3.10 does not wrap. Each raises OSError."""

from __future__ import annotations

import ctypes
import os
import struct
from collections.abc import Callable

from sandbox_core.host.linux.call_numbers import HERE

CLONE_NEWNS = 0x00020000
AT_FDCWD = -100
AT_SYMLINK_NOFOLLOW, AT_REMOVEDIR, AT_SYMLINK_FOLLOW, AT_EMPTY_PATH = 0x100, 0x200, 0x400, 0x1000
RESOLVE_NO_XDEV, RESOLVE_NO_MAGICLINKS, RESOLVE_NO_SYMLINKS = 0x01, 0x02, 0x04
RESOLVE_BENEATH, RESOLVE_IN_ROOT = 0x08, 0x10
RENAME_NOREPLACE, RENAME_EXCHANGE = 1, 2
CAP_SYS_CHROOT, CAP_SYS_PTRACE, CAP_SYS_ADMIN = 18, 19, 21
ERESTARTSYS, ERESTARTNOINTR, ERESTARTNOHAND = 512, 513, 514
MOUNT_ATTR_RDONLY, MOUNT_ATTR_NOSUID, MOUNT_ATTR_NODEV = 1, 2, 4
MS_PRIVATE = 1 << 18
PR_SET_DUMPABLE, PR_SET_SECCOMP, PR_CAPBSET_DROP, PR_SET_NO_NEW_PRIVS = 4, 22, 24, 38

_AT_RECURSIVE = 0x8000
_MNT_DETACH, _UMOUNT_NOFOLLOW = 2, 8
_OPEN_TREE_CLONE, _MOVE_MOUNT_BOTH_EMPTY = 1, 0x04 | 0x40
_STATX_TYPE, _STATX_MNT_ID, _AT_STATX_DONT_SYNC = 1, 0x1000, 0x4000
_CAPABILITY_VERSION_3 = 0x20080522
_FOLDER_HOW = [
    struct.pack("QQQ", os.O_PATH | os.O_DIRECTORY | os.O_CLOEXEC, 0, resolve)
    for resolve in (RESOLVE_NO_SYMLINKS, RESOLVE_NO_MAGICLINKS)
]
_HOW_SIZE = ctypes.c_long(len(_FOLDER_HOW[0]))
_libc = ctypes.CDLL(None, use_errno=True)


def failure(number: int) -> OSError:
    return OSError(number, os.strerror(number))


def call(function: str, *arguments: int | bytes | ctypes.Array[ctypes.c_char] | None) -> int:
    wide = (ctypes.c_long(a) if isinstance(a, int) else a for a in arguments)
    result: int = getattr(_libc, function)(*wide)
    if result < 0:
        raise failure(ctypes.get_errno())
    return result


def syscall(name: str, *arguments: int | bytes) -> int:
    return call("syscall", HERE[name], *arguments)


def function(name: str) -> Callable[..., int]:
    """The C function itself, for a caller that cannot spare the time that `call` takes."""
    found: Callable[..., int] = getattr(_libc, name)
    return found


def prctl(option: int, first: int, second: bytes | None = None) -> None:
    call("prctl", option, first, second, 0, 0)


def setns(fd: int, kind: int = 0) -> None:
    call("setns", fd, kind)


def drop_capabilities() -> None:
    for capability in range(64):
        try:
            prctl(PR_CAPBSET_DROP, capability)
        except OSError:  # past the last one that this kernel has
            break
    set_capabilities((), ())


def set_capabilities(effective: tuple[int, ...], permitted: tuple[int, ...]) -> None:
    masks = (sum(1 << number for number in each) for each in (effective, permitted))
    call("capset", struct.pack("Ii", _CAPABILITY_VERSION_3, 0), struct.pack("2I16x", *masks))


def renameat2(folder: int, name: str, new_folder: int, new_name: str, flags: int) -> None:
    if flags:
        old, new = os.fsencode(name), os.fsencode(new_name)
        syscall("renameat2", folder, old, new_folder, new, flags)
    else:
        os.rename(name, new_name, src_dir_fd=folder, dst_dir_fd=new_folder)  # noqa: TID251


def memfd_create(name: str) -> int:
    return syscall("memfd_create", name.encode(), 0)


def detach(path: str) -> None:
    call("umount2", os.fsencode(path), _MNT_DETACH | _UMOUNT_NOFOLLOW)


def open_path(path: str, folder: int = AT_FDCWD) -> int:
    """openat2: a handle on `path` itself, even if it is a link. No link on the way is followed."""
    how = struct.pack("QQQ", os.O_PATH | os.O_NOFOLLOW | os.O_CLOEXEC, 0, RESOLVE_NO_SYMLINKS)
    return syscall("openat2", folder, os.fsencode(path), how, len(how))


def open_folder(path: str, folder: int = AT_FDCWD, links: bool = False) -> int:
    """A link on the way or at the end gives ELOOP; with `links`, only one in /proc does."""
    name = path.encode("utf-8", "surrogateescape")
    fd: int = _libc.syscall(HERE["openat2"], folder, name, _FOLDER_HOW[links], _HOW_SIZE)
    if fd < 0:
        raise failure(ctypes.get_errno())
    return fd


def open_tree(fd: int) -> int:
    """A detached copy of the mounts at and below `fd`."""
    flags = _OPEN_TREE_CLONE | os.O_CLOEXEC | AT_EMPTY_PATH | _AT_RECURSIVE | AT_SYMLINK_NOFOLLOW
    return syscall("open_tree", fd, b"", flags)


def move_mount(tree: int, onto: int) -> None:
    syscall("move_mount", tree, b"", onto, b"", _MOVE_MOUNT_BOTH_EMPTY)


def mount_setattr(
    fd: int, add: int = 0, remove: int = 0, propagation: int = 0, recursive: bool = True
) -> None:
    attributes = struct.pack("QQQQ", add, remove, propagation, 0)
    flags = AT_EMPTY_PATH | (_AT_RECURSIVE if recursive else 0)
    syscall("mount_setattr", fd, b"", flags, attributes, len(attributes))


def mount_id(fd: int) -> int:
    """statx: which mount `fd` is on."""
    answer = ctypes.create_string_buffer(256)
    call("statx", fd, b"", AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW, _STATX_MNT_ID, answer)
    return int(struct.unpack_from("Q", answer, 144)[0])


def known_mode(fd: int) -> int:
    """statx: the type of `fd`, without asking a network or FUSE server, which may never answer."""
    answer = ctypes.create_string_buffer(256)
    call(
        "statx",
        fd,
        b"",
        AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW | _AT_STATX_DONT_SYNC,
        _STATX_TYPE,
        answer,
    )
    return int(struct.unpack_from("H", answer, 28)[0])


def pidfd_open(pid: int) -> int:
    """Portable builds of Python, such as conda's, lack os.pidfd_open."""
    return syscall("pidfd_open", pid, 0)


def pidfd_getfd(pidfd: int, fd: int) -> int:
    return syscall("pidfd_getfd", pidfd, fd, 0)


def close_all_but(*kept: int) -> None:
    """Close every descriptor but these and the three standard ones.

    It uses close_range(2), since in portable builds of Python os.closerange tries every number.
    """
    bounds = [2, *sorted(kept), 2**31 - 1]
    for below, above in zip(bounds, bounds[1:], strict=False):  # noqa: RUF007
        if above - below > 1:
            syscall("close_range", below + 1, above - 1, 0)
