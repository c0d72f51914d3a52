"""Copies a file on APFS without taking space, by clonefile(2), which Python does not offer."""

from __future__ import annotations

import ctypes
import os
import stat
import sys
from functools import cache

assert sys.platform == "darwin"

_AT_FDCWD, _NO_OWNER_COPY = -2, 2
_LOCKS = stat.UF_IMMUTABLE | stat.UF_APPEND | stat.SF_IMMUTABLE | stat.SF_APPEND


def clone_to(source: int, name: str, folder: int | None) -> bool:
    """Makes the private file `name`. It fails on another volume, or on one that is not APFS."""
    # The clone of a locked file would be locked too, and could not be removed.
    if getattr(os.fstat(source), "st_flags", 0) & _LOCKS:
        return False
    at = _AT_FDCWD if folder is None else folder
    if _libc().fclonefileat(source, at, os.fsencode(name), _NO_OWNER_COPY):
        return False
    os.chmod(name, 0o600, dir_fd=folder)
    return True


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)
