"""Tells when looks at a few paths are worth repeating, so that a quiet disk costs nothing."""

from __future__ import annotations

import os

from sandbox_core.fs import disk
from sandbox_core.fs.links import resolve
from sandbox_core.fs.watcher import Watcher


class NameWatch:
    """Watch first, and then look. A change to a file's content is not noticed."""

    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._names: set[tuple[str, str]] = set()  # an empty name stands for all
        self._watched: set[str] = set()
        self._is_blind = False
        self._notices = 0

    def version(self) -> int:
        """The same until one of the names may have come or gone. Drain the watcher first."""
        self._notices += self._is_blind
        return self._notices

    def add(self, path: str) -> str:
        """Watch each name on the way to `path`. Returns the real path."""
        return resolve(path, stop=lambda step: self._watch(*os.path.split(step))).path

    def add_entries(self, folder: str) -> None:
        self._watch(self.add(folder), "")

    def notice(self, folder: str, name: str, is_folder: bool) -> None:
        if not name or not self._names.isdisjoint(((folder, name), (folder, ""))):
            self._notices += 1
            self._watched.clear()  # a name may now mean another folder

    def _watch(self, folder: str, name: str) -> None:
        self._names.add((folder, name))
        if folder not in self._watched:
            self._watched.add(folder)
            if disk.is_folder(folder) and not self._watcher.watch(folder, self):
                self._is_blind = True
