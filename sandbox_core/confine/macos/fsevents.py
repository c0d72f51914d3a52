"""The Watcher for files' content on macOS, by FSEvents, through watchdog.

kqueue on a folder misses a write in place. FSEvents reports that, but only after a delay. So
`drain` makes a file of its own, and once that is reported, every earlier change has been too.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Sequence
from typing import Any

from watchdog.observers.api import EventQueue, ObservedWatch
from watchdog.observers.fsevents import FSEventsEmitter

from sandbox_core.fs import disk, nofollow
from sandbox_core.fs.atomic import DRAFT
from sandbox_core.fs.watcher import WatchListener
from sandbox_core.log import logged
from sandbox_core.policy.patterns import inside, lineage

_PATIENCE, _TRIES = 0.25, 4  # The first of these is in seconds.
_MAX_PATHS = 100_000  # Past this many changes, a walk is as quick.


class _FolderEvents(FSEventsEmitter):
    """The changes below one folder. It takes the raw events, as only those tell of lost ones."""

    def __init__(self, root: str) -> None:
        super().__init__(EventQueue(), ObservedWatch(root, recursive=True))
        self.root, self.is_broken = root, False
        self._arrived = threading.Condition()
        self._paths: set[str] = set()
        self._has_lost = False
        self._marker = ""
        self._silences = 0  # So many times in a row, no marker was reported.

    def queue_events(self, timeout: Any, events: Sequence[Any]) -> None:  # type: ignore[override]
        with self._arrived:
            for event in events:
                self._has_lost |= event.must_scan_subdirs or len(self._paths) > _MAX_PATHS
                self._has_lost |= event.is_mount or event.is_unmount
                self.is_broken |= event.is_root_changed
                if event.path == self._marker:
                    self._marker = ""
                elif not (self._has_lost or event.path.endswith(DRAFT)):
                    self._paths.add(event.path)
            self._arrived.notify()

    def take(self, waits: bool) -> set[str] | None:
        """The paths that have changed, or None if any may have."""
        is_current = not waits
        with logged(OSError):
            if waits and not self.is_broken:  # A stream that is slow to start misses a marker.
                is_current = any(self._catch_up() for _ in range(_TRIES))
                self._silences = 0 if is_current else self._silences + 1
                self.is_broken |= self._silences >= _TRIES
        with self._arrived:
            paths, self._paths = self._paths, set()
            has_lost, self._has_lost = self._has_lost, False
        return paths if is_current and not (has_lost or self.is_broken) else None

    def _catch_up(self) -> bool:
        # Editors and dev servers do not watch git's folder.
        folder = git if disk.is_folder(git := f"{self.root}/.git") else self.root
        marker = f"{folder}/{os.getpid()}-{time.monotonic_ns()}{DRAFT}"
        with self._arrived:
            nofollow.create(marker)
            self._marker = marker
            try:
                return self._arrived.wait_for(lambda: not self._marker, _PATIENCE)
            finally:
                nofollow.remove(marker)


class FSEvents:
    def __init__(self) -> None:
        # Another disk may be remote, and raise no event for a change at the far end.
        self._devices = {os.stat(folder).st_dev for folder in ("/", "/var")}
        self._streams: list[_FolderEvents] = []
        self._listeners: dict[str, WatchListener] = {}

    def watch(self, folder: str, listener: WatchListener) -> bool:
        """It serves one listener for each folder."""
        with logged(OSError, RuntimeError):
            if os.lstat(folder).st_dev not in self._devices:
                return False
            stream = next((each for each in self._streams if inside(folder, each.root)), None)
            if stream is None:
                (stream := _FolderEvents(folder)).start()
                self._streams.append(stream)
                stream.is_broken |= stream.take(waits=True) is None
            self._listeners[folder] = listener
            return not stream.is_broken
        return False

    def unwatch(self, folder: str, listener: WatchListener) -> None:
        self._listeners.pop(folder, None)

    def drain(self) -> None:
        self._take(waits=True)

    def poll(self) -> None:
        self._take(waits=False)

    def descriptors(self) -> list[int]:
        return []

    def close(self) -> None:
        while self._streams:
            with logged(Exception):
                self._streams.pop().stop()

    def _take(self, waits: bool) -> None:
        for stream in self._streams:
            if (paths := stream.take(waits)) is None:
                for folder, listener in self._listeners.items():
                    if inside(folder, stream.root):
                        listener.notice(folder, "", False)
            for path in paths or ():
                self._report(path)

    def _report(self, path: str) -> None:
        """Tells the nearest folder. It is listed too, as a name may be spelled in other ways."""
        for below in lineage(path):
            folder, _, name = below.rpartition("/")
            if listener := self._listeners.get(folder):
                listener.notice(folder, "", True)
                listener.notice(folder, name, False)
                return
