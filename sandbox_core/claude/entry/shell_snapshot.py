"""Gives commands a copy of Claude Code's shell snapshot that holds no secret.

The snapshot has the user's functions, aliases and PATH, and each command sources it first. The
real ones are hidden, since a function or an alias may have a token written in it.
"""

from __future__ import annotations

import os
import re
import threading
from pathlib import Path
from typing import TYPE_CHECKING

from sandbox_core.config.redaction.shell_text import without_secrets
from sandbox_core.fs import atomic
from sandbox_core.fs.links import real_path
from sandbox_core.fs.stamps import target_stamp
from sandbox_core.log import logged
from sandbox_core.policy.variables import SECRET_NAME

if TYPE_CHECKING:
    from sandbox_core.session.session import Session


class SnapshotCopy:
    """Keeps one session's copy up to date. Thread-safe."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._lock = threading.Lock()
        self._made_from: object = None
        self._copy = ""
        # No command can write this folder. Any other file is sourced as it is, if it can be read.
        self._folder = real_path(f"{session.place.config_dir}/shell-snapshots")

    def of(self, snapshot: str) -> str:
        """Return the file to source: the copy, or `snapshot` itself if a setting has opened it."""
        if not snapshot or self._session.settings().files.access(self._folder) != "hide":
            return snapshot
        with self._lock:
            source = (snapshot, target_stamp(snapshot))
            if source != self._made_from:
                self._copy = snapshot
                with logged(OSError):  # The shell passes over a snapshot that is gone, too.
                    if os.path.dirname(real_path(snapshot)) == self._folder:
                        self._copy = self._write(snapshot)
                    self._made_from = source
            return self._copy

    def _write(self, snapshot: str) -> str:
        session = self._session
        secrets = (value for name, value in session.environ.items() if re.search(SECRET_NAME, name))
        text = without_secrets(os.fsdecode(Path(snapshot).read_bytes()), secrets)
        copy = session.folder / "public" / os.path.basename(snapshot)
        atomic.replace(str(copy), os.fsencode(text))
        return str(copy)
