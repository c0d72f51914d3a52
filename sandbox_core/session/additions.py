"""What the user has opened for one session.

It is stored, so a restarted supervisor keeps it, and the user's terminal can add to it.
"""

from __future__ import annotations

import json
import threading
from pathlib import Path

from sandbox_core.fs import atomic
from sandbox_core.fs.stamps import target_stamp
from sandbox_core.policy.grants import Grant

VERSION = 1


class Additions:
    """The grants and the added directories of the session in `folder`. Thread-safe."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "additions.json"
        self._lock = threading.RLock()
        self._stamp: object = None
        self.grants: tuple[Grant, ...] = ()
        self.directories: tuple[str, ...] = ()
        self.refresh()

    def refresh(self) -> None:
        with self._lock:
            if (now := target_stamp(str(self._path))) and now != self._stamp:
                stored = json.loads(self._path.read_bytes())
                self.grants = tuple(Grant(*pair) for pair in stored["grants"])
                self.directories, self._stamp = tuple(stored["directories"]), now

    def share_with(self, folder: Path) -> None:
        """Makes the session in `folder` read these additions as its own."""
        (folder / self._path.name).unlink(missing_ok=True)
        (folder / self._path.name).symlink_to(self._path)

    def grant(self, grant: Grant) -> None:
        with self._lock:
            self._save((*self.grants, grant), self.directories)

    def revoke(self, *grants: Grant) -> bool:
        """Removes the grants, read-only or not. Returns whether any of them was there."""
        named = {grant[:2] for grant in grants}
        with self._lock:
            self.refresh()
            kept = tuple(grant for grant in self.grants if grant[:2] not in named)
            if found := kept != self.grants:
                self._save(kept, self.directories)
        return found

    def add_directory(self, path: str) -> None:
        with self._lock:
            self._save(self.grants, (*self.directories, path))

    def _save(self, grants: tuple[Grant, ...], directories: tuple[str, ...]) -> None:
        stored = {
            "version": VERSION,
            "grants": [
                grant[:3] if grant.read_only else grant[:2] for grant in dict.fromkeys(grants)
            ],
            "directories": [*dict.fromkeys(directories)],
        }
        atomic.replace(self._path, json.dumps(stored).encode())
        self.refresh()
