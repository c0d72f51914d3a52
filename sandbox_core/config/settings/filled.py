"""Which settings files a session has seen content in, for a supervisor that takes it over."""

from __future__ import annotations

import json
from pathlib import Path

from sandbox_core.config.settings.reader import read_settings

VERSION = 1


class FilledFiles:
    """Names only: a settings file may hold secrets. With no `record`, nothing is stored."""

    def __init__(self, record: Path | None) -> None:
        self._record = record
        self.names: list[str] = read_settings(record).get("files", []) if record else []

    def update(self, names: list[str]) -> None:
        if self._record and names != self.names:
            draft = self._record.with_suffix(".draft")
            draft.write_text(json.dumps({"version": VERSION, "files": names}))
            draft.replace(self._record)
        self.names = names
