"""A record: for each path that a call changed, what it was before and what the call left."""

from __future__ import annotations

import binascii
import json
import os
import stat
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from sandbox_core.fs import atomic
from sandbox_core.policy.decision import PinfoldError, printable
from sandbox_core.policy.patterns import inside
from sandbox_core.undo import journal, keeping
from sandbox_core.undo.undo_store import VERSION, Listed, Name, UndoStore

# An entry's state. PASSED means that an undo had to leave it, and that the next goes on without it.
PENDING, PASSED, UNDONE = range(3)
UNKNOWN = "?"  # As a file's `text`, this means that nobody saw what the call left.
# As an entry's `lost`, these mark a generated folder that held only the commands' own files, and
# content that made way for other content in a full store.
SKIPPED, EVICTED = "skipped", "evicted"
# As an entry's `lost`, this marks a path whose change was held. Both of its sides are ABSENT.
HELD = "held"
_MAGIC = b"pinfold-undo"


class Side(NamedTuple):
    """The state of a path at one moment, such as before or after a call. A mode of 0 is no path.

    `text` is a link's target, or a file's digest if it has one.
    """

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

    @property
    def is_leaf(self) -> bool:
        """Whether it is a file, a link or a pipe. Those are what lists and counts show."""
        return bool(self.mode) and not self.is_folder


ABSENT = Side()


@dataclass(eq=False, slots=True)
class PathEntry:
    """One path that a call changed.

    A file's earlier content is in the store at `kept`, or else was left unchanged at `moved_to`.
    The two ends of a folder that was renamed whole name each other there (see `renamed_folders`).
    """

    record: UndoRecord
    number: int
    time: int
    path: str
    before: Side
    after: Side = ABSENT
    state: int = PENDING
    lost: str = ""  # This says why the content is in neither place.
    # The number of the entry, in the same record, at whose path the content now is.
    moved_to: int = -1
    is_approved: bool = False  # It wrote a protected path with the user's yes.
    is_companion: bool = False  # It is unchanged, but is one of a database's files.
    # In the record of an undo or a redo, these name the entries that this one reversed, and the
    # kept file that it took from the store.
    sources: list[tuple[str, int]] | None = None
    taken: str = ""
    # If the call opened the file to append to it, this is a checksum of what it had. The content
    # then need not be in the store (see `appends`).
    prefix: str = ""

    @property
    def kept(self) -> str:
        return f"{self.record.files}/{self.number}"

    @property
    def is_whole_folder(self) -> bool:
        """Whether it is one end of a folder's rename, and stands for all that the folder held."""
        return self.moved_to >= 0 and (self.before if self.before.mode else self.after).is_folder

    def concerns(self, path: str) -> bool:
        """Whether it has changed something at or below `path`."""
        return inside(self.path, path) or (self.is_whole_folder and inside(path, self.path))

    @property
    def saved_attributes(self) -> bytes | None:
        """Its earlier access lists and other extended attributes, if they were saved."""
        if f"{self.number}{keeping.SAVED_ATTRIBUTES}" not in self.record.attribute_files:
            return None
        with open(self.kept + keeping.SAVED_ATTRIBUTES, "rb") as file:
            return file.read()

    @property
    def action(self) -> str:
        return "added" if not self.before.mode else "changed" if self.after.mode else "removed"


@dataclass(eq=False)
class UndoRecord:
    """The entries of one call, or of one undo, with a description of it."""

    store: UndoStore
    name: Name
    kind: str
    about: dict[str, Any]  # "command", "roots", "skipped", and what a tool or an undo adds
    entries: dict[int, PathEntry] = field(default_factory=dict)
    file: str = ""  # This is empty while it is only a journal.
    is_running: bool = False
    # The journal's entries whose files were copied, and then did not change.
    unneeded: list[PathEntry] = field(default_factory=list)
    renamed: list[PathEntry] = field(default_factory=list)  # These were copied, and only renamed.
    made: bytes = b""  # The journal's files whose content is the call's own (see `ranks`).

    def __post_init__(self) -> None:
        self.files = self.store.files(self.name)

    @property
    def is_uncertain(self) -> bool:
        """Whether its changes came between calls, and may be a job's or the user's."""
        return bool(self.about.get("is_uncertain"))

    @cached_property
    def attribute_files(self) -> set[str]:
        with suppress(FileNotFoundError):
            return {n for n in os.listdir(self.files) if n.endswith(keeping.SAVED_ATTRIBUTES)}
        return set()

    def pending(self, passed_too: bool = True) -> list[PathEntry]:
        """The entries that have not been undone."""
        return [e for e in self.entries.values() if e.state <= (PASSED if passed_too else PENDING)]

    def save(self) -> None:
        """Writes the record. The first time, it replaces the journal and drops unneeded content."""
        if not self.entries:
            self.store.remove(self.name, *filter(None, [self.file]))
            return
        rows = [
            (e.number, e.time, e.path, e.before, e.after, e.state, e.lost, e.moved_to,
             e.is_approved, e.is_companion, e.sources, e.taken, e.prefix)
            for e in self.entries.values()
        ]  # fmt: skip
        body = json.dumps([self.about, rows], separators=(",", ":"), check_circular=False).encode()
        size = len(body) + self._content_size()
        file = self.file or self.store.record_file(self.name, self.kind, size)
        head = b"%s %d %d\n" % (_MAGIC, VERSION, binascii.crc32(body))
        atomic.replace(file, head + body, 0o600, draft=f"{self.store.folder}/draft")
        if self.file:
            self.file = self.store.relabel(file, self.name, self.kind, size)
        else:
            self.file = file
            self.store.note_day(self.name.part)
            self.store.added.append(size)
            with suppress(FileNotFoundError):
                os.unlink(self.store.journal(self.name))
            self.drop_unneeded_content()

    def drop_unneeded_content(self) -> None:
        needed = {*map(str, self.entries)}
        for name in os.listdir(self.files):
            number, _, suffix = name.partition(".")
            if number not in needed or suffix == "draft":
                os.unlink(f"{self.files}/{name}")

    def _content_size(self) -> int:
        size = keeping.BLOCK
        for each in self.entries.values():
            is_kept = each.before.is_file and not each.lost and each.moved_to < 0
            if is_kept and each.state != UNDONE and (not each.prefix or os.path.lexists(each.kept)):
                size += each.before.size + keeping.BLOCK
            if each.after.is_file and (is_kept or journal.is_index(each.path)):
                with suppress(FileNotFoundError):
                    size += os.lstat(each.kept + journal.AFTER).st_size
        return size


def load(store: UndoStore, listed: Listed) -> UndoRecord:
    """Reads a saved record. Raises Damaged, or PinfoldError if it is from a newer pinfold."""
    try:
        with open(listed.file, "rb") as file:
            magic, version, checksum = file.readline(100).split()
            body = file.read()
        if magic == _MAGIC and int(version) > VERSION:
            raise PinfoldError(
                f"the record of {listed.name.call} is from a newer pinfold. Nothing was changed."
                "\n  Upgrade pinfold, or empty the store with `pinfold undo --forget`."
            )
        if magic != _MAGIC or int(checksum) != binascii.crc32(body):
            raise ValueError
        fields = json.loads(body)
        if int(version) < VERSION:
            from sandbox_core.migrations import migrate_undo_record

            fields = migrate_undo_record(fields, store.files(listed.name))
        about, rows = fields
        record = UndoRecord(store, listed.name, listed.kind, about, file=listed.file)
        for number, time, path, before, after, *rest in rows:
            sides = Side._make(before), Side._make(after) if after[0] else ABSENT
            record.entries[number] = PathEntry(record, number, time, path, *sides, *rest)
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
