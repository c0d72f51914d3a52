"""Replacing a file so that a reader, a kill or a full disk meets the old content or the new."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sandbox_core.host.folders import Folders
from sandbox_core.policy.decision import PinfoldError, printable

LOCK_SECONDS = 30


@contextmanager
def locked(folders: Folders) -> Iterator[None]:
    """Hold the one lock that all of a user's writers share. A thread may take it again."""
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
    target = Path(os.path.realpath(path))
    with locked(folders):
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                # Drafted where no sandbox can open it, and where a kill leaves no litter.
                _draft_and_rename(folders.private / "draft", target, data, mode)
            except OSError as error:
                if error.errno != errno.EXDEV:
                    raise
                _draft_and_rename(target.with_name(f".{target.name}.pinfold"), target, data, mode)
        except OSError as error:
            raise _cannot_write(path, error) from None


def _cannot_write(path: Path, error: OSError) -> PinfoldError:
    return PinfoldError(printable(f"cannot write {path}: {error.strerror}. It is unchanged."))


def _draft_and_rename(draft: Path, target: Path, data: bytes, mode: int | None) -> None:
    draft.unlink(missing_ok=True)
    old = target.stat() if target.exists() else None
    if mode is None and old:
        mode = stat.S_IMODE(old.st_mode)
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    try:
        with open(os.open(draft, flags, 0o666 if mode is None else 0o600), "wb") as file:
            file.write(data)
            file.flush()
            if old:
                with suppress(OSError):  # only root may give a file away
                    os.fchown(file.fileno(), old.st_uid, old.st_gid)
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)
