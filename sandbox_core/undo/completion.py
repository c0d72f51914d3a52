"""Completes an undo or a redo, even after a kill, by marking the entries that it reversed."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from contextlib import closing, suppress

from sandbox_core.fs import nofollow
from sandbox_core.log import logged
from sandbox_core.undo import keeping
from sandbox_core.undo.pinned_tree import PinnedTree
from sandbox_core.undo.records import PENDING, UNDONE, PathEntry, Side, UndoRecord
from sandbox_core.undo.reversal import draft_name
from sandbox_core.undo.undo_store import BEGUN, UNDO

Finder = Callable[[str], UndoRecord | None]  # It finds a record by its name.


class Completion:
    """Updates the records after an undo. All of it can be repeated, so a kill loses nothing."""

    def __init__(self, find: Finder) -> None:
        self._find = find
        self._touched: dict[UndoRecord, None] = {}

    def mark(self, entries: Iterable[PathEntry], state: int) -> None:
        for entry in entries:
            entry.state = state
            self._touched[entry.record] = None

    def conclude(self, record: UndoRecord, doubtful: Iterable[PathEntry], is_altered: bool) -> None:
        """Marks what the undo or redo in `record` has reversed.

        Its `doubtful` entries are checked against the disk, and the others were carried out.
        `is_altered` means that `record` differs from its file.
        """
        with closing(PinnedTree(record.about["roots"])) as tree:
            origins = {e.moved_to: e for e in record.entries.values() if e.moved_to != e.number}
            unfinished = [entry for entry in doubtful if not self._was_done(entry, tree)]
            for entry in unfinished:
                with logged(OSError):
                    self._preserve_content(entry, origins.get(entry.number), tree)
            for entry in unfinished:
                self._reduce_to_done_part(entry, tree)
        halves = set(record.about["halves"])
        done = [entry for entry in record.entries.values() if entry.number not in halves]
        self.mark(self._named(each for entry in done for each in entry.sources or ()), UNDONE)
        self.mark(self._named(record.about["idle"]), UNDONE)
        if record.kind != UNDO:
            forced = set(record.about["forced"])
            for entry in [*record.entries.values()]:
                if entry.number not in forced and self._make_undoable_again(
                    entry, entry.number not in halves
                ):
                    del record.entries[entry.number]
        is_altered = is_altered or bool(unfinished) or record.kind != UNDO
        self.save()
        if is_altered:
            record.save()
        with suppress(FileNotFoundError):
            record.drop_unneeded_content()
        with suppress(FileNotFoundError):
            os.unlink(record.store.journal(record.name) + BEGUN)

    def save(self) -> None:
        spent = [r for r in self._touched if r.kind == UNDO and not r.pending()]
        for record in spent:  # All of it has been redone.
            self.mark(self._named(record.about["idle"]), PENDING)
        for record in sorted(self._touched, key=lambda each: each.kind == UNDO):
            if record in spent:
                record.entries.clear()
            record.save()
        self._touched.clear()

    def _named(self, sources: Iterable[tuple[str, int]] | None) -> list[PathEntry]:
        found = ((self._find(name), number) for name, number in sources or ())
        return [r.entries[number] for r, number in found if r and number in r.entries]

    def _was_done(self, entry: PathEntry, tree: PinnedTree) -> bool:
        if entry.number in entry.record.about["halves"]:
            return True  # An earlier run has reduced this entry to the part that was done.
        with logged(OSError):
            _remove_leftovers(entry, tree)
            if entry.taken and not os.path.lexists(entry.record.store.folder + entry.taken):
                return True
            live = tree.look(entry.path)
            if _is_untouched(entry, live, tree):
                return False
            if tree.is_still(entry.after, live, entry.path):
                return True
            # Otherwise it was done, and someone has changed it since.
            return not _is_halfway(entry, live) and os.path.lexists(entry.kept)
        return False

    def _preserve_content(
        self, entry: PathEntry, origin: PathEntry | None, tree: PinnedTree
    ) -> None:
        """Copies the content of an unfinished entry back to its source.

        So far it was found through other entries, which may now be undone without this one.
        """
        sources = self._named(entry.sources)
        if not (entry.after.is_file and sources and (origin or entry.taken)):
            return
        slot = sources[0].kept
        content = origin.path if origin else entry.record.store.folder + entry.taken
        if not os.path.lexists(slot):
            with tree.reading(content) as fd:
                keeping.copy_to(fd, slot)
        elif origin:  # A rename got only as far as the store.
            with tree.reading(slot) as fd:
                keeping.copy_to(fd, origin.kept)
            origin.moved_to = -1

    def _reduce_to_done_part(self, entry: PathEntry, tree: PinnedTree) -> None:
        """Reduces an unfinished entry to the part that was done, or drops it if there is none.

        Its source then expects what is on the disk now.
        """
        record, live = entry.record, entry.before
        with logged(OSError):
            live = tree.look(entry.path)
        if _is_untouched(entry, live, tree) or not _is_halfway(entry, live):
            del record.entries[entry.number]
            return
        last = [each for each in self._named(entry.sources) if each.path == entry.path][-1:]
        for source in last:
            source.after = live
            self._touched[source.record] = None
        entry.after, entry.taken = live, ""
        entry.sources = [(str(each.record.name), each.number) for each in last]
        record.about["halves"].append(entry.number)

    def _make_undoable_again(self, entry: PathEntry, is_whole: bool) -> bool:
        """After a redo, lets the original call be undone again. False if its record has expired."""
        # There are none if a kill came after their record went.
        undone = self._named(entry.sources)
        wanted = [source for each in undone for source in each.sources or ()]
        if len(originals := self._named(wanted)) < len(wanted):
            return False
        for each in reversed(undone):
            home = entry.record.store.folder + each.taken
            if each.taken and os.path.lexists(entry.kept) and not os.path.lexists(home):
                os.rename(entry.kept, home)  # noqa: TID251
            if is_whole and each.number in each.record.about["halves"]:
                for original in self._named(each.sources):
                    original.after = each.before
        self.mark(originals if is_whole else (), PENDING)
        return True


def _is_untouched(entry: PathEntry, live: Side, tree: PinnedTree) -> bool:
    before = entry.before
    return live[:4] == before[:4] if before.is_file else tree.is_still(before, live, "")


def _is_halfway(entry: PathEntry, live: Side) -> bool:
    """Whether the old item has gone and the new is not there, or is a folder without its mode."""
    return not live.mode or (live.kind == entry.after.kind and not live.is_file)


def _remove_leftovers(entry: PathEntry, tree: PinnedTree) -> None:
    """Removes the draft and the git lock that a killed undo left beside the path."""
    draft = draft_name(entry.record)
    if tree.look(f"{entry.path}.lock").text == draft:
        nofollow.remove(f"{entry.path}.lock")
    if tree.look(path := f"{os.path.dirname(entry.path)}/{draft}").mode:
        nofollow.remove(path)
