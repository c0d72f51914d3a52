"""Tells an error that is a fact about a path from a failure of the disk, and words the latter."""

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
_FEW_BLOCKS = 64  # A full disk may show a few, since a failed write gives back what it took.


class DiskFault(PinfoldError):
    """A path could not be checked. It is no OSError, so that no handler takes it for absence."""

    def __init__(self, path: str | os.PathLike[str], cause: str | None) -> None:
        self.cause = cause or "unknown error"
        fix = "Try again when that disk or mount works."
        super().__init__(printable(f"cannot check {os.fspath(path)}: {self.cause}. {fix}"))


def is_fault(error: OSError) -> bool:
    return error.errno not in _ANSWERS


def raise_if_fault(error: OSError, path: str | os.PathLike[str]) -> None:
    """Raise DiskFault, unless `error` may be taken to mean that nothing is at `path`."""
    if is_fault(error):
        raise DiskFault(path, error.strerror) from None


def describe(error: BaseException, *folders: str) -> str:
    """Word any error for the user. A full disk is sought in `folders`, if no file is named."""
    if isinstance(error, PinfoldError):
        return str(error)
    if not isinstance(error, OSError):
        return printable(f"internal error: {type(error).__name__}: {error}")
    if error.errno in _FULL and (folder := _full_folder(error, folders)):
        return _no_room(folder, _FULL[error.errno])
    return printable(str(error))


def lack_of_room(folder: str) -> str:
    """The message for a full disk if `folder` is on one, and otherwise an empty string."""
    return _no_room(folder, _FULL[errno.ENOSPC]) if _is_full(folder) else ""


def _no_room(folder: str, state: str) -> str:
    return printable(f"the disk that holds {folder} {state}. Free some space and try again.")


def _full_folder(error: OSError, folders: tuple[str, ...]) -> str | None:
    if isinstance(error.filename, str | os.PathLike) and os.path.isabs(error.filename):
        return str(os.path.dirname(error.filename))
    if error.errno == errno.EDQUOT:  # A disk that is over its quota still shows free space.
        return " or ".join(map(os.path.abspath, folders))
    return next(map(os.path.abspath, filter(_is_full, folders)), None)


def _is_full(folder: str) -> bool:
    try:
        space = os.statvfs(folder)
    except OSError:
        return False
    return space.f_bavail < _FEW_BLOCKS or bool(space.f_files and not space.f_favail)
