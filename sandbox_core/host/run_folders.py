"""The folder of a session that has no supervisor, such as `pinfold run`'s."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sandbox_core.fs.links import real_path
from sandbox_core.fs.walk import remove_tree
from sandbox_core.host.folders import Folders
from sandbox_core.log import logged


@contextmanager
def temporary_folder(folders: Folders) -> Iterator[Path]:
    """Make a session's folder, and remove it afterwards.

    It is locked while it is in use, so a later start can recognise and remove what a crash left.
    """
    runs = folders.make_private(folders.private / "runs")
    with _locked(runs, fcntl.LOCK_EX):
        for other in runs.iterdir():
            with logged(OSError), _locked(other, fcntl.LOCK_EX | fcntl.LOCK_NB):
                remove_folder(other)
        folder = runs / os.urandom(4).hex()
        folder.mkdir(0o700)
        held = os.open(folder, os.O_RDONLY)
        fcntl.flock(held, fcntl.LOCK_EX)
    try:
        yield folder
    finally:
        remove_folder(folder)
        os.close(held)


def announce(folder: Path, project: str) -> None:
    """Record the session's project in its folder, so that `running_in` finds it."""
    (folder / "project").write_bytes(os.fsencode(project))


def running_in(folders: Folders, project: str) -> Iterator[Path]:
    """Yield the folder of each such session that is running in `project`."""
    for note in folders.private.glob("runs/*/project"):
        try:
            ours = os.fsdecode(note.read_bytes()) == project
            with _locked(note.parent, fcntl.LOCK_SH | fcntl.LOCK_NB):
                continue  # Nobody holds its lock, so a crash left it.
        except BlockingIOError:
            if ours:
                yield note.parent
        except FileNotFoundError:  # The session has just ended.
            continue


def remove_folder(folder: Path) -> None:
    """Remove a session's folder once its sandbox has ended, as far as that can be done."""
    with logged(OSError):
        remove_tree(os.path.join(real_path(folder.parent), folder.name))


@contextmanager
def _locked(folder: Path, how: int) -> Iterator[None]:
    fd = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(fd, how)
        yield
    finally:
        os.close(fd)
