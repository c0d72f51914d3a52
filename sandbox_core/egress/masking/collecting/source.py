"""Reads a file that holds secrets, without being led to another one by the sandbox."""

from __future__ import annotations

import os
import stat

from sandbox_core.egress.masking.collecting.reach import Writable
from sandbox_core.egress.masking.refusal import Unmaskable
from sandbox_core.policy.patterns import MAX_LINKS

MAX_FILE = 8 << 20
# O_PATH passes through a folder that may be entered but not listed. macOS has none.
_FOLDER = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


def fingerprint(path: str) -> tuple[object, ...]:
    """Differs once the file's content, or what its name leads to, has changed."""
    try:
        info = os.stat(path)
    except OSError as error:
        return (error.errno,)
    return os.path.realpath(path), info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns


def read_source(path: str, writable: Writable) -> tuple[str, bytes]:
    """The real path and the content. Raises FileNotFoundError or Unmaskable."""
    try:
        real = _resolve(path, writable)
        descriptor = _open_without_links(real)
    except FileNotFoundError:
        raise
    except OSError as error:
        raise Unmaskable(f"it cannot be read ({error.strerror})") from None
    try:
        info = os.fstat(descriptor)
        if not stat.S_ISREG(info.st_mode):
            raise Unmaskable("it is not a regular file", "Name each file in an entry of its own.")
        if info.st_nlink > 1 and writable(os.path.dirname(real)):
            raise Unmaskable("it is a hard link in a folder that commands can write")
        with open(descriptor, "rb", closefd=False) as file:
            content = file.read(MAX_FILE + 1)
    finally:
        os.close(descriptor)
    if len(content) > MAX_FILE:
        raise Unmaskable(f"it is over {MAX_FILE >> 20} MiB")
    return real, content


def _resolve(path: str, writable: Writable) -> str:
    """Follow the links that only the user can have made, as a dotfile manager does."""
    real, ahead, links = "/", path.split("/"), 0
    while ahead:
        step = os.path.normpath(os.path.join(real, ahead.pop(0)))
        if not os.path.islink(step):
            real = step
            continue
        if writable(real):
            fix = "Name the file itself in the entry."
            raise Unmaskable(f"{step} is a link in a folder that commands can write", fix)
        if (links := links + 1) > MAX_LINKS:
            raise Unmaskable("its links form a loop")
        target = os.readlink(step)
        real, ahead = "/" if target.startswith("/") else real, target.split("/") + ahead
    return real


def _open_without_links(real: str) -> int:
    """Name by name, so that a link put in since `_resolve` looked is an error."""
    *folders, name = real.split("/")[1:]
    folder = os.open("/", _FOLDER)
    try:
        for part in folders:
            above, folder = folder, os.open(part, _FOLDER, dir_fd=folder)
            os.close(above)
        # O_NONBLOCK: opening a named pipe would otherwise wait for a writer.
        return os.open(name or ".", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    finally:
        os.close(folder)
