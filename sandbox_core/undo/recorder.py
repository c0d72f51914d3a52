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
from itertools import islice, takewhile
from os.path import dirname

from sandbox_core.broker.recorder import Recorder
from sandbox_core.broker.resolving import DOTS, Entry
from sandbox_core.host.linux import syscalls
from sandbox_core.undo.coverage import IN_TEMP, OUTSIDE, Coverage, Maker, OwnFiles, is_compiled
from sandbox_core.undo.journal import Journal, is_index
from sandbox_core.undo.keeping import (
    APPEND,
    ATTRIBUTES,
    NAME,
    REMOVE,
    REMOVE_FOLDER,
    TRUNCATE,
    WRITE,
)

# After this many seconds, it notes how commands left the files that they have finished with.
_SOON, _LATER = 0.03, 0.25
# It looks at this many such files at a time, since commands wait meanwhile.
_WHEN_BUSY, _WHEN_IDLE = 8, 256
# However busy it is, it keeps up with the files that have waited for this many seconds.
_OVERDUE, _WHEN_OVERDUE = 0.7, 1024
_MAX_NAMES = 200  # A renamed folder that holds more is noted as one operation.
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_MAX_PART = 1000  # So many characters fit in a path, even at four bytes each.
_OF_THE_PATH = (errno.ENOENT, errno.ENOTDIR, errno.EACCES)


class RecordedCall(Maker):
    """One command, with all that it has started. `text` is empty if it is not recorded."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.journal: Journal | None = None
        self.skipped: set[str] = set()
        self.held: set[str] = set()
        self.drafted: set[str] = set()  # The supervisor may write these after it has ended.
        self.has_noted_scratch = False
        self.is_renewed = False  # It ends once the files that it has open are finished with.


class JournalRecorder(Recorder):
    """Keeps a journal for each command. The base class says when each method is called."""

    call: RecordedCall

    def __init__(self) -> None:
        self.call = RecordedCall("")
        self._top = self._store = -1
        self._coverage = Coverage({}, -1)
        self._roots: list[str] = []
        self._limit = 0
        self._calls: set[RecordedCall] = set()  # These have a journal.
        self._failed: set[str] = set()
        self._has_worked = False
        self._own = OwnFiles()
        self._is_making_scratch = False
        self._moving_whole: tuple[str, str] | None = None

    def configure(self, roots: dict[str, int], limit: int, top: int, store: int) -> None:
        """`top` is the host's root, through which only covered paths are read and linked."""
        if self._top < 0:
            self._top = top
        else:
            os.close(top)
            os.close(self._store)
        self._store = store
        self._coverage, self._limit = Coverage(roots, self._top), limit
        self._roots = [root for root, is_covered in roots.items() if is_covered]

    def admit(self, text: str | None) -> RecordedCall:
        self._coverage.known.clear()  # A tool may have marked a folder as its own.
        return RecordedCall(text or "")

    def renew(self, call: object, old: str, new: str) -> object:
        assert isinstance(call, RecordedCall)
        if call.text != old:
            return call
        call.is_renewed = True
        if not (call.journal and call.journal.unsettled):
            self.release(call)
        return self.admit(new)

    def release(self, call: object) -> None:
        assert isinstance(call, RecordedCall)
        # Another command may change its files before it is sealed. With many, that comes at once.
        if (journal := call.journal) and len(journal.unsettled) <= _WHEN_IDLE:
            for path in journal.unsettled.keys() - call.drafted:
                self._settle(journal, path, at_once=True)
        self._close(call)
        call.ended, call.text = time.time_ns(), ""

    def release_all(self) -> None:
        for call in [*self._calls]:
            self.release(call)

    def take_failures(self) -> int:
        failed, self._failed = self._failed, set()
        return len(failed)

    def creating(self, entry: Entry, is_folder: bool = False) -> None:
        area, journal = self._area(entry, is_folder), self.call.journal
        is_noted = not area or (area != OUTSIDE and journal and entry.path in journal.seen)
        self._is_making_scratch = not is_noted and area != OUTSIDE
        if is_noted and not entry.kind():
            self._note(entry.path, NAME, exists=False)
        elif self._is_making_scratch:
            self._skip(area)

    def created(self, entry: Entry) -> None:
        if self._is_making_scratch:
            self._own.add(entry.path, self.call)

    def holding(self, path: str) -> None:
        call = self.call
        if call.text and path not in call.held and not is_index(path.removesuffix(".lock")):
            call.held.add(path)
            self._mention("held", path)

    def overwriting(self, entry: Entry, exists: bool = True) -> None:
        if self._covers(entry):
            self.call.drafted.add(entry.path)
            self._note(entry.path, WRITE, exists)

    def removing(self, entry: Entry) -> None:
        if self._covers(entry, is_going=True):
            self._note(entry.path, REMOVE)

    def writing(self, entry: Entry, other_names: list[str], flags: int) -> bool:
        self._note_other_names(other_names)
        if not self._covers(entry):
            self._note_other_names(other_names, WRITE)
            return False
        if flags & os.O_TRUNC:
            fate = TRUNCATE if flags & os.O_ACCMODE and not entry.is_itself else WRITE
        else:
            only_appends = flags & (os.O_APPEND | os.O_ACCMODE) == os.O_APPEND | os.O_WRONLY
            fate = APPEND if only_appends else WRITE
        self._note(entry.path, fate)
        journal = self.call.journal
        return fate == TRUNCATE and journal is not None and journal.content.has_linked

    def changing_mode(
        self, entry: Entry, is_folder: bool, other_names: list[str], attributes: bool
    ) -> None:
        self._note_other_names(other_names)
        if self._covers(entry, is_folder):
            self._note(entry.path, ATTRIBUTES if attributes else NAME)

    def removing_folder(self, entry: Entry) -> None:
        if self._covers(entry, is_folder=True):
            self._note(entry.path, REMOVE_FOLDER)
        elif self.call.text and self._coverage.known.get(entry.path) == entry.path:
            self._mention("gone", entry.path)

    def removed(self, succeeded: bool) -> None:
        ends, self._moving_whole = self._moving_whole, None
        if journal := self.call.journal:
            try:
                journal.content.removed(succeeded)
                if ends and succeeded:
                    journal.write("whole {} {}".format(*map(journal.seen.get, ends)), "")
                    self._end_entries(journal, ends)
            except OSError:
                self._failed.add(self.call.text)

    def linking(self, old: Entry, new: Entry) -> None:
        """Notes the old name too, since a write through the new one would change its content."""
        area = self._area(new, False)
        if area != OUTSIDE and not new.kind():
            # In a folder of scratch, a link to another file there is an installer's doing.
            covers_old = not (area and self._area(old, False)) and self._covers(old)
            if covers_old:
                self._note(old.path, NAME)
            if covers_old or not area:
                self._note(new.path, NAME, exists=False)

    def moving(self, old: Entry, new: Entry, kind: int, exchange: bool) -> None:
        is_folder = kind == stat.S_IFDIR
        areas = self._area(old, is_folder), self._area(new, is_folder)
        found = old.status() if areas[0] else None
        is_own = bool(found and not exchange and self._own.has(old.path, found, self.call))
        if is_folder and (self.call.has_noted_scratch or not areas[1]):
            is_own = False  # The names in it matter.
        if OUTSIDE in areas:  # Nothing can be fetched back from there, so what goes is copied.
            for end in (old, new):
                if self._covers(end, is_folder):
                    self._note(end.path, WRITE)
        elif is_own:  # Only what it replaces can matter.
            self._own.discard(old.path)
            if self._covers(new, is_folder, is_going=True):
                self._note(new.path, REMOVE)
            else:
                self._own.add(new.path, self.call)
            return
        elif is_folder and not (exchange or new.kind()) and self._is_large(old.path):
            self._note_whole(old.path, new.path)
            return
        else:
            self._note(old.path, NAME)
            self._note(new.path, NAME if exchange else REMOVE)
            self._own.discard(old.path)
            self._own.discard(new.path)
        for source, target in ((old, new), (new, old))[: 1 + exchange]:
            if source.kind() == stat.S_IFDIR:
                self._note_below(source, target)

    def settle(self, drafted: Container[str]) -> None:
        """Notes how commands have left some of their paths, so that a later change is another's."""
        has_worked, self._has_worked, self.due = self._has_worked, False, 0.0
        for call in [*self._calls]:
            if (journal := call.journal) and journal.unsettled:
                paths = _next_to_settle(journal, _WHEN_BUSY if has_worked else _WHEN_IDLE)
                done = [path not in drafted and self._settle(journal, path) for path in paths]
                for path in paths:
                    if path in journal.unsettled:
                        journal.postpone(path)
                with suppress(OSError):
                    journal.heartbeat()
                if journal.is_taken():
                    self._close(call)
                elif journal.unsettled:
                    due = time.monotonic() + (_SOON if has_worked or any(done) else _LATER)
                    self.due = min(self.due or due, due)
            if call.is_renewed and not (call.journal and call.journal.unsettled):
                self.release(call)

    def _close(self, call: RecordedCall) -> None:
        if journal := call.journal:
            with suppress(OSError):  # At worst, its last changes are doubted. None is lost.
                journal.heartbeat()
            journal.close()
            call.journal = None
            call.held.clear()
            self._calls.discard(call)

    def _settle(self, journal: Journal, path: str, at_once: bool = False) -> bool:
        above, _, name = path.rpartition("/")
        folder = -1
        try:
            try:
                folder = self._outside(above)
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                    raise
                name = ""
            return journal.settle(folder, name, path, at_once)
        except OSError:  # It cannot be read from here, and is looked at when the call has ended.
            return False
        finally:
            if folder >= 0:
                os.close(folder)

    def _area(self, entry: Entry, is_folder: bool) -> str:
        """As `Coverage.of`. All is OUTSIDE for a command that is not recorded."""
        if not self.call.text or entry.is_held or entry.name in DOTS:
            return OUTSIDE
        coverage = self._coverage
        area = coverage.of(entry.path) if is_folder else coverage.known.get(entry.folder)
        if area is None or (area in (OUTSIDE, IN_TEMP) and not is_folder):
            return coverage.of_file(entry.folder, entry.path)
        return area

    def _covers(self, entry: Entry, is_folder: bool = False, is_going: bool = False) -> bool:
        """Whether a change to `entry` is to be noted. The commands' own scratch is not."""
        area, call = self._area(entry, is_folder), self.call
        if not area or area == OUTSIDE:
            return not area
        if call.journal and entry.path in call.journal.seen:
            return True
        if found := entry.status():
            if self._own.has(entry.path, found, call):
                if is_going:
                    self._own.discard(entry.path)
                else:
                    self._own.add(entry.path, call)
            elif _may_be_precious(entry, found, area, is_going):
                call.has_noted_scratch = True
                return True
        self._skip(area)
        return False

    def _skip(self, area: str) -> None:
        """Mentions, once, a generated folder in which not all is noted."""
        call = self.call
        if area != IN_TEMP and area not in call.skipped:
            call.skipped.add(area)
            if call.journal:
                self._mention("skipped", area)

    def _journal(self) -> Journal:
        """The current command's journal. It begins a new one if an undo has taken the last."""
        call = self.call
        if call.journal and call.journal.is_taken():
            self._close(call)
        if call.journal is None:
            call.journal = Journal(
                self._store, call.text, self._roots, self._limit, self._save_attributes
            )
            self._calls.add(call)
            for folder in call.skipped:
                call.journal.write("skipped", folder)
        if not self._has_worked:
            self._has_worked, self.due = True, time.monotonic() + _SOON
        return call.journal

    def _save_attributes(self, target: int, source: int) -> None:
        self.request("save_attributes", fds=(target, source))

    def _mention(self, tag: str, path: str) -> None:
        with suppress(OSError):  # Without the mention, undo only says less.
            self._journal().write(tag, path)

    def _note(self, path: str, fate: int, exists: bool = True) -> None:
        try:
            journal = self._journal()
            if len(self._calls) > 1:
                self._hand_over(path, fate)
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

    def _hand_over(self, path: str, fate: int) -> None:
        """Notes how other commands have left `path`, before the current one changes it.

        Two that only write one file, such as a database, need not have each turn kept.
        """
        for call in self._calls:
            if call is not self.call and (journal := call.journal) and path in journal.unsettled:
                at_once = fate not in (WRITE, APPEND) or bool(journal.content.waiting)
                self._settle(journal, path, at_once)

    def _is_large(self, top: str) -> bool:
        """Whether a folder holds too many names to note each. It reads no more than that many."""
        pending, left = [top], _MAX_NAMES
        with suppress(OSError):  # The walk that notes them reports it.
            while pending and left >= 0:
                entries = self._entries(folder := pending.pop(), left + 1)
                pending += (f"{folder}/{name}" for name, is_folder in entries if is_folder)
                left -= len(entries)
        return left < 0

    def _note_whole(self, old: str, new: str) -> None:
        """Notes only the two ends of a folder's rename. `removed` joins them if it succeeds."""
        for call in self._calls:
            if call.journal:
                self._end_entries(call.journal, (old, new))
        self._note(old, NAME)
        self._note(new, NAME, exists=False)
        if (journal := self.call.journal) and old in journal.seen and new in journal.seen:
            self._moving_whole = old, new

    def _end_entries(self, journal: Journal, folders: tuple[str, str]) -> None:
        """Ends the entries at and below `folders`, whose paths are to mean other files."""
        starts = tuple(f"{folder}/" for folder in folders)
        for path in [path for path in journal.seen if f"{path}/".startswith(starts)]:
            if path in journal.unsettled:
                self._settle(journal, path, at_once=True)
            journal.forget(path)

    def _note_below(self, source: Entry, target: Entry) -> None:
        """Notes each name in a renamed folder, so that undo can go by single paths."""
        leaves, arrives = (self._area(end, True) != OUTSIDE for end in (source, target))
        if not (leaves or arrives):
            return
        pending, fate = [""], NAME if arrives else WRITE
        while pending:
            below = pending.pop()
            try:
                journal = self._journal()
                folder = self._outside(source.path + below)
                try:
                    for name, is_folder in self._entries(source.path + below):
                        way = f"{below}/{name}"
                        self._hand_over(source.path + way, fate)
                        self._hand_over(target.path + way, fate)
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

    def _entries(self, path: str, most: int | None = None) -> list[tuple[str, bool]]:
        pinned = self._outside(path)
        try:
            folder = os.open(".", _FOLDER, dir_fd=pinned)
        finally:
            os.close(pinned)
        try:
            with os.scandir(folder) as entries:
                return [(e.name, e.is_dir(follow_symlinks=False)) for e in islice(entries, most)]
        finally:
            os.close(folder)

    def _note_arrival(self, journal: Journal, path: str) -> None:
        if path in journal.unsettled:
            return
        above, _, name = path.rpartition("/")
        try:
            folder = self._outside(above)  # It exists only if two folders are exchanged.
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


def _next_to_settle(journal: Journal, least: int) -> list[str]:
    """The paths that are overdue, or else the `least` that have waited longest."""
    before = time.monotonic() - _OVERDUE
    overdue = takewhile(lambda each: each[1] < before, journal.unsettled.values())
    count = sum(1 for _ in islice(overdue, _WHEN_OVERDUE))
    return [*islice(journal.unsettled, max(count, least))]


def _may_be_precious(entry: Entry, found: os.stat_result, area: str, is_going: bool) -> bool:
    """Whether to note something in a folder of scratch that no command of this session made."""
    if not stat.S_ISREG(found.st_mode):
        return stat.S_IFMT(found.st_mode) in (stat.S_IFDIR, stat.S_IFLNK)
    if area == IN_TEMP:  # Lock files are empty, and a command's output is open already.
        return found.st_size > 0 and not entry.is_open_for_writing()
    # pnpm and uv link each file from a cache, where it stays.
    return not (is_compiled(entry.path) or (is_going and found.st_nlink > 1))
