"""Reports of changes to a folder's entries, so that a tree has to be walked only once."""

from __future__ import annotations

import os
from typing import Protocol

from sandbox_core.fs import disk
from sandbox_core.fs.links import resolve


class WatchListener(Protocol):
    """What a watcher reports to."""

    def notice(self, folder: str, name: str, is_folder: bool) -> None:
        """Take note that `name` came or went. If it is empty, anything below `folder` may have.

        An empty name with `is_folder` means that only the folder's own entries changed, and that it
        is still watched.
        """


class Watcher(Protocol):
    """A platform's way to watch folders: inotify, kqueue or FSEvents."""

    def watch(self, folder: str, listener: WatchListener) -> bool:
        """Begin to watch. If this returns False, the listener must look for itself each time."""

    def unwatch(self, folder: str, listener: WatchListener) -> None: ...

    def drain(self) -> None:
        """Tell the listeners of every change made before this call."""

    def poll(self) -> None:
        """As `drain`, but without waiting for changes that are still on their way."""

    def descriptors(self) -> list[int]:
        """The descriptors that become readable when there is something to drain."""

    def close(self) -> None: ...


class Blind:
    """A watcher that watches nothing, for a system that has none or has run out."""

    def watch(self, folder: str, listener: WatchListener) -> bool:
        return False

    def unwatch(self, folder: str, listener: WatchListener) -> None:
        return None

    def drain(self) -> None:
        return None

    poll = drain

    def descriptors(self) -> list[int]:
        return []

    def close(self) -> None:
        return None


class Once(Blind):
    """A watcher for a caller that looks only once, and so need not prepare a second look."""

    def watch(self, folder: str, listener: WatchListener) -> bool:
        return True


class NameWatch:
    """Tells when it is worth looking at a few paths again, so that a quiet disk costs nothing.

    Add a path before looking at it, or a change in between is missed. It notices names that come
    and go, and not changes to a file's content.
    """

    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._names: set[tuple[str, str]] = set()  # An empty name stands for all in its folder.
        self._watched: set[str] = set()
        self._is_blind = False
        self._notices = 0

    def version(self) -> int:
        """A number that changes when a watched name may have. Drain the watcher first."""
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
            self._watched.clear()  # A name may now mean another folder.

    def _watch(self, folder: str, name: str) -> None:
        self._names.add((folder, name))
        if folder not in self._watched:
            self._watched.add(folder)
            if disk.is_folder(folder) and not self._watcher.watch(folder, self):
                self._is_blind = True
