"""Replaces a file, so that a reader, a kill or a full disk meets the old content or the new.

No link is followed, so each path has to be a real one.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sandbox_core.fs import disk, nofollow
from sandbox_core.fs.nofollow import Content
from sandbox_core.policy.patterns import join

# This ends the name of a file that is still being written. No command may open such a file.
DRAFT = ".pinfold-draft.lock"


def replace(
    path: str | os.PathLike[str],
    content: Content | bytes,
    mode: int | None = None,
    *,
    draft: str | None = None,
    durable: bool = False,
) -> None:
    """Put a new file at `path`, whatever was there.

    It is first written at `draft`, or else at a random name beside `path`. With `durable`, it keeps
    the old file's owner, and is flushed so that it survives a crash.
    """
    target = os.fspath(path)
    flags, first_mode = os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666 if mode is None else 0o600
    with _renamed_to(target, draft) as fresh, nofollow.regular(fresh, flags, first_mode) as fd:
        if durable and (old := disk.status(target)):
            with suppress(PermissionError):  # Only root may give a file away.
                _give(fd, old)
        if mode is not None:
            os.fchmod(fd, mode)
        nofollow.write_open(fd, Content(content) if isinstance(content, bytes) else content)
        if durable:
            os.fsync(fd)


def rewrite(path: str, content: Content) -> None:
    """Replace a file and keep its mode. Whoever had it open can no longer change `path`."""
    old = disk.status(path)
    replace(path, content, stat.S_IMODE(old.st_mode) if old and stat.S_ISREG(old.st_mode) else None)


def replace_link(path: str, target: str | os.PathLike[str]) -> None:
    with _renamed_to(path, None) as fresh, nofollow.parent(fresh) as (folder, name):
        os.symlink(target, name, dir_fd=folder)


def _give(fd: int, old: os.stat_result) -> None:
    """Give the open file the owner and the group of `old`."""
    new = os.fstat(fd)
    if (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid):
        os.fchown(fd, old.st_uid, old.st_gid)


@contextmanager
def _renamed_to(path: str, draft: str | None) -> Iterator[str]:
    """Yield a free name to write, and then rename it to `path`. An error removes it instead."""
    if draft:
        nofollow.remove(draft)  # A kill may have left one.
    fresh = draft or join(os.path.dirname(path), os.urandom(6).hex() + DRAFT)
    try:
        yield fresh
        with nofollow.parent(fresh) as (source, old), nofollow.parent(path) as (folder, name):
            os.rename(old, name, src_dir_fd=source, dst_dir_fd=folder)  # noqa: TID251
    except BaseException:
        nofollow.remove(fresh)
        raise
