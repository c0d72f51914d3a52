"""A record: for each path that a call changed, what it was before and what the call left."""

from __future__ import annotations

import binascii
import json
import os
import stat
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sandbox_core.confine import journal
from sandbox_core.fs import atomic
from sandbox_core.policy.decision import PinfoldError, printable
from sandbox_core.undo.undo_store import RECORDS, VERSION, Listed, Name, Store

PENDING, PASSED, UNDONE = range(3)  # PASSED: an undo has left it, and the next goes on without it
UNKNOWN = "?"  # as a file's text: nobody saw what the call left
SKIPPED = "skipped"  # as `lost`: a dependency or build folder
_MAGIC = b"pinfold-undo"
_WITH_BATCHES = 2  # the version of a record that has any

# By each way from the lead's folder: `MODE SIZE MODIFIED INODE CHANGED TIME NUMBER`, of the entry
# that removed it, to which an undo adds its own. A folder's way ends in "/", and comes first.
Batch = dict[str, str]


class Side(NamedTuple):
    """A path at one moment. `text` is a link's target, or a file's digest if it has one."""

    mode: int = 0
    size: int = 0
    modified: int = 0
    inode: int = 0
    changed: int = 0
    text: str = ""

    @property
    def kind(self) -> int:
        return self.mode & 0o170000

    @property
    def is_file(self) -> bool:
        return self.mode & 0o170000 == stat.S_IFREG

    @property
    def is_folder(self) -> bool:
        return self.mode & 0o170000 == stat.S_IFDIR


ABSENT = Side()


@dataclass(eq=False, slots=True)
class Entry:
    """A file's earlier content is in `kept`, or else was left unchanged at `moved_to`."""

    record: Record
    number: int
    time: int
    path: str
    before: Side
    after: Side = ABSENT
    state: int = PENDING
    lost: str = ""  # why the content is in neither place
    moved_to: int = -1  # the entry of the same record
    is_approved: bool = False  # a file tool wrote a protected path, with the user's yes
    is_bystander: bool = False  # unchanged, and recorded as part of a database
    # Of an undo or a redo: the entries that it reversed, and the kept file that it took.
    sources: list[tuple[str, int]] | None = None
    taken: str = ""
    batch: Batch | None = None  # the rest of `folder`, which shares its fate (see `batches`)

    @property
    def folder(self) -> str:
        """Itself, or else the one that it is in."""
        is_folder = self.before.is_folder or self.after.is_folder
        return self.path if is_folder else self.path.rpartition("/")[0]

    @property
    def batched(self) -> list[str]:
        """The paths of its batch. A folder's ends in "/"."""
        within = f"{self.folder}/"
        return [within + name for name in self.batch or ()]

    @property
    def kept(self) -> str:
        return f"{self.record.files}/{self.number}"

    @property
    def action(self) -> str:
        return "added" if not self.before.mode else "changed" if self.after.mode else "removed"


@dataclass(eq=False)
class Record:
    store: Store
    name: Name
    kind: str
    about: dict[str, Any]  # "command", "roots", "skipped", and what a tool or an undo adds
    entries: dict[int, Entry] = field(default_factory=dict)
    file: str = ""  # empty while it is only a journal
    is_running: bool = False
    unneeded: list[Entry] = field(default_factory=list)  # of its journal: copied, and unchanged

    def __post_init__(self) -> None:
        self.files = self.store.files(self.name)

    def pending(self, passed_too: bool = True) -> list[Entry]:
        return [e for e in self.entries.values() if e.state <= (PASSED if passed_too else PENDING)]

    def save(self) -> None:
        """It takes its journal's place. Content that no entry needs is let go."""
        if not self.entries:
            self.store.remove(self.name, *filter(None, [self.file]))
            return
        rows = [
            (e.number, e.time, e.path, e.before, e.after, e.state, e.lost, e.moved_to,
             e.is_approved, e.is_bystander, e.sources, e.taken)
            for e in self.entries.values()
        ]  # fmt: skip
        batches = [
            (e.number, "\0".join(e.batch), ",".join(e.batch.values()))
            for e in self.entries.values() if e.batch
        ]  # fmt: skip
        fields = [self.about, rows, *batches]
        body = json.dumps(fields, separators=(",", ":"), check_circular=False).encode()
        size = 0 if self.file else len(body) + self._content_size()
        file = self.file or f"{self._unsized}.{size}"
        head = b"%s %d %d\n" % (_MAGIC, _WITH_BATCHES if batches else VERSION, binascii.crc32(body))
        atomic.replace(file, head + body, 0o600, draft=f"{self.store.folder}/draft")
        if not self.file:
            self.file = file
            self.store.added.append(size)
            with suppress(FileNotFoundError):
                os.unlink(self.store.journal(self.name))
            self.shed()

    def shed(self) -> None:
        needed = {*map(str, self.entries), *map(number_in, self._kept_rows())}
        for name in os.listdir(self.files):
            number, _, suffix = name.partition(".")
            if number not in needed or suffix == "draft":
                os.unlink(f"{self.files}/{name}")

    @property
    def _unsized(self) -> str:
        return f"{self.store.folder}/{RECORDS}/{self.name}.{self.kind}"

    def _content_size(self) -> int:
        size = journal.BLOCK
        for each in self.entries.values():
            if each.before.is_file and not each.lost and each.moved_to < 0:
                size += each.before.size + journal.BLOCK
            if journal.is_index(each.path):
                size += each.after.size
        return size + sum(int(row.split()[1]) + journal.BLOCK for row in self._kept_rows())

    def _kept_rows(self) -> list[str]:
        """Of the batches whose content it has. An undo has none of what it put back."""
        batches = (e.batch for e in self.entries.values() if e.batch and not e.sources)
        return [row for batch in batches for row in batch.values()]


def number_in(row: str) -> str:
    return row.rpartition(" ")[2]


def load(store: Store, listed: Listed) -> Record:
    try:
        with open(listed.file, "rb") as file:
            magic, version, checksum = file.readline(100).split()
            body = file.read()
        if magic == _MAGIC and int(version) > _WITH_BATCHES:
            raise PinfoldError(
                f"the record of {listed.name.call} is from a newer pinfold. Nothing was changed."
                "\n  Upgrade pinfold, or empty the store with `pinfold undo --forget`."
            )
        if magic != _MAGIC or int(checksum) != binascii.crc32(body):
            raise ValueError
        about, rows, *batches = json.loads(body)
        record = Record(store, listed.name, listed.kind, about, file=listed.file)
        for number, time, path, before, after, *rest in rows:
            sides = Side._make(before), Side._make(after) if after[0] else ABSENT
            record.entries[number] = Entry(record, number, time, path, *sides, *rest)
        for number, names, texts in batches:
            pairs = zip(names.split("\0"), texts.split(","), strict=True)
            record.entries[number].batch = dict(pairs)
    except (ValueError, TypeError, KeyError):
        raise damaged(listed.name, listed.file) from None
    return record


class Damaged(PinfoldError):
    pass


def damaged(name: Name, file: str) -> Damaged:
    return Damaged(
        printable(f"the record of {name.call} is damaged ({file}). Nothing was changed.")
        + "\n  Choose another call with --id, or empty the store with `pinfold undo --forget`."
    )
