"""Runs in the broker, and notes each command's changes in a journal before they are made.

Nothing here may fail a call: a change that cannot be noted is made, and the supervisor is told. The
broker starts with every session, so this imports nothing that is slow to load.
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

from sandbox_core.broker.recorder import Recorder
from sandbox_core.broker.resolving import DOTS, Entry
from sandbox_core.host.linux import syscalls
from sandbox_core.undo.coverage import OUTSIDE, Coverage
from sandbox_core.undo.journal import NAME, REMOVE, WRITE, Journal

# After this many seconds, it notes how commands left the files that they have finished with.
_SOON, _LATER = 0.03, 0.25
# It looks at this many such files at a time, since commands wait meanwhile.
_WHEN_BUSY, _WHEN_IDLE = 8, 256
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_MAX_PART = 1000  # characters, which fit in a path even at four bytes each
_OF_THE_PATH = (errno.ENOENT, errno.ENOTDIR, errno.EACCES)


class RecordedCall:
    """One command, with all that it has started. `text` is empty if it is not recorded."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.journal: Journal | None = None
        self.skipped: set[str] = set()


class JournalRecorder(Recorder):
    """Keeps a journal for each command. The base class says when each method is called."""

    call: RecordedCall

    def __init__(self) -> None:
        self.call = RecordedCall("")
        self._top = self._store = -1
        self._coverage = Coverage({}, -1)
        self._roots: list[str] = []
        self._limit = 0
        self._calls: set[RecordedCall] = set()  # those with a journal
        self._failed: set[str] = set()
        self._has_worked = False

    def configure(self, roots: dict[str, bool], limit: int, top: int, store: int) -> None:
        """`top` is the host's root, through which only covered paths are read and linked."""
        if self._top < 0:
            self._top, self._store = top, store
        else:  # The open journals know the store by this descriptor's number, so that has to stay.
            os.dup2(store, self._store)
            os.close(store)
            os.close(top)
        self._coverage, self._limit = Coverage(roots, self._top), limit
        self._roots = [root for root, is_covered in roots.items() if is_covered]

    def admit(self, text: str | None) -> RecordedCall:
        self._coverage.known.clear()  # a .gitignore may have changed
        return RecordedCall(text or "")

    def release(self, call: object) -> None:
        assert isinstance(call, RecordedCall)
        if journal := call.journal:
            with suppress(OSError):  # At worst, its last changes are doubted. None is lost.
                journal.heartbeat()
            journal.close()
            call.journal = None
            self._calls.discard(call)

    def release_all(self) -> None:
        for call in [*self._calls]:
            self.release(call)

    def take_failures(self) -> int:
        failed, self._failed = self._failed, set()
        return len(failed)

    def creating(self, entry: Entry, is_folder: bool = False) -> None:
        if self._covers(entry, is_folder) and not entry.kind():
            self._note(entry.path, NAME, exists=False)

    def overwriting(self, entry: Entry, exists: bool = True) -> None:
        if self._covers(entry, False):
            self._note(entry.path, WRITE, exists)

    def removing(self, entry: Entry) -> None:
        if self._covers(entry, False):
            self._note(entry.path, REMOVE)

    def writing(self, entry: Entry, other_names: list[str]) -> None:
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
        """Notes the old name too, since a write through the new one would change its content."""
        covers_old, covers_new = self._covers(old, False), self._covers(new, False)
        if (covers_old or covers_new) and self._is_lasting(new) and not new.kind():
            if covers_old:
                self._note(old.path, NAME)
            self._note(new.path, NAME, exists=False)

    def moving(self, old: Entry, new: Entry, kind: int, exchange: bool) -> None:
        """Notes each name below a renamed folder too, so that undo can go by single paths."""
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
        """Notes how commands have left some of their paths, so that a later change is another's."""
        has_worked, self._has_worked, self.due = self._has_worked, False, 0.0
        for call in [*self._calls]:
            if (journal := call.journal) and journal.unsettled:
                paths = [*islice(journal.unsettled, _WHEN_BUSY if has_worked else _WHEN_IDLE)]
                done = [path not in drafted and self._settle(journal, path) for path in paths]
                with suppress(OSError):
                    journal.heartbeat()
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
        """Whether a change to `entry` is to be noted. A skipped folder is only mentioned, once."""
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
        """Whether `entry` is in a folder that undo covers, or in a skipped one within that."""
        return not entry.is_held and self._coverage.of_file(entry.folder, entry.path) != OUTSIDE

    def _journal(self) -> Journal:
        """The current command's journal. It begins a new one if an undo has taken the last."""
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
        with suppress(OSError):  # Without the mention, undo only says less.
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
