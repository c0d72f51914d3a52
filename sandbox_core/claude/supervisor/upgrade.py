"""Noticing that pinfold was upgraded under a live session.

A supervisor goes on with the code that it started with, since replacing it would end the
session's servers and jobs. It gives way only when it no longer can go on.
"""

from __future__ import annotations

from sandbox_core.fs.stamps import target_stamp
from sandbox_core.host.folders import Folders


class Installation:
    def __init__(self, folders: Folders) -> None:
        self._runtime_file = str(folders.runtime)
        self._runtime = _stamp(self._runtime_file)
        self._code = _stamp(__file__)

    def superseded(self) -> bool:
        """The hooks may now run another version."""
        return _stamp(self._runtime_file) != self._runtime

    def gone(self) -> bool:
        """What this process has yet to import is missing, or is another version's."""
        return _stamp(__file__) != self._code


def _stamp(path: str) -> tuple[int, int] | None:
    """Not its change time, which moves when an installer makes another hard link to it."""
    return (found.inode, found.modified) if (found := target_stamp(path)) else None
