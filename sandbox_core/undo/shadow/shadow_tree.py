"""Keeps one session's index and copies up to date, and has each span's changes noted."""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import NamedTuple

from sandbox_core.confine.platforms import REMAPS, new_content_watcher
from sandbox_core.fs.stamps import Stamp
from sandbox_core.fs.watcher import Blind, Watcher
from sandbox_core.log import logged
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.policy.files import FileRules
from sandbox_core.policy.model import Policy
from sandbox_core.undo.coverage import COVERED, Coverage, is_compiled
from sandbox_core.undo.ranks import RESTORABLE
from sandbox_core.undo.shadow.copies import Copies
from sandbox_core.undo.shadow.index_file import IndexFile, Span
from sandbox_core.undo.shadow.noting import SpanJournal
from sandbox_core.undo.shadow.ranking import FileRanks, describe_left_out
from sandbox_core.undo.shadow.recovery import recover
from sandbox_core.undo.shadow.stamp_index import MAX_ENTRIES, PathStates, StampIndex, is_stub
from sandbox_core.undo.undo_store import UndoStore

# A command waits this many seconds for the copies, and for those of generated files.
_PATIENCE, _FOR_GENERATED = 60, 10
_SLICE = 0.05  # In the background, it copies for so many seconds at a time.
_REST = 10  # While a command runs, it rests this many times as long as a comparison took.


class _Unnoted(NamedTuple):
    """Changes that came between two times, and the journal that is to have them."""

    journal: SpanJournal | None
    changes: list[PathStates]
    excused: set[str]
    since: int
    until: int


class ShadowTree:
    """One session's record of changes. Thread-safe.

    `seal` is called under the store's lock when a journal is complete. Each method that takes a
    `Span` ends the last one, and raises OSError or PinfoldError if it cannot.
    """

    def __init__(self, store: UndoStore, seal: Callable[[], None]) -> None:
        self._store, self._seal = store, seal
        self._lock = threading.RLock()
        self._copies = Copies(store)
        self._watcher: Watcher = Blind()
        self._index: StampIndex | None = None
        self._file: IndexFile | None = None
        self._top = os.open("/", os.O_RDONLY)
        self._coverage = Coverage({}, self._top)
        self._following: tuple[object, ...] = ()
        self._access: Callable[[str], str] = lambda _: "write"  # This is that of commands.
        self._journal: SpanJournal | None = None
        self._unnoted: deque[_Unnoted] = deque()  # More than one waits only on a full disk.
        self._own: dict[str, str] = {}  # What calls have put in generated folders, and in which.
        self._excused: set[str] = set()  # The next change to each has a record of its own.
        self._compared = self._newest = 0  # The latter is the latest ctime of any file to copy.
        self._next_round = self._generated_due = 0.0
        self._told = 0
        self._worker: threading.Thread | None = None
        self._when_ready: list[Callable[[], object]] = []
        self._is_closed = False

    @property
    def span(self) -> Span | None:
        """The span that goes on. It takes no lock."""
        return journal.span if (journal := self._journal) else None

    @property
    def is_behind(self) -> bool:
        """Whether some changes could not be noted yet."""
        return bool(self._unnoted)

    def prepare(self, policy: Policy, roots: dict[str, int], ready: Callable[[], object]) -> None:
        """Makes the first copy in the background, and then calls `ready`."""

        def work() -> None:
            with logged(OSError, PinfoldError), self._lock:  # The first command tries again.
                if not self._is_closed:
                    if self._index is None:
                        self._follow(policy, roots)
                    self._when_ready.append(ready)
                    self._copy_in_background()

        threading.Thread(target=work, name="shadow", daemon=True).start()

    def begin(self, policy: Policy, roots: Callable[[], dict[str, int]], span: Span) -> None:
        """Takes in what came before a command, and waits until there is a copy of all that."""
        with self._lock:
            if self._index:
                self._compare(is_end=True)
            self._excused.clear()
            if self._following != (following := (policy.files, policy.undo)):
                self._follow(policy, roots())
                self._following = following
            self._switch(span)

    def go_on_as(self, span: Span | None) -> None:
        """Ends a span in the middle of the commands' work, or with None at the end of it."""
        with self._lock:
            if self._index:
                self._compare(is_end=True)
                self._switch(span)

    def keep_up(self) -> None:
        """Notes the changes so far, so that an undo or a kill in the middle of a span has them."""
        with self._lock:
            if self._index and time.monotonic() > self._next_round:
                began = time.monotonic()
                if self._journal and self._journal.is_taken():
                    self.go_on_as(self.span)
                elif self._compare(is_end=False):
                    self._await_copies()
                self._next_round = time.monotonic() + (time.monotonic() - began) * _REST

    def excuse(self, paths: Iterable[str]) -> None:
        """Leaves the next change to `paths` to a file tool, which is about to note it itself."""
        with self._lock:
            self.go_on_as(self.span)
            self._excused.update(paths)

    def doubt(self) -> None:
        """Makes the rest uncertain, since the end of a span could not be told."""
        with self._lock:
            if span := self.span:
                self._begin_journal(span._replace(is_uncertain=True))

    def left_out(self) -> str:
        """Says what has no copy, if there is more of that than at the last time."""
        with self._lock:
            is_overfull = bool(self._index and self._index.is_overfull)
            if (count := len(self._copies.ever_left) + is_overfull) == self._told:
                return ""
            self._told = count
            said = describe_left_out(self._store.place, self._copies.left_out())
        beyond = f"Undo covers only the first {MAX_ENTRIES:,} files and folders."
        return " ".join(filter(None, (said, beyond * is_overfull)))

    def close(self) -> None:
        with self._lock:
            self._is_closed, is_finished = True, False
            with logged(OSError, PinfoldError):
                if self._journal or self._unnoted:
                    self.go_on_as(None)
                is_finished = not self._unnoted
            self._begin_journal(None)
            if self._file:
                self._file.close(is_finished)
            self._watcher.close()
            os.close(self._top)

    def _follow(self, policy: Policy, roots: dict[str, int]) -> None:
        """Takes today's rules. If the covered folders have changed, it walks them anew."""
        rules, place = cache(lambda: FileRules.for_commands(policy.files)), self._store.place
        self._access = lambda path: rules().access(path)
        self._copies.follow(policy.undo.max_bytes, self._is_hidden)
        covered = (root for root, kind in roots.items() if kind == COVERED and root != "/")
        tops = [root for root in covered if root != place.root or self._access(root) == "write"]
        tops.sort(key=lambda top: (top != place.root, top))
        # On Linux, pinfold rewrites this file around each command, to list its placeholders.
        skipped = {*roots, *[f"{place.common_dir}/info/exclude"] * REMAPS}
        if self._index and (self._index.tops, self._index.skipped) == (tops, skipped):
            return
        self._store.make()
        with self._store.locked():
            recover(self._store)  # It comes first, since it needs the copies that are outdated.
            self._file = self._file or IndexFile(self._store)
        self._watcher.close()
        self._watcher = new_content_watcher()
        self._copies, self._coverage = Copies(self._store), Coverage(roots, self._top)
        self._copies.follow(policy.undo.max_bytes, self._is_hidden)
        self._copies.refresh()
        self._index, self._told = StampIndex(tops, skipped, self._watcher), 0
        self._compared, found = time.time_ns(), self._index.changes()
        self._want_copies(found, FileRanks(self._store))
        self._file.begin(self._index, None)
        # A copy's name does not say which folder it is from, so it may be another session's.
        if self._file.others_tops() <= {*tops}:
            self._copies.retire_unclaimed()
        self._copies.sweep(self._file.others_compared)
        self._store.drop_unused_shadows(policy.undo.days)

    def _switch(self, span: Span | None) -> None:
        """Begins `span`, straight after a comparison."""
        assert self._index and self._file
        if span:
            if self._file.is_gone():
                self._file.close(is_finished=False)
                with self._store.locked():
                    self._file = IndexFile(self._store)
            self._copies.refresh()
            if self._await_copies():  # What has changed meanwhile is not the new span's.
                self._compare(is_end=True)
                self._await_copies()
            self._index.forget_activity()
        self._begin_journal(span)
        if not self._unnoted:
            self._file.begin(self._index, span)
        if self._copies.is_due() and not self._is_closed:
            self._copy_in_background()

    def _begin_journal(self, span: Span | None) -> None:
        if self._journal:
            self._journal.close(self._compared)
        tops = self._index.tops if self._index else []
        self._journal = SpanJournal(self._store, self._copies, tops, span) if span else None

    def _compare(self, is_end: bool) -> bool:
        """Finds and notes the span's changes. Returns whether any had a record of their own."""
        assert self._index and self._file
        span = self.span
        while self._copies.outdated:
            self._index.doubt(self._copies.outdated.pop())
        # The lock keeps an undo from being seen halfway, and from sealing the journal meanwhile.
        needs_lock = span or self._unnoted
        lock: AbstractContextManager[None] = self._store.locked() if needs_lock else nullcontext()
        with lock:
            if self._journal and self._journal.is_taken():
                self._begin_journal(span)
            since, self._compared = self._compared, time.time_ns()
            undone = self._file.take_reversed()
            changes = self._index.changes(is_end and bool(span), is_exact=is_end or bool(undone))
            excused = (self._excused | undone) & {each.path for each in changes}
            self._excused -= excused
            is_late = bool(self._unnoted)
            self._unnoted.append(_Unnoted(self._journal, changes, excused, since, time.time_ns()))
            is_complete = self._note_all()
            if not self._unnoted:
                self._index.is_reshaped |= is_late
                self._file.add(self._index, changes, self._compared)
                self._copies.sweep(self._file.others_compared)
            if is_end and self._journal:
                is_complete |= self._journal.close(time.time_ns())
            if is_complete:
                self._seal()
        return bool(excused)

    def _note_all(self) -> bool:
        """Notes what waits, as far as the disk allows. Returns whether an older span was in it."""
        assert self._file
        has_closed = False
        for is_last_try in (False, True):
            with logged(OSError):
                while self._unnoted:
                    self._note(first := self._unnoted[0])
                    self._unnoted.popleft()
                    if first.journal and first.journal is not self._journal:
                        has_closed |= first.journal.close(first.until)
                break
            if not is_last_try:
                self._file.give_up_reserve()
        return has_closed

    def _note(self, unnoted: _Unnoted) -> None:
        journal, changes, excused, since, until = unnoted
        if changes:
            self._coverage.known.clear()  # A tool may have marked a folder as its own.
        own: dict[str, str] = {}
        if journal:
            theirs = [c for c in changes if c.is_news and c.path not in excused]
            own = {c.path: area for c in theirs if (area := self._own_area(c))}
            for each in (each for each in theirs if each.path in own):
                journal.skip(own[each.path], each.path == own[each.path] and not each.new.mode)
            gone = {each.path for each in changes if not each.new.mode}
            theirs = [c for c in theirs if c.path not in own and self._is_in_reach(c, gone)]
            journal.note(theirs, since, until)
        for each in changes:
            self._own.pop(each.path, None)
            if each.new.mode and each.path in own:
                self._own[each.path] = own[each.path]
            if each.old.is_file:
                self._copies.drop(each.path, each.old)
        self._want_copies(changes, FileRanks())

    def _is_in_reach(self, change: PathStates, gone: Collection[str]) -> bool:
        """Whether a command can have made it. A protected file may go with its folder."""
        is_protected = change.old.mode and self._access(change.path) != "write"
        return not is_protected or change.path.rpartition("/")[0] in gone

    def _own_area(self, change: PathStates) -> str:
        """The generated folder in which a call has changed what only calls had written, if so."""
        path, old, new, _ = change
        if old.mode and not is_compiled(path):
            return self._own.get(path, "")
        return self._coverage.of_file(path if new.is_folder else path.rpartition("/")[0], path)

    def _want_copies(self, changes: Collection[PathStates], ranks: FileRanks) -> None:
        if not self._copies.is_due():
            self._generated_due = time.monotonic() + _FOR_GENERATED
        for path, _, new, _ in changes:
            if new.is_file and not (is_stub(new) or path in self._own or is_compiled(path)):
                area = self._coverage.of_file(path.rpartition("/")[0], path)
                self._copies.add(ranks.original(path, new, is_generated=bool(area)))
                if self._newest < new.changed <= time.time_ns():
                    self._newest = new.changed

    def _is_hidden(self, path: str) -> bool:
        return self._access(path) == "hide"

    def _await_copies(self) -> bool:
        """Returns whether there were any to make."""
        assert self._file
        is_due = self._copies.is_due()
        self._await_tick()
        self._copies.fill(self._file.draft, time.monotonic() + _PATIENCE, RESTORABLE)
        self._copies.fill(self._file.draft, self._generated_due)
        return is_due

    def _await_tick(self) -> None:
        """Waits until no file can change again and keep the stamp that its copy is to have."""
        while Stamp(0, 0, self._newest).is_recent():
            time.sleep(0.002)

    def _copy_in_background(self) -> None:
        if self._worker is None:
            self._worker = threading.Thread(target=self._copy_on, name="shadow", daemon=True)
            self._worker.start()

    def _copy_on(self) -> None:
        while True:
            with self._lock:
                is_done = True
                with logged(OSError):  # The next command tries again.
                    if self._file and not (self._is_closed or self._file.is_gone()):
                        self._await_tick()
                        self._copies.fill(self._file.draft, time.monotonic() + _SLICE)
                        is_done = not self._copies.is_due()
                if is_done:
                    self._worker, waiting, self._when_ready = None, self._when_ready, []
                    break
            time.sleep(0.002)  # The lock is not fair, so this lets a command have it.
        for ready in waiting:
            ready()
