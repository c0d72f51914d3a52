"""Has each command's changes noted in its own journal, before the broker makes them.

Nothing here may fail a call: a change that cannot be noted is made, and the supervisor is told.
"""

from __future__ import annotations

import errno
import os
import stat
import time
from collections.abc import Container
from contextlib import suppress
from itertools import islice
from os.path import dirname

from sandbox_core.broker.resolving import DOTS, Entry
from sandbox_core.host.linux import syscalls
from sandbox_core.undo.coverage import OUTSIDE, Coverage
from sandbox_core.undo.journal import NAME, REMOVE, WRITE, Journal

_SOON, _LATER = 0.03, 0.25  # seconds until the files that calls have finished with are looked at
_WHEN_BUSY, _WHEN_IDLE = 8, 256  # how many at a time
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_MAX_PART = 1000  # characters, which fit in a path even at four bytes each
_OF_THE_PATH = (errno.ENOENT, errno.ENOTDIR, errno.EACCES)


class Call:
    """One command, with all that it has started. `text` is empty if it is not recorded."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.journal: Journal | None = None
        self.skipped: set[str] = set()


class Recorder:
    """`call` is the one being served."""

    def __init__(self) -> None:
        self.call = Call("")
        self.due = 0.0  # on the monotonic clock, or 0 if there is nothing to settle
        self._top = self._store = -1
        self._coverage = Coverage({}, -1)
        self._roots: list[str] = []
        self._limit = 0
        self._calls: set[Call] = set()  # those with a journal
        self._failed: set[str] = set()
        self._has_worked = False

    def configure(self, roots: dict[str, bool], limit: int, top: int, store: int) -> None:
        """`top` is the host's root, through which only covered paths are read and linked."""
        if self._top < 0:
            self._top, self._store = top, store
        else:  # journals have the store's number
            os.dup2(store, self._store)
            os.close(store)
            os.close(top)
        self._coverage, self._limit = Coverage(roots, self._top), limit
        self._roots = [root for root, is_covered in roots.items() if is_covered]

    def admit(self, text: str | None) -> Call:
        self._coverage.known.clear()  # a .gitignore may have changed
        return Call(text or "")

    def release(self, call: Call) -> None:
        if journal := call.journal:
            with suppress(OSError):  # its last changes are then doubted, and not lost
                journal.beat()
            journal.close()
            call.journal = None
            self._calls.discard(call)

    def release_all(self) -> None:
        for call in [*self._calls]:
            self.release(call)

    def take_failures(self) -> int:
        """How many calls have made a change that was not noted."""
        failed, self._failed = self._failed, set()
        return len(failed)

    def creating(self, entry: Entry, is_folder: bool = False) -> None:
        """Before a call that makes `entry`, and fails if it exists."""
        if self._covers(entry, is_folder) and not entry.kind():
            self._note(entry.path, NAME, exists=False)

    def changing(self, entry: Entry, fate: int, exists: bool = True) -> None:
        if self._covers(entry, False):
            self._note(entry.path, fate, exists)

    def writing(self, entry: Entry, other_names: list[str]) -> None:
        """Before a file is opened for writing. Its `other_names` change with it."""
        self._note_other_names(other_names)
        if self._covers(entry, False):
            self._note(entry.path, WRITE)
        elif other_names:
            self._note_other_names(other_names, WRITE)

    def changing_mode(self, entry: Entry, is_folder: bool, other_names: list[str]) -> None:
        self._note_other_names(other_names)
        if self._covers(entry, False) and self._covers(entry, is_folder):
            self._note(entry.path, NAME)

    def removing_folder(self, entry: Entry) -> None:
        if self._covers(entry, True):
            self._note(entry.path, NAME)
        elif self.call.text and self._coverage.known.get(entry.path) == entry.path:
            self._mention("gone", entry.path)

    def not_removed(self, entry: Entry) -> None:
        if (journal := self.call.journal) and entry.path in journal.seen:
            try:
                folder = self._outside(entry.folder)
                try:
                    journal.unshare(folder, entry.name, entry.path)
                finally:
                    os.close(folder)
            except OSError:
                self._failed.add(self.call.text)

    def linking(self, old: Entry, new: Entry) -> None:
        """A write through the new name would change the old one's content too."""
        covers_old, covers_new = self._covers(old, False), self._covers(new, False)
        if (covers_old or covers_new) and self._is_lasting(new) and not new.kind():
            if covers_old:
                self._note(old.path, NAME)
            self._note(new.path, NAME, exists=False)

    def moving(self, old: Entry, new: Entry, kind: int, exchange: bool) -> None:
        """Each name below a folder counts, so that all of undo can go by single paths."""
        is_folder = kind == stat.S_IFDIR
        if not (self._covers(old, is_folder) or self._covers(new, is_folder)):
            return
        if not (self._is_lasting(old) and self._is_lasting(new)):
            # Nothing can be fetched back from a temp folder, so what goes there is copied.
            for end in filter(self._is_lasting, (old, new)):
                self._note(end.path, WRITE)
        else:
            self._note(old.path, NAME)
            self._note(new.path, NAME if exchange else REMOVE)
        for source, target in ((old, new), (new, old))[: 1 + exchange]:
            if source.kind() == stat.S_IFDIR:
                self._note_below(source, target)

    def settle(self, drafted: Container[str]) -> None:
        """When `due`. `drafted` are the paths that the supervisor has yet to write."""
        has_worked, self._has_worked, self.due = self._has_worked, False, 0.0
        for call in [*self._calls]:
            if (journal := call.journal) and journal.unsettled:
                paths = [*islice(journal.unsettled, _WHEN_BUSY if has_worked else _WHEN_IDLE)]
                done = [path not in drafted and self._settle(journal, path) for path in paths]
                with suppress(OSError):
                    journal.beat()
                if journal.is_taken():
                    self.release(call)
                elif journal.unsettled:
                    due = time.monotonic() + (_SOON if has_worked or any(done) else _LATER)
                    self.due = min(self.due or due, due)

    def _settle(self, journal: Journal, path: str) -> bool:
        above, _, name = path.rpartition("/")
        folder = -1
        try:
            try:
                folder = self._outside(above)
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                    raise
                name = ""
            if journal.settle(folder, name, path):
                return True
        except OSError:  # it cannot be read from here, and is looked at when the call has ended
            pass
        finally:
            if folder >= 0:
                os.close(folder)
        if path in journal.unsettled:
            journal.unsettled[path] = journal.unsettled.pop(path)  # to the end of the line
        return False

    def _covers(self, entry: Entry, is_folder: bool) -> bool:
        call = self.call
        if not call.text or entry.is_held:
            return False
        coverage = self._coverage
        skipped = coverage.of(entry.path) if is_folder else coverage.known.get(entry.folder)
        if skipped is None or (skipped == OUTSIDE and not is_folder):
            skipped = coverage.of_file(entry.folder, entry.path)
        if not skipped:
            return entry.name not in DOTS
        if skipped == OUTSIDE:
            return False
        if skipped not in call.skipped:
            call.skipped.add(skipped)
            if call.journal:
                self._mention("skipped", skipped)
        return call.journal is not None and entry.path in call.journal.seen  # it was moved here

    def _is_lasting(self, entry: Entry) -> bool:
        return not entry.is_held and self._coverage.of_file(entry.folder, entry.path) != OUTSIDE

    def _journal(self) -> Journal:
        call = self.call
        if call.journal and call.journal.is_taken():
            self.release(call)
        if call.journal is None:
            call.journal = Journal(self._store, call.text, self._roots, self._limit)
            self._calls.add(call)
            for folder in call.skipped:
                call.journal.write("skipped", folder)
        if not self._has_worked:
            self._has_worked, self.due = True, time.monotonic() + _SOON
        return call.journal

    def _mention(self, tag: str, folder: str) -> None:
        with suppress(OSError):  # undo then only says less
            self._journal().write(tag, folder)

    def _note(self, path: str, fate: int, exists: bool = True) -> None:
        try:
            journal = self._journal()
            if not journal.needs_a_look(path, fate):
                return
            if not exists:
                journal.absent(path)
                return
            above, _, name = path.rpartition("/")
            folder = self._outside(above)
            try:
                journal.touch(folder, name, path, fate)
            finally:
                os.close(folder)
        except OSError as error:
            # With a journal, these are errors that the call itself is about to meet.
            if not (self.call.journal and error.errno in _OF_THE_PATH):
                self._failed.add(self.call.text)

    def _note_below(self, source: Entry, target: Entry) -> None:
        leaves, arrives = self._is_lasting(source), self._is_lasting(target)
        pending, fate = [""], NAME if arrives else WRITE
        while pending:
            below = pending.pop()
            try:
                journal = self._journal()
                folder = self._outside(source.path + below)
                try:
                    for name, _, is_folder in self._entries(source.path + below):
                        way = f"{below}/{name}"
                        if leaves:
                            journal.touch(folder, name, source.path + way, fate)
                        if arrives:
                            self._note_arrival(journal, target.path + way)
                        if is_folder:
                            pending.append(way)
                finally:
                    os.close(folder)
            except OSError:
                self._failed.add(self.call.text)

    def _note_other_names(self, paths: list[str], fate: int = NAME) -> None:
        for path in paths if self.call.text else ():
            if not self._coverage.of_file(dirname(path), path):
                self._note(path, fate)

    def _entries(self, path: str) -> list[tuple[str, int, bool]]:
        pinned = self._outside(path)
        try:
            folder = os.open(".", _FOLDER, dir_fd=pinned)
        finally:
            os.close(pinned)
        try:
            with os.scandir(folder) as entries:
                return [(e.name, e.inode(), e.is_dir(follow_symlinks=False)) for e in entries]
        finally:
            os.close(folder)

    def _note_arrival(self, journal: Journal, path: str) -> None:
        if path in journal.unsettled:
            return
        above, _, name = path.rpartition("/")
        try:
            folder = self._outside(above)  # it exists only if two folders are exchanged
        except OSError:
            journal.absent(path)
            return
        try:
            journal.touch(folder, name, path, NAME)
        finally:
            os.close(folder)

    def _outside(self, folder: str) -> int:
        """Pin the host's `folder`. A path that is too long for one call is opened in parts."""
        if len(folder) <= _MAX_PART:
            return syscalls.open_folder(f".{folder}", self._top)
        fd = os.dup(self._top)
        while folder:
            end = folder.rfind("/", 1, _MAX_PART) if len(folder) > _MAX_PART else len(folder)
            above, part, folder = fd, folder[:end], folder[end:]
            try:
                fd = syscalls.open_folder(f".{part}", above)
            finally:
                os.close(above)
        return fd
