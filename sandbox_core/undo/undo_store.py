"""Where one project's records are. `pruning` decides how much of them stays.

    open/NAME                 a journal that is not sealed yet
    open/NAME.begun           the mark of an undo or a redo that has not finished
    records/NAME.KIND.BYTES   what a call, or an undo, changed. Pruning adds the bytes of each rank
    files/NAME/N              the content that entry N had before
    spare/                    copies of large files that turned out not to be needed
    shadow/                   copies of the files as they are now, if there is no broker
    made                      the files that calls have written (see `ranks`)
    days                      when each of the latest days of use began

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
from sandbox_core.fs.walk import remove_tree
from sandbox_core.host.place import Place
from sandbox_core.log import logged
from sandbox_core.policy.patterns import lineage
from sandbox_core.undo import keeping
from sandbox_core.undo.journal import FILES, OPEN, Journal
from sandbox_core.undo.keeping import IS_FULL, SPARE
from sandbox_core.writes.held.store import HeldStore

VERSION = 3
RECORDS, BEGUN = "records", ".begun"
SHADOW_SESSIONS = "shadow/sessions"
CALL, UNDO = "call", "undo"
DAY_NS = 86_400 * 10**9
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
    ranked: tuple[int, ...] = ()  # The bytes of each rank, once `ranks` has counted them.


class UndoStore:
    """One project's folder of journals, records and content. Any change to it needs `locked`."""

    def __init__(self, place: Place) -> None:
        self.place = place
        self.folder = str(place.folders.project_state(place.root) / "undo")
        self.shadow = f"{self.folder}/shadow"
        self.latest = f"{self.folder}/latest.json"
        self.added: list[int] = []  # This has the size of each record and spare since a pruning.

    def make(self) -> None:
        for name in (OPEN, RECORDS, FILES, SPARE):
            self.place.folders.make_private(Path(self.folder, name))

    def locked(self, patience: float = 0) -> AbstractContextManager[None]:
        """The lock that the brokers take for each call, so that no write comes in between."""
        return HeldStore(self.place).between_calls(patience)

    def files(self, name: Name) -> str:
        return f"{self.folder}/{FILES}/{name}"

    def journal(self, name: Name) -> str:
        return f"{self.folder}/{OPEN}/{name}"

    def record_file(self, name: Name, kind: str, *sizes: int) -> str:
        return ".".join((f"{self.folder}/{RECORDS}/{name}", kind, *map(str, sizes)))

    def relabel(self, file: str, name: Name, kind: str, *sizes: int) -> str:
        """Gives a record's file the name that says these sizes, and returns that."""
        os.rename(file, new := self.record_file(name, kind, *sizes))  # noqa: TID251
        return new

    def begin_journal(self, call: str, roots: list[str], limit: int) -> Journal:
        """Begins a journal outside the broker. The arguments are those of `Journal`."""
        self.make()
        store = os.open(self.folder, os.O_RDONLY)
        try:
            return Journal(store, call, roots, limit)
        finally:
            os.close(store)

    def journals(self) -> list[Name]:
        return sorted(filter(None, map(Name.parse, self.names(OPEN))))

    def begun(self) -> list[Name]:
        marks = (each.removesuffix(BEGUN) for each in self.names(OPEN) if each.endswith(BEGUN))
        return sorted(filter(None, map(Name.parse, marks)))

    def listed(self) -> list[Listed]:
        """Oldest first."""
        return sorted(self.described(self.names(RECORDS)))

    def remove(self, name: Name, *files: str) -> None:
        """Removes a record or a journal. Its content goes last, so that no record lacks any."""
        for file in (*files, self.journal(name), self.journal(name) + BEGUN):
            with suppress(FileNotFoundError):
                os.unlink(file)
        self.remove_files(str(name))

    def is_disk_nearly_full(self) -> bool:
        try:
            return keeping.room(self.folder) < 0
        except FileNotFoundError:
            return False

    def note_day(self, now: int) -> list[int]:
        """Counts the time `now` as part of a day of use. Returns when each such day began."""
        path, days = f"{self.folder}/days", []
        with suppress(FileNotFoundError), open(path, "rb") as file:
            days = [int(word) for word in file.read().split() if word.isdigit()]
        if not any(0 <= now - day < DAY_NS for day in days[-2:]):
            days.append(now)
            with logged(OSError), open(path, "a") as added:
                added.write(f"{now}\n")
        return days

    def forget(self) -> None:
        for folder in (RECORDS, OPEN, SPARE):
            for name in self.names(folder):
                os.unlink(f"{self.folder}/{folder}/{name}")
        for name in self.names(FILES):
            self.remove_files(name)
        remove_tree(self.shadow)
        for name in ("latest.json", "made", "days", IS_FULL):
            with suppress(FileNotFoundError):
                os.unlink(f"{self.folder}/{name}")

    def drop_unused_shadows(self, days: int) -> None:
        """Removes the copies of each project in which no session has needed them for `days`.

        A project that has been deleted gets no session of its own that would.
        """
        for sessions in Path(self.folder).parents[1].glob(f"*/undo/{SHADOW_SESSIONS}"):
            with logged(OSError):
                is_old = time.time_ns() - sessions.stat().st_mtime_ns > days * DAY_NS
                if is_old and not os.listdir(sessions):
                    remove_tree(sessions.parent)

    def described(self, files: Iterable[str]) -> Iterator[Listed]:
        """The records whose files have these names."""
        for file in files:
            text, kind, size, *more = (*file.split("."), "", "")
            if (name := Name.parse(text)) and size.isdecimal():
                ranked = tuple(int(each) for each in more if each.isdecimal())
                yield Listed(name, kind, int(size), f"{self.folder}/{RECORDS}/{file}", ranked)

    def remove_files(self, name: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(f"{self.folder}/{FILES}/{name}")

    def names(self, folder: str) -> list[str]:
        """The names in one of its folders. Finder leaves a `.DS_Store` wherever the user looks."""
        try:
            return [name for name in os.listdir(f"{self.folder}/{folder}") if name[0] != "."]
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
        except (FileNotFoundError, ValueError, KeyError, TypeError):  # Nothing rests on it.
            return cls()

    def follow_with(self, store: UndoStore, calls: list[str], told: str) -> None:
        """Records an undo or a redo of `calls`, and what the model is to be `told` of it."""
        now = time.time_ns()
        news = [*self.news, *([(now, told)] if told else [])][-_MAX_NEWS:]
        fields = {"version": VERSION, "time": now, "calls": calls, "news": news}
        atomic.replace(store.latest, json.dumps(fields).encode(), 0o600)
