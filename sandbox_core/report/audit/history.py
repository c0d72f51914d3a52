"""Reads a project's audit log."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sandbox_core.report.audit.audit_log import VERSION, log_files

Record = dict[str, Any]


class History:
    """Remembers how far it has read, so that it can follow a log that sessions still write."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._offsets: dict[tuple[Path, bytes], int] = {}
        self.unreadable = 0  # lines that are torn, or of another version

    def unread(self) -> Iterator[Record]:
        """The entries added since the last call, oldest first."""
        for file in log_files(self._folder):
            for line in self._lines(file):
                if (record := _parse(line)) is not None:
                    yield record
                elif line.strip():
                    self.unreadable += 1

    def _lines(self, file: Path) -> Iterator[bytes]:
        try:
            stream = file.open("rb")
        except FileNotFoundError:  # a session pruned it
            return
        with stream:
            key = (file, stream.readline())  # a file that was deleted and begun anew is another
            stream.seek(self._offsets.setdefault(key, 0))
            for line in stream:
                if not line.endswith(b"\n"):  # still being written
                    return
                self._offsets[key] += len(line)
                yield line


def _parse(line: bytes) -> Record | None:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return None
    if not isinstance(record, dict) or record.get("v") != VERSION:
        return None
    return record if all(isinstance(record.get(key), str) for key in ("time", "kind")) else None
