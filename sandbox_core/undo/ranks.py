"""Ranks kept content by whether the user could get it back in another way.

Whatever is not proven to be a command's work or in git counts as the user's only copy.
"""

from __future__ import annotations

import os
import struct
import time
from contextlib import closing, suppress
from functools import cached_property

from sandbox_core.fs import atomic
from sandbox_core.git.formats import index
from sandbox_core.log import logged
from sandbox_core.policy.model import Undo
from sandbox_core.undo import companions, journal, keeping, records
from sandbox_core.undo.coverage import GENERATED, TICK_NS
from sandbox_core.undo.pinned_tree import PinnedTree
from sandbox_core.undo.records import EVICTED, PathEntry, UndoRecord
from sandbox_core.undo.undo_store import DAY_NS, UNDO, Listed, UndoStore

# The ranks are what an install or a build makes again, what git has or a call wrote, and all else.
REBUILT, RESTORABLE, ONLY_COPY = range(3)
_MADE = struct.Struct("<Qq")  # A file's inode and ctime, which any later change would move.
_MAX_MADE = _MADE.size << 18
_MAX_HASHED = 64 << 20  # Commands wait while the store is pruned.


def made_by(record: UndoRecord) -> bytes:
    """The files whose content a call has written. `record` still has its unchanged entries.

    A file that it only renamed or appended to, or whose earlier content was not kept, may still
    hold the only copy of something.
    """
    entries = record.entries.values()
    earlier = {e.before[1:4] for e in entries if e.before.is_file}
    carried = {e.before.inode for e in entries if e.lost or e.prefix or e.moved_to >= 0}
    return b"".join(
        _MADE.pack(e.after.inode, e.after.changed)
        for e in entries
        if e.after.is_file and e.after.modified >= e.time - TICK_NS and not (e.lost or e.prefix)
        and e.after.inode not in carried and e.after[1:4] not in earlier
    )  # fmt: skip


def note_made(store: UndoStore, made: bytes) -> None:
    """Adds what `made_by` has found to the store's list of such files."""
    if made:
        with logged(OSError), open(path := f"{store.folder}/made", "a+b") as file:
            file.truncate(file.tell() - file.tell() % _MADE.size)  # A full disk may have cut it.
            file.write(made)
            if file.tell() > _MAX_MADE:
                file.seek(-_MAX_MADE // 2, os.SEEK_END)
                atomic.replace(path, file.read(), 0o600)


class Ranking:
    """Ranks the content of one store's records, as things stand now. Needs the store's lock."""

    def __init__(self, store: UndoStore, limits: Undo) -> None:
        self._store, self._limits = store, limits

    def count(self, listed: Listed, evicted: int | None = None) -> Listed:
        """Has a record's name say what it holds, after dropping the content of the rank `evicted`.

        The only copy of a removed file does not count towards the limit, as it takes no new space.
        """
        record = records.load(self._store, listed)
        size, ranked, going = os.lstat(record.file).st_size + keeping.BLOCK, [0, 0, 0], []
        for entry in record.entries.values():
            if entry.before.is_file and entry.after.is_file and not journal.is_index(entry.path):
                with suppress(FileNotFoundError):  # What the call left serves only a merge.
                    if evicted == RESTORABLE:
                        os.unlink(entry.kept + journal.AFTER)
                    space = keeping.space_of(os.lstat(entry.kept + journal.AFTER))
                    ranked[RESTORABLE] += space
                    size += space
            try:
                space = keeping.space_of(os.lstat(entry.kept)) + keeping.BLOCK
            except FileNotFoundError:
                continue
            if (rank := self._rank(entry)) == evicted or entry.lost == EVICTED:
                going.append(entry)
                entry.lost = "" if entry.prefix or entry.moved_to >= 0 else EVICTED
            else:
                ranked[rank] += space
                size += min(space, entry.after.size) if rank == ONLY_COPY else space
        if going:
            record.save()  # It comes first, or a kill or a full disk would leave it damaged.
        for entry in going:
            os.unlink(entry.kept)
        file = self._store.relabel(record.file, record.name, record.kind, size, *ranked)
        return Listed(record.name, record.kind, size, file, tuple(ranked))

    def _rank(self, entry: PathEntry) -> int:
        record, before = entry.record, entry.before
        if record.kind == UNDO:  # The user chose to be rid of it, unless it was their own change.
            return ONLY_COPY if entry.number in record.about["forced"] else REBUILT
        if (before.inode, before.changed) in self._made:
            return RESTORABLE if GENERATED.isdisjoint(entry.path.split("/")) else REBUILT
        return RESTORABLE if entry.prefix or self._is_in_git(entry) else ONLY_COPY

    @cached_property
    def _made(self) -> set[tuple[int, int]]:
        """An older file counts as the user's, since what it replaced is no longer kept."""
        since = time.time_ns() - self._limits.days * DAY_NS
        with suppress(FileNotFoundError), open(f"{self._store.folder}/made", "rb") as file:
            data = file.read()
            pairs = _MADE.iter_unpack(data[: len(data) - len(data) % _MADE.size])
            return {(inode, changed) for inode, changed in pairs if changed > since}
        return set()

    @cached_property
    def _staged(self) -> dict[bytes, bytes]:
        if not (git_dir := self._store.place.git_dir):
            return {}
        with closing(PinnedTree()) as tree:
            path = f"{git_dir}/index"
            return companions.staged(tree, path, path, self._store.folder) or {}

    def _is_in_git(self, entry: PathEntry) -> bool:
        """Whether git's index has this very content for the path."""
        name = os.fsencode(entry.path.removeprefix(f"{self._store.place.root}/"))
        if entry.before.size > _MAX_HASHED or name not in self._staged:
            return False
        blob = index.entry(self._staged[name]).blob
        with logged(OSError), open(entry.kept, "rb") as file:
            return companions.blob_id(file.read(), is_wide=len(blob) == 32) == blob
        return False
