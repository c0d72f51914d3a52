"""Looks at and copies files through descriptors, for the broker and for undo.

Undo also runs on macOS, where the calls for cloning differ and no attributes are read.
"""

from __future__ import annotations

import errno
import fcntl
import os
import sys

_FICLONE = 0x40049409
_CHUNK = 1 << 20


def status(folder: int, name: str) -> os.stat_result | None:
    """The status of `name` itself in the open `folder`, or None if there is no such name."""
    try:
        return os.lstat(name, dir_fd=folder)
    except (FileNotFoundError, NotADirectoryError):
        return None


def reflink_to(source: int, name: str, folder: int | None = None) -> bool:
    """Makes the private file `name`, which shares the blocks of `source`, or else makes nothing."""
    if sys.platform == "darwin":
        from sandbox_core.host import clonefile

        return clonefile.clone_to(source, name, folder)
    target = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
    try:
        os.fchmod(target, 0o600)  # The broker has its caller's umask.
        if not (is_shared := _reflink(source, target)):
            os.unlink(name, dir_fd=folder)
    finally:
        os.close(target)
    return is_shared


def _reflink(source: int, target: int) -> bool:
    """Has the empty `target` share the blocks of `source`. Most file systems cannot."""
    if sys.platform != "linux":
        return False
    try:
        fcntl.ioctl(target, _FICLONE, source)
    except OSError:
        return False
    return True


def clone(source: int, target: int, length: int | None = None) -> None:
    """Gives the empty `target` the content of `source`, or its first `length` bytes.

    Holes stay holes. It moves the position of both descriptors.
    """
    found = os.fstat(source)
    length = found.st_size if length is None else length
    if not _reflink(source, target):
        is_sparse = found.st_blocks * 512 < found.st_size
        for start, end in _data_in(source, length) if is_sparse else [(0, length)]:
            os.lseek(target, start, os.SEEK_SET)
            while start < end and (count := _send(target, source, start, end - start)):
                start += count
    os.ftruncate(target, length)


def _send(target: int, source: int, start: int, most: int) -> int:
    if sys.platform == "linux":  # Elsewhere, sendfile writes only to a socket.
        return os.sendfile(target, source, start, most)
    return os.write(target, os.pread(source, min(most, _CHUNK), start))


def _data_in(fd: int, length: int) -> list[tuple[int, int]]:
    """The start and the end of each stretch of a file's first `length` bytes that is no hole."""
    stretches, end = [], 0
    try:
        while (start := os.lseek(fd, end, os.SEEK_DATA)) < length:
            end = min(os.lseek(fd, start, os.SEEK_HOLE), length)
            stretches.append((start, end))
    except OSError as error:
        if error.errno != errno.ENXIO:  # That one says that only a hole is left.
            raise
    return stretches


def copy_bytes(source: int, target: int) -> None:
    """Writes all of `source` to `target`, wherever the position of `source` is."""
    at = 0
    while count := os.sendfile(target, source, at, 1 << 24):
        at += count


def attribute_names(file: int | str) -> list[str]:
    """The names of a file's extended attributes and access lists, as far as its owner sets them."""
    try:
        names = os.listxattr(file) if sys.platform == "linux" else []
    except OSError:  # This file system has none.
        return []
    return sorted(name for name in names if name.startswith(("user.", "system.posix_acl_")))


def packed_attributes(file: int | str) -> bytes:
    """Those attributes, as each name and its value in hexadecimal, all ended by NUL.

    In the sandbox, an access list would show no user or group but the user's own.
    """
    if sys.platform != "linux":
        return b""
    pairs = ((name, os.getxattr(file, name).hex()) for name in attribute_names(file))
    return b"".join(os.fsencode(f"{name}\0{value}\0") for name, value in pairs)


def set_attributes(file: int | str, packed: bytes) -> None:
    """Gives a file exactly the attributes that `packed_attributes` has read."""
    if sys.platform != "linux":
        return
    fields = os.fsdecode(packed).split("\0")
    wanted = dict(zip(fields[::2], fields[1::2], strict=False))
    for name in {*attribute_names(file)} - wanted.keys():
        os.removexattr(file, name)
    for name in sorted(wanted, reverse=True):  # An access list may take the right to set others.
        os.setxattr(file, name, bytes.fromhex(wanted[name]))
