"""Ends an undo or a redo, also one that a kill cut short: what it did is marked in its sources."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from contextlib import closing, suppress

from sandbox_core.confine import journal
from sandbox_core.fs import nofollow
from sandbox_core.log import logged
from sandbox_core.session.undo.records import PENDING, UNDONE, Entry, Record
from sandbox_core.session.undo.reversal import draft_name
from sandbox_core.session.undo.store import BEGUN, UNDO
from sandbox_core.session.undo.tree import Tree

Finder = Callable[[str], Record | None]  # by name


class Books:
    """Each step can be repeated, so a kill in here loses nothing either."""

    def __init__(self, find: Finder) -> None:
        self._find = find
        self._touched: dict[Record, None] = {}

    def mark(self, entries: Iterable[Entry], state: int) -> None:
        for entry in entries:
            entry.state = state
            self._touched[entry.record] = None

    def conclude(self, record: Record, doubtful: Iterable[Entry], is_altered: bool) -> None:
        """The entries of `record` that are not `doubtful` were carried out."""
        unfinished: dict[int, str] = {}  # with where its content would be
        with closing(Tree(record.about["roots"])) as tree:
            for entry in doubtful:
                is_altered, sources = True, self._named(entry.sources)
                if not self._review(entry, tree):
                    unfinished[entry.number] = sources[0].kept if sources else ""
            for entry in record.entries.values():
                if entry.moved_to in unfinished and entry.moved_to != entry.number:
                    with logged(OSError), tree.reading(unfinished[entry.moved_to]) as fd:
                        journal.copy_to(fd, entry.kept)  # a rename that got only into the store
                        entry.moved_to = -1
        done = [entry for entry in record.entries.values() if entry.number not in unfinished]
        self.mark(self._named(each for entry in done for each in entry.sources or ()), UNDONE)
        self.mark(self._named(record.about["idle"]), UNDONE)
        if record.kind != UNDO:
            forced = set(record.about["forced"])
            for entry in done:
                if entry.number not in forced and self._revive(entry):
                    del record.entries[entry.number]
            is_altered = True
        self.save()
        if is_altered:
            record.save()
        with suppress(FileNotFoundError):
            record.shed()
        with suppress(FileNotFoundError):
            os.unlink(record.store.journal(record.name) + BEGUN)

    def save(self) -> None:
        spent = [r for r in self._touched if r.kind == UNDO and not r.pending()]
        for record in spent:  # all of it has been redone
            self.mark(self._named(record.about["idle"]), PENDING)
        for record in sorted(self._touched, key=lambda each: each.kind == UNDO):
            if record in spent:
                record.entries.clear()
            record.save()
        self._touched.clear()

    def _named(self, sources: Iterable[tuple[str, int]] | None) -> list[Entry]:
        found = ((self._find(name), number) for name, number in sources or ())
        return [r.entries[number] for r, number in found if r and number in r.entries]

    def _review(self, entry: Entry, tree: Tree) -> bool:
        """Whether it was carried out. If not, it is dropped, or cut down to the part that was."""
        record, path = entry.record, entry.path
        before, live = entry.before, entry.before
        with logged(OSError):
            _remove_leftovers(entry, tree)
            live = tree.look(path)
        is_kept = os.path.lexists(entry.kept)
        is_untouched = live[:4] == before[:4] if before.is_file else tree.is_still(before, live, "")
        was_taken = bool(entry.taken) and not os.path.lexists(record.store.folder + entry.taken)
        if was_taken or (not is_untouched and tree.is_still(entry.after, live, path)):
            return True
        is_cleared = not live.mode or (live.is_folder and entry.after.is_folder)
        is_torn = is_kept and live.inode == before.inode
        if not is_untouched and (is_cleared or is_torn):
            entry.after = live
            for source in self._named(entry.sources):
                if source.path == path:
                    source.after = live
                    self._touched[source.record] = None
            entry.sources, entry.taken = [], ""
        elif is_kept and not is_untouched:  # and someone has changed it since
            return True
        else:
            del record.entries[entry.number]
        return False

    def _revive(self, entry: Entry) -> bool:
        """After a redo, the first call can be undone again. False if its record has expired."""
        undone = self._named(entry.sources)
        wanted = [source for each in undone for source in each.sources or ()]
        if not undone or len(originals := self._named(wanted)) < len(wanted):
            return False
        for each in undone:
            home = entry.record.store.folder + each.taken
            if each.taken and os.path.lexists(entry.kept) and not os.path.lexists(home):
                os.rename(entry.kept, home)  # noqa: TID251
        self.mark(originals, PENDING)
        return True


def _remove_leftovers(entry: Entry, tree: Tree) -> None:
    draft = draft_name(entry.record)
    if tree.look(f"{entry.path}.lock").text == draft:
        nofollow.remove(f"{entry.path}.lock")
    if tree.look(path := f"{os.path.dirname(entry.path)}/{draft}").mode:
        nofollow.remove(path)
