"""Telling what the disk says of a path from a failure to find out, and the words for the latter."""

from __future__ import annotations

import errno
import os

from sandbox_core.policy.decision import PinfoldError, printable

# These are facts about a path. After any other error, nothing is known of it.
_ANSWERS = frozenset((
    errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.EPERM, errno.ELOOP, errno.ENAMETOOLONG,
    errno.EINVAL, errno.EISDIR, errno.ENXIO, errno.EFBIG, errno.EILSEQ, errno.EOPNOTSUPP,
))  # fmt: skip
_FULL = {errno.ENOSPC: "is full", errno.EDQUOT: "is over its quota"}
_FEW_BLOCKS = 64  # a write that fails may give back what it had taken


class DiskFault(PinfoldError):
    """Not an OSError, so that no handler for an absent file takes it for one."""

    def __init__(self, path: str | os.PathLike[str], cause: str | None) -> None:
        self.cause = cause or "unknown error"
        fix = "Try again when that disk or mount works."
        super().__init__(printable(f"cannot check {os.fspath(path)}: {self.cause}. {fix}"))


def is_fault(error: OSError) -> bool:
    return error.errno not in _ANSWERS


def raise_if_fault(error: OSError, path: str | os.PathLike[str]) -> None:
    """For a handler that is about to take `error` to mean that nothing is there."""
    if is_fault(error):
        raise DiskFault(path, error.strerror) from None


def describe(error: BaseException, *folders: str) -> str:
    """`folders` are where a write may have failed that names no file."""
    if isinstance(error, PinfoldError):
        return str(error)
    if not isinstance(error, OSError):
        return printable(f"internal error: {type(error).__name__}: {error}")
    if error.errno in _FULL and (folder := _full_folder(error, folders)):
        return _no_room(folder, _FULL[error.errno])
    return printable(str(error))


def lack_of_room(folder: str) -> str:
    """The words for a full disk, if `folder` is on one."""
    return _no_room(folder, _FULL[errno.ENOSPC]) if _is_full(folder) else ""


def _no_room(folder: str, state: str) -> str:
    return printable(f"the disk that holds {folder} {state}. Free some space and try again.")


def _full_folder(error: OSError, folders: tuple[str, ...]) -> str | None:
    if isinstance(error.filename, str | os.PathLike) and os.path.isabs(error.filename):
        return str(os.path.dirname(error.filename))
    if error.errno == errno.EDQUOT:  # which free space does not show
        return " or ".join(map(os.path.abspath, folders))
    return next(map(os.path.abspath, filter(_is_full, folders)), None)


def _is_full(folder: str) -> bool:
    try:
        space = os.statvfs(folder)
    except OSError:
        return False
    return space.f_bavail < _FEW_BLOCKS or bool(space.f_files and not space.f_favail)
