"""What the user has opened for this session. It is stored, so a restarted supervisor keeps it."""

from __future__ import annotations

import json
from pathlib import Path

from sandbox_core.policy.grants import Grant

VERSION = 1


class Additions:
    def __init__(self, path: Path) -> None:
        self._path = path
        stored = json.loads(path.read_bytes()) if path.exists() else {}
        self.grants = tuple(Grant(*pair) for pair in stored.get("grants", ()))
        self.directories: tuple[str, ...] = tuple(stored.get("directories", ()))

    def grant(self, grant: Grant) -> None:
        self.grants = tuple(dict.fromkeys((*self.grants, grant)))
        self._save()

    def add_directory(self, path: str) -> None:
        self.directories = tuple(dict.fromkeys((*self.directories, path)))
        self._save()

    def _save(self) -> None:
        grants = [(grant.kind, grant.target) for grant in self.grants]
        draft = self._path.with_suffix(".draft")
        draft.write_text(
            json.dumps({"version": VERSION, "grants": grants, "directories": self.directories})
        )
        draft.replace(self._path)
