"""The system calls that Python 3.10 does not wrap. Each raises OSError."""

from __future__ import annotations

import ctypes
import os
import struct
from collections.abc import Callable

CLONE_NEWNS = 0x00020000
AT_FDCWD = -100
AT_SYMLINK_NOFOLLOW, AT_REMOVEDIR, AT_SYMLINK_FOLLOW, AT_EMPTY_PATH = 0x100, 0x200, 0x400, 0x1000
RENAME_NOREPLACE, RENAME_EXCHANGE = 1, 2
CAP_SYS_CHROOT, CAP_SYS_PTRACE, CAP_SYS_ADMIN = 18, 19, 21
ERESTARTSYS = 512
MOUNT_ATTR_RDONLY, MOUNT_ATTR_NOSUID, MOUNT_ATTR_NODEV = 1, 2, 4
MS_PRIVATE = 1 << 18
PR_SET_DUMPABLE, PR_SET_SECCOMP, PR_CAPBSET_DROP, PR_SET_NO_NEW_PRIVS = 4, 22, 24, 38

_AT_RECURSIVE = 0x8000
_RESOLVE_NO_MAGICLINKS, _RESOLVE_NO_SYMLINKS = 0x02, 0x04
_MNT_DETACH, _UMOUNT_NOFOLLOW = 2, 8
_OPENAT2 = 437
_RENAMEAT2, _MEMFD_CREATE = (316, 319) if os.uname().machine == "x86_64" else (276, 279)
_FOLDER_HOW = [
    struct.pack("QQQ", os.O_PATH | os.O_DIRECTORY | os.O_CLOEXEC, 0, resolve)
    for resolve in (_RESOLVE_NO_SYMLINKS, _RESOLVE_NO_MAGICLINKS)
]
_HOW_SIZE = ctypes.c_long(len(_FOLDER_HOW[0]))
_libc = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: int | bytes | ctypes.Array[ctypes.c_char] | None) -> int:
    wide = (ctypes.c_long(a) if isinstance(a, int) else a for a in arguments)
    result: int = getattr(_libc, function)(*wide)
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result


def function(name: str) -> Callable[..., int]:
    """The C function itself, for a caller that cannot spare the time that `call` takes."""
    found: Callable[..., int] = getattr(_libc, name)
    return found


def prctl(option: int, first: int, second: bytes | None = None) -> None:
    call("prctl", option, first, second, 0, 0)


def setns(fd: int) -> None:
    call("setns", fd, 0)


def drop_capabilities() -> None:
    for capability in range(64):
        try:
            prctl(PR_CAPBSET_DROP, capability)
        except OSError:  # past the last one that this kernel has
            break
    set_capabilities((), ())


def set_capabilities(effective: tuple[int, ...], permitted: tuple[int, ...]) -> None:
    masks = (sum(1 << number for number in each) for each in (effective, permitted))
    call("capset", struct.pack("Ii", 0x20080522, 0), struct.pack("2I16x", *masks))


def renameat2(folder: int, name: str, new_folder: int, new_name: str, flags: int) -> None:
    if flags:
        old, new = os.fsencode(name), os.fsencode(new_name)
        call("syscall", _RENAMEAT2, folder, old, new_folder, new, flags)
    else:
        os.rename(name, new_name, src_dir_fd=folder, dst_dir_fd=new_folder)


def memfd_create(name: str) -> int:
    return call("syscall", _MEMFD_CREATE, name.encode(), 0)


def detach(path: str) -> None:
    call("umount2", os.fsencode(path), _MNT_DETACH | _UMOUNT_NOFOLLOW)


# From Linux 5.1 on, a new call has the same number on x86-64 and arm64.


def open_path(path: str, folder: int = AT_FDCWD) -> int:
    """openat2: a handle on `path` itself, even if it is a link. No link on the way is followed."""
    how = struct.pack("QQQ", os.O_PATH | os.O_NOFOLLOW | os.O_CLOEXEC, 0, _RESOLVE_NO_SYMLINKS)
    return call("syscall", _OPENAT2, folder, os.fsencode(path), how, len(how))


def open_folder(path: str, folder: int = AT_FDCWD, links: bool = False) -> int:
    """A link on the way or at the end gives ELOOP; with `links`, only one in /proc does."""
    name = path.encode("utf-8", "surrogateescape")
    fd: int = _libc.syscall(_OPENAT2, folder, name, _FOLDER_HOW[links], _HOW_SIZE)
    if fd < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return fd


def open_tree(fd: int) -> int:
    """A detached copy of the mounts at and below `fd`."""
    flags = 1 | os.O_CLOEXEC | AT_EMPTY_PATH | _AT_RECURSIVE | AT_SYMLINK_NOFOLLOW
    return call("syscall", 428, fd, b"", flags)


def move_mount(tree: int, onto: int) -> None:
    call("syscall", 429, tree, b"", onto, b"", 0x04 | 0x40)  # both paths are empty


def mount_setattr(fd: int, add: int = 0, remove: int = 0, propagation: int = 0) -> None:
    attributes = struct.pack("QQQQ", add, remove, propagation, 0)
    call("syscall", 442, fd, b"", AT_EMPTY_PATH | _AT_RECURSIVE, attributes, len(attributes))


def mount_id(fd: int) -> int:
    """statx: which mount `fd` is on."""
    answer = ctypes.create_string_buffer(256)
    call("statx", fd, b"", AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW, 0x1000, answer)
    return int(struct.unpack_from("Q", answer, 144)[0])


def known_mode(fd: int) -> int:
    """statx: the type of `fd`, without asking a network or FUSE server, which may never answer."""
    answer = ctypes.create_string_buffer(256)
    call("statx", fd, b"", AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW | 0x4000, 1, answer)
    return int(struct.unpack_from("H", answer, 28)[0])


def pidfd_open(pid: int) -> int:
    """Portable builds of Python, such as conda's, lack os.pidfd_open."""
    return call("syscall", 434, pid, 0)


def pidfd_getfd(pidfd: int, fd: int) -> int:
    return call("syscall", 438, pidfd, fd, 0)


def close_from(fd: int) -> None:
    """close_range(2). In those builds, os.closerange tries every number."""
    call("syscall", 436, fd, 2**31 - 1, 0)
