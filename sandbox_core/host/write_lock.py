"""Changing a file of the user's, or a record of pinfold's, under the lock that writers share."""

from __future__ import annotations

import errno
import os
import stat
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from pathlib import Path
from typing import ParamSpec, TypeVar

from sandbox_core.fs import atomic, disk
from sandbox_core.fs.links import real_path
from sandbox_core.host.folders import Folders
from sandbox_core.policy.decision import PinfoldError, printable

LOCK_SECONDS = 30
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
_only_looking = threading.local()


def seldom_writing(work: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorate a function that seldom writes, so that it first runs without the lock.

    The lock's library is slow to load. At its first write or error, the function starts over and
    takes the lock. So it must make each of its changes through `replace_file`.
    """

    @wraps(work)
    def tried(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        _only_looking.now = True
        try:
            with suppress(PinfoldError):
                return work(*args, **kwargs)
        finally:
            _only_looking.now = False
        return work(*args, **kwargs)

    return tried


@contextmanager
def locked(folders: Folders) -> Iterator[None]:
    """Hold the one lock that all of a user's writers share. A thread may take it again."""
    if getattr(_only_looking, "now", False):
        yield
        return
    from filelock import FileLock, Timeout

    # In the private folder, so that no sandbox can hold it and no project gains a lock file.
    path = folders.private / "write.lock"
    try:
        folders.make_private(folders.private)
        held = FileLock(path, is_singleton=True).acquire(LOCK_SECONDS, poll_interval=0.01)
    except Timeout:
        message = f"another pinfold has held {path} for {LOCK_SECONDS} s. Try again when it ends."
        raise PinfoldError(printable(message)) from None
    except OSError as error:
        if "PINFOLD_SANDBOX" in os.environ:
            raise PinfoldError("a sandbox cannot do this. Run it in your own terminal.") from None
        raise _cannot_write(path, error) from None
    with held:
        yield


def replace_file(path: Path, data: bytes, folders: Folders, mode: int | None = None) -> None:
    """Give `path` new content. A link stays a link, and without `mode` a file keeps its own."""
    if getattr(_only_looking, "now", False):
        raise PinfoldError(printable(f"cannot write {path} without the lock."))
    target = Path(real_path(path))
    with locked(folders):
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            if mode is None and (old := disk.status(str(target))):
                mode = stat.S_IMODE(old.st_mode)
            try:
                # The new content is written where no sandbox can open it, and a kill leaves no
                # litter.
                draft = real_path(folders.private / "draft")
                atomic.replace(target, data, mode, draft=draft, durable=True)
            except OSError as error:
                if error.errno != errno.EXDEV:
                    raise
                beside = str(target.with_name(f".{target.name}{atomic.DRAFT}"))
                atomic.replace(target, data, mode, draft=beside, durable=True)
        except OSError as error:
            raise _cannot_write(path, error) from None


def _cannot_write(path: Path, error: OSError) -> PinfoldError:
    return PinfoldError(printable(f"cannot write {path}: {error.strerror}. It is unchanged."))
