"""Looks at paths, and raises DiskFault where `os.path` would take an I/O error for absence.

A mount that is down counts as empty, since the survey shuts all of it.
"""

from __future__ import annotations

import os
import stat

from sandbox_core.fs.faults import raise_if_fault
from sandbox_core.fs.links import outage_through_links
from sandbox_core.fs.remote_mounts import outage


def status(path: str, *, follow: bool = False) -> os.stat_result | None:
    """The result of `lstat`, or of `stat` with `follow`. It is None if nothing is to be seen."""
    if (outage_through_links if follow else outage)(path):
        return None
    try:
        return os.stat(path) if follow else os.lstat(path)
    except OSError as error:
        raise_if_fault(error, path)
        return None


def kind(path: str, *, follow: bool = False) -> int:
    """The file type, as in stat.S_IFMT, or 0 when there is nothing to see."""
    found = status(path, follow=follow)
    return stat.S_IFMT(found.st_mode) if found else 0


def lexists(path: str) -> bool:
    return status(path) is not None


def is_file(path: str) -> bool:
    return kind(path, follow=True) == stat.S_IFREG


def is_folder(path: str) -> bool:
    return kind(path, follow=True) == stat.S_IFDIR


def entries(folder: str) -> list[os.DirEntry[str]]:
    """What `folder` holds, which is nothing if it is absent or may not be listed."""
    if outage_through_links(folder):
        return []
    try:
        with os.scandir(folder) as listing:
            return list(listing)
    except OSError as error:
        raise_if_fault(error, folder)
        return []
