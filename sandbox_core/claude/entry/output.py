"""The end of what a command printed, from which a refusal is explained."""

from __future__ import annotations

import fcntl
import os
import stat
import sys

_TAIL_BYTES = 16 << 10


def output_tail(fd: int) -> str:
    """Empty unless `fd` is a file, as it is for Bash. It was opened for writing only."""
    try:
        written = os.fstat(fd)
        if not stat.S_ISREG(written.st_mode) or not written.st_size:
            return ""
        with open(_reopen(fd), "rb") as file:
            if not os.path.samestat(written, os.fstat(file.fileno())):
                return ""
            tail = os.pread(file.fileno(), _TAIL_BYTES, max(written.st_size - _TAIL_BYTES, 0))
    except OSError:
        return ""
    return tail.decode(errors="replace")


def _reopen(fd: int) -> int:
    if sys.platform == "linux":
        return os.open(f"/proc/self/fd/{fd}", os.O_RDONLY)
    path = fcntl.fcntl(fd, fcntl.F_GETPATH, bytes(1024)).partition(b"\0")[0]
    return os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
