"""Undo and held changes: undoing a call drops what it left held, and an accept can be undone."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager

from sandbox_core.host.place import Place
from sandbox_core.log import logged
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.policy.patterns import inside, lineage
from sandbox_core.undo import keeping, sealing
from sandbox_core.undo.journal import Journal
from sandbox_core.undo.pinned_tree import PinnedTree
from sandbox_core.undo.records import HELD, UNDONE, PathEntry, UndoRecord
from sandbox_core.undo.undo_store import VERSION, Name, UndoStore
from sandbox_core.writes.held import stubs
from sandbox_core.writes.held.review import Change, Review
from sandbox_core.writes.held.store import QUARANTINED, REMOVED


class CallsHeldChanges:
    """Finds which call each held change came from. Make it before the store is locked."""

    def __init__(self, place: Place) -> None:
        self._changes: list[Change] = []
        with logged(OSError, PinfoldError):  # `pinfold changes` reports what is damaged.
            self._changes = [c for c in Review(place).changes() if c.state != QUARANTINED]

    def pass_over_decided(self, record: UndoRecord) -> None:
        """Marks the entries at which nothing is held any more as having nothing to undo."""
        for entry in record.pending():
            if entry.lost == HELD and not any(_is_behind(entry, c) for c in self._changes):
                entry.state = UNDONE

    def has_others(self, dropped: Sequence[Change]) -> bool:
        return len(self._changes) > len(dropped)

    def to_drop(self, entries: Sequence[PathEntry], others: Iterable[UndoRecord]) -> list[Change]:
        """The changes that `entries` left. One that also has another call's work in it stays.

        `others` are the other calls' records, newest first.
        """
        found = [c for c in self._changes if any(_is_behind(entry, c) for entry in entries)]
        unclear = [change for change in found if change.after]
        shared: list[Change] = []
        for record in others if unclear else ():
            for entry in record.pending():
                shared += (c for c in unclear if entry.lost == HELD and _is_behind(entry, c))
                # What was held before an accept or an approved edit is not in this change.
                unclear = [c for c in unclear if not (entry.is_approved and entry.path == c.path)]
        return [change for change in found if change not in shared]


def _is_behind(entry: PathEntry, change: Change) -> bool:
    """A folder's entry stands for what is in it only if that has gone, as after its rename."""
    return change.path == entry.path or (not change.after and inside(change.path, entry.path))


@contextmanager
def recording_accept(place: Place, changes: Sequence[Change], limit: int) -> Iterator[None]:
    """Records the accepting of `changes` as a call. It needs the store's lock.

    Raises PinfoldError, before anything is accepted, if what they replace cannot be kept.
    """
    store, name = UndoStore(place), Name.new(os.urandom(6).hex())
    call = f"{name.prefix} {json.dumps({'version': VERSION, 'command': 'pinfold accept'})}"
    own = [*filter(None, (place.root, place.git_dir, place.common_dir))]
    roots = {*own, *(c.path for c in changes if not any(inside(c.path, top) for top in own))}
    try:
        journal = store.begin_journal(call, sorted(roots), limit)
        with closing(PinnedTree()) as tree:
            for change in changes:
                _note(journal, tree, change)
    except OSError as error:
        cause = f"what it replaces could not be kept for undo: {error.strerror}"
        raise PinfoldError(f"nothing was accepted, since {cause}.") from None
    with closing(journal):
        yield
        journal.heartbeat()
    with logged(OSError):  # The journal is then sealed later.
        record = sealing.read(store, Name.parse(journal.name) or name)
        for entry in record.entries.values():
            entry.is_approved = True
        sealing.seal(record)


def _note(journal: Journal, tree: PinnedTree, change: Change) -> None:
    """Notes a change's path, and the folders that accepting it may make or remove."""
    if change.state == REMOVED:  # The file has gone already, and accepting deletes its last copy.
        if not tree.look(change.path).mode:
            journal.touch(*tree.beside(str(change.source)), change.path, keeping.WRITE)
        return
    for path in reversed([*lineage(change.path)][:-1]):
        if not tree.look(path).mode or stubs.is_stub(path):
            journal.absent(path)
        elif path == change.path or not change.after:
            journal.touch(*tree.beside(path), path, keeping.WRITE)
