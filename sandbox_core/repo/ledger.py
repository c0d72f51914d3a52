"""What a project's sessions tell each other about whose repositories are whose."""

from __future__ import annotations

import fcntl
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from sandbox_core.config.place import Place
from sandbox_core.policy.patterns import PathPattern
from sandbox_core.repo import untrusted

VERSION = 1


@dataclass
class Record:
    """What one session's sandbox can write, and what there was the user's before it could."""

    roots: set[PathPattern] = field(default_factory=set)
    git_dirs: dict[str, list[str]] = field(default_factory=dict)  # with the marks of their findings
    pointers: dict[str, str | None] = field(default_factory=dict)
    project: str = ""  # a repository's worktrees share its git data, and so a ledger

    def covers(self, path: str) -> bool:
        return any(root.depth(path) is not None for root in self.roots)


class Ledger:
    """A session's record stays until it has swept for the last time, so a crash leaves it."""

    def __init__(self, place: Place) -> None:
        self._folders, self._project = place.folders, place.root
        self._made = place.folders.project_state(place.root) / "git/made"
        self._folder = place.folders.project_state(place.main_root) / "git"
        self._own: BinaryIO | None = None
        self._written = b""
        self._abandoned: list[tuple[Path, Record]] = []
        self.unswept: list[Record] = []  # of sessions that are running, or crashed
        self.read_others()
        self.made: frozenset[str] = frozenset()  # by the sandboxes of earlier sessions
        with suppress(FileNotFoundError):
            self.made = frozenset(_last(self._made.read_bytes()).get("git_dirs", ()))

    @property
    def is_alone(self) -> bool:
        return len(self.unswept) == len(self._abandoned)

    @property
    def has_crashed(self) -> bool:
        """Whether a session of this project ended without its last sweep."""
        return any(record.project == self._project for _, record in self._abandoned)

    def read_others(self) -> None:
        self.unswept, self._abandoned = [], []
        for path in self._folder.glob("*.session"):
            if self._own is None or str(path) != self._own.name:
                with suppress(FileNotFoundError):
                    self._load(path)

    def _load(self, path: Path) -> None:
        with path.open("rb") as file:
            if not (fields := _last(file.read())):
                return
            roots = {PathPattern(base, tuple(parts)) for base, parts in fields["roots"]}
            record = Record(roots, fields["git_dirs"], fields["pointers"], fields["project"])
            self.unswept.append(record)
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                self._abandoned.append((path, record))

    def write(self, record: Record) -> None:
        roots = sorted((root.base, root.parts) for root in record.roots)
        known = {"git_dirs": record.git_dirs, "pointers": record.pointers}
        line = _line(project=self._project, roots=roots, **known)
        if line == self._written:
            return
        if self._own is None:
            self._folders.make_private(self._folder)
            self._own = (self._folder / f"{os.urandom(8).hex()}.session").open("xb")
            fcntl.flock(self._own, fcntl.LOCK_EX)  # held for as long as the session lives
        self._own.write(line)
        self._own.flush()
        self._written = line

    def forget_abandoned(self) -> None:
        """Call it once what the crashed sessions left in this one's folders has been swept."""
        while self._abandoned:
            path, record = self._abandoned.pop()
            # That of another worktree had other folders, and waits for a session there.
            if record.project == self._project or not os.path.isdir(record.project):
                path.unlink(missing_ok=True)

    def close(self, made: Iterable[str], swept: bool) -> None:
        if self._own is None:
            return
        with self._own as file:
            self._own = None
            if (now := frozenset(made)) != self.made:
                listing = untrusted.Content(_line(git_dirs=sorted(now)))
                self._folders.make_private(self._made.parent)
                untrusted.replace(os.path.realpath(self._made), listing)
            if swept:
                Path(file.name).unlink(missing_ok=True)


def _line(**fields: object) -> bytes:
    return json.dumps({"version": VERSION, **fields}).encode() + b"\n"


def _last(text: bytes) -> dict[str, Any]:
    """The last whole line counts: a crash can cut one short."""
    for line in reversed(text.splitlines()):
        with suppress(ValueError):
            fields: dict[str, Any] = json.loads(line)
            return fields if fields.get("version") == VERSION else {}
    return {}
