"""Tells which build folders hold nothing but the commands' own output.

A rule such as `Read(./dist/**)` hides nothing from commands there that they did not write, so it
leaves such a folder to them, and their builds work. Any change that is made in it while no command
runs is the user's, and the folder is then hidden again.
"""

from __future__ import annotations

import json
import os
import threading
import time

from sandbox_core.fs import atomic, disk, nofollow
from sandbox_core.fs.walk import walk
from sandbox_core.host.place import Place
from sandbox_core.log import logged

_VERSION = 1
_MAX_FOLDERS = 1000


class BuildFolders:
    """One session's build folders. The project's sessions share what they know, in one file."""

    def __init__(self, place: Place) -> None:
        self._place = place
        self._folder = place.folders.project_state(place.root)
        self._file = str(self._folder / "build-folders.json")
        self._lock = threading.Lock()
        self.paths: frozenset[str] = frozenset()

    def claim(self, path: str) -> None:
        """Note that a command is making the folder `path`. Any thread may call it."""
        with self._lock:
            # A name that is free in the command's view may be taken behind a cover.
            if len(self.paths) < _MAX_FOLDERS and not disk.lexists(path):
                self.paths |= {path}

    def check(self) -> None:
        """Keep those that nobody has changed since a command ran. Call it while none runs."""
        found = frozenset(p for p, until in self._read().items() if _is_unchanged(p, until))
        if found != self.paths:
            self.paths = found

    def save(self) -> None:
        """Record that what they hold is the commands' work. Call it as the last job has ended."""
        if self.paths:
            times = self._read() | dict.fromkeys(self.paths, time.time_ns())
            folders = {path: until for path, until in times.items() if disk.lexists(path)}
            with logged(OSError):  # They are then hidden again.
                self._place.folders.make_private(self._folder)
                record = {"version": _VERSION, "folders": folders}
                atomic.replace(self._file, json.dumps(record).encode())

    def _read(self) -> dict[str, int]:
        """Each folder, with the time until which all changes in it were commands'."""
        if disk.lexists(self._file):
            with logged(OSError, ValueError, KeyError, TypeError, AttributeError):
                record = json.loads(nofollow.read(self._file).data)
                if record["version"] == _VERSION:
                    return {path: int(until) for path, until in record["folders"].items()}
        return {}


def _is_unchanged(folder: str, since: int) -> bool:
    """Whether `folder` is there, and nothing in it has been made, moved or changed since then."""
    with logged(OSError):
        for visit in walk(folder, None):
            entries = visit.entries()
            statuses = (os.fstat(visit.fd), *(os.lstat(e.name, dir_fd=visit.fd) for e in entries))
            if any(status.st_ctime_ns > since for status in statuses):
                return False
            visit.enter += [(e.name, None) for e in entries if e.is_dir(follow_symlinks=False)]
        return True
    return False
