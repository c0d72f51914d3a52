"""Where one project's records are, and how much of them stays.

    open/NAME                 a journal that is not sealed yet
    open/NAME.begun           the mark of an undo or a redo that has not finished
    records/NAME.KIND.BYTES   what a call, or an undo, changed
    files/NAME/N              the content that entry N had before
    spare/                    copies of large files that turned out not to be needed

NAME is START-SESSION-CALL-PART, so a listing is enough to order, choose and expire records.
"""

from __future__ import annotations

import json
import os
import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import NamedTuple

from sandbox_core.fs import atomic
from sandbox_core.host.place import Place
from sandbox_core.policy.model import Undo
from sandbox_core.policy.patterns import lineage
from sandbox_core.undo import journal
from sandbox_core.undo.journal import FILES, OPEN, SPARE
from sandbox_core.writes.held.store import HeldStore

VERSION = 3
RECORDS, BEGUN = "records", ".begun"
CALL, UNDO = "call", "undo"
DAY_NS = 86_400 * 10**9
# The store may grow by this share between two prunings.
_SLACK = 0.01
_MAX_NEWS = 10


class Name(NamedTuple):
    """The name of a record. A call has several parts if it went on after one was undone."""

    started: int
    session: str
    call: str
    part: int

    def __str__(self) -> str:
        return f"{self.prefix}-{self.part:016x}"

    @property
    def prefix(self) -> str:
        return f"{self.started:016x}-{self.session}-{self.call}"

    @classmethod
    def new(cls, session: str) -> Name:
        now = time.time_ns()
        return cls(now, session, os.urandom(4).hex(), now)

    @classmethod
    def parse(cls, text: str) -> Name | None:
        try:
            started, session, call, part = text.split("-")
            return cls(int(started, 16), session, call, int(part, 16))
        except ValueError:
            return None


class Listed(NamedTuple):
    """A saved record, as far as its file's name describes it."""

    name: Name
    kind: str
    size: int
    file: str


class UndoStore:
    """One project's folder of journals, records and content. Any change to it needs `locked`."""

    def __init__(self, place: Place) -> None:
        self._place = place
        self.folder = str(place.folders.project_state(place.root) / "undo")
        self.latest = f"{self.folder}/latest.json"
        self.added: list[int] = []  # the size of each record and spare since the last pruning
        self._pruned_to: Undo | None = None
        self._count = 0  # of the records at that time

    def make(self) -> None:
        for name in (OPEN, RECORDS, FILES, SPARE):
            self._place.folders.make_private(Path(self.folder, name))

    def locked(self, patience: float = 0) -> AbstractContextManager[None]:
        """The lock that the brokers take for each call, so that no write comes in between."""
        return HeldStore(self._place).between_calls(patience)

    def files(self, name: Name) -> str:
        return f"{self.folder}/{FILES}/{name}"

    def journal(self, name: Name) -> str:
        return f"{self.folder}/{OPEN}/{name}"

    def journals(self) -> list[Name]:
        return sorted(filter(None, map(Name.parse, self._names(OPEN))))

    def begun(self) -> list[Name]:
        marks = (each.removesuffix(BEGUN) for each in self._names(OPEN) if each.endswith(BEGUN))
        return sorted(filter(None, map(Name.parse, marks)))

    def listed(self) -> list[Listed]:
        """Oldest first."""
        return sorted(self._each(self._names(RECORDS)))

    def remove(self, name: Name, *files: str) -> None:
        """Removes a record or a journal. Its content goes last, so that no record lacks any."""
        for file in (*files, self.journal(name), self.journal(name) + BEGUN):
            with suppress(FileNotFoundError):
                os.unlink(file)
        self._remove_files(str(name))

    def is_disk_nearly_full(self) -> bool:
        try:
            return journal.room(self.folder) < 0
        except FileNotFoundError:
            return False

    def has_expired(self, limits: Undo) -> bool:
        """Whether any record is past its days. It needs no lock."""
        oldest = time.time_ns() - limits.days * DAY_NS
        return any(each.name.part < oldest for each in self._each(self._names(RECORDS)))

    def prune_if_grown(self, limits: Undo) -> None:
        """Prunes once the store has grown by a hundredth, as pruning reads every record's name."""
        many, much = _SLACK * self._count, _SLACK * limits.max_bytes
        has_grown = len(self.added) >= many or sum(self.added) >= much
        if has_grown or limits != self._pruned_to or self.is_disk_nearly_full():
            self.prune(limits)

    def prune(self, limits: Undo) -> None:
        """Removes the oldest records until the rest are within the limits.

        The newest stays whatever its size, unless the disk needs the room.
        """
        oldest = time.time_ns() - limits.days * DAY_NS
        # Only the names are sorted, by their PART, since a supervisor would never give back the
        # memory of thousands of `Listed`.
        unclaimed, total, oversized = set(self._names(FILES)), 0, []
        files = sorted(self._names(RECORDS), key=lambda file: file.partition(".")[0][-16:])
        self.added, self._pruned_to, self._count = [], limits, len(files)
        newest = None
        for newest in self._each(files):
            unclaimed.discard(str(newest.name))
            # An undo keeps all that it replaces, which must not push out what can still be undone.
            if newest.kind == UNDO and newest.size > limits.max_bytes:
                oversized.append(newest)
            else:
                total += newest.size
        for name in unclaimed.difference(self._names(OPEN)):  # a kill left it
            self._remove_files(name)
        spares = {name: int(name.rpartition(".")[2]) for name in self._names(SPARE)}
        total += sum(spares.values())
        for name, size in spares.items():
            path = f"{self.folder}/{SPARE}/{name}"
            is_over = total > limits.max_bytes or bool(oversized)
            if is_over or os.lstat(path).st_ctime_ns < oldest or self.is_disk_nearly_full():
                os.unlink(path)
                total -= size
        gone = [each for each in oversized if each != newest]
        for each in gone:
            self.remove(each.name, each.file)
        for each in (each for each in self._each(files) if each not in gone):
            is_over = total > limits.max_bytes and each != newest
            if not (is_over or each.name.part < oldest or self.is_disk_nearly_full()):
                break
            self.remove(each.name, each.file)
            total -= each.size

    def forget(self) -> None:
        for folder in (RECORDS, OPEN, SPARE):
            for name in self._names(folder):
                os.unlink(f"{self.folder}/{folder}/{name}")
        for name in self._names(FILES):
            self._remove_files(name)
        with suppress(FileNotFoundError):
            os.unlink(self.latest)

    def _each(self, files: Iterable[str]) -> Iterator[Listed]:
        for file in files:
            text, kind, size, *_ = (*file.split("."), "", "")
            if (name := Name.parse(text)) and size.isdecimal():
                yield Listed(name, kind, int(size), f"{self.folder}/{RECORDS}/{file}")

    def _remove_files(self, name: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(f"{self.folder}/{FILES}/{name}")

    def _names(self, folder: str) -> list[str]:
        try:
            return os.listdir(f"{self.folder}/{folder}")
        except FileNotFoundError:
            return []


def project_of(place: Place) -> Place:
    """Without git, or with its data just removed, only a store says where the project begins."""
    for folder in () if place.git_dir else lineage(place.start):
        if (place.folders.project_state(folder) / "undo").is_dir():
            return Place.find(folder, os.environ)
    return place


class Latest(NamedTuple):
    """The time and the calls of the last undo or redo, and the notices of the last few."""

    time: int = 0
    calls: Sequence[str] = ()
    news: Sequence[tuple[int, str]] = ()

    @classmethod
    def read(cls, store: UndoStore) -> Latest:
        try:
            with open(store.latest, "rb") as file:
                found = json.load(file)
            news = [(int(when), str(text)) for when, text in found["news"]]
            return cls(int(found["time"]), [*map(str, found["calls"])], news)
        except (FileNotFoundError, ValueError, KeyError, TypeError):  # nothing rests on it
            return cls()

    def follow_with(self, store: UndoStore, calls: list[str], told: str) -> None:
        """Records an undo or a redo of `calls`, and what the model is to be `told` of it."""
        now = time.time_ns()
        news = [*self.news, *([(now, told)] if told else [])][-_MAX_NEWS:]
        fields = {"version": VERSION, "time": now, "calls": calls, "news": news}
        atomic.replace(store.latest, json.dumps(fields).encode(), 0o600)
