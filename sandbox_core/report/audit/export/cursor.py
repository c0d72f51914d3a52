"""How much of one project's audit log one collector has taken."""

from __future__ import annotations

import hashlib
import json
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from sandbox_core.fs import atomic
from sandbox_core.report.audit.audit_log import log_files

VERSION = 1


@dataclass(frozen=True)
class Line:
    file: str
    beginning: str  # a digest of the file's first line: one that was begun anew is another file
    end: int
    data: bytes


class Cursor:
    """The stored position of one collector in one log.

    It has an offset for each file, since a session may still write to an older one.
    """

    def __init__(self, folder: Path, url: str) -> None:
        self.folder = folder
        self.file = folder / f"sent-{_digest(url.encode())}.json"
        self.project = ""
        self.problem = ""  # What went wrong with the last attempt to send, if anything.
        self.not_before = 0.0  # The collector has asked for no request until this time.
        self.dropped = 0  # It has refused this many entries for good, which stay in the log.
        self.last_drop = (0.0, "")  # This has the time and the cause.
        self._sent: dict[str, tuple[str, int]] = {}
        try:
            content = json.loads(self.file.read_bytes())
            if content["version"] == VERSION:
                self._sent = {n: (str(b), int(end)) for n, (b, end) in content["files"].items()}
                self.project, self.problem = str(content["project"]), str(content["problem"])
                self.not_before = float(content.get("notBefore", 0))
                self.dropped = int(content.get("dropped", 0))
                when, cause = content.get("lastDrop", self.last_drop)
                self.last_drop = float(when), str(cause)
        except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
            pass  # Without a readable cursor, everything is sent again, which loses nothing.

    def unsent(self) -> Iterator[Line]:
        """The whole lines that the collector has not taken, oldest first."""
        for file in log_files(self.folder):
            try:
                stream = file.open("rb")
            except FileNotFoundError:  # a session pruned it
                continue
            with stream:
                beginning = _digest(first := stream.readline())
                if not first.endswith(b"\n"):
                    continue
                known, end = self._sent.get(file.name, ("", 0))
                end = stream.seek(end if known == beginning else 0)
                for data in stream:
                    if not data.endswith(b"\n"):  # still being written
                        break
                    end += len(data)
                    yield Line(file.name, beginning, end, data)

    def is_behind(self) -> bool:
        return next(self.unsent(), None) is not None

    def advance(self, lines: list[Line]) -> None:
        self._sent |= {line.file: (line.beginning, line.end) for line in lines}

    def drop(self, count: int, cause: str) -> None:
        self.dropped += count
        self.last_drop = time.time(), cause

    def save(self) -> None:
        names = {file.name for file in log_files(self.folder)}
        files = {name: place for name, place in self._sent.items() if name in names}
        content = {"version": VERSION, "project": self.project, "problem": self.problem}
        drops = {"dropped": self.dropped, "lastDrop": self.last_drop}
        data = json.dumps(
            {**content, **drops, "notBefore": self.not_before, "files": files}
        ).encode()
        atomic.replace(self.file, data, 0o600, draft=f"{self.file}{atomic.DRAFT}", durable=True)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
