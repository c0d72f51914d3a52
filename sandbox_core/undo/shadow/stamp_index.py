"""Knows the stamp of everything below some folders, and finds what has changed since.

A stamp has the ctime, which no program can set, so a write that keeps size and time shows too. A
watcher only says where to look. What it cannot watch, or has lost track of, is walked.
"""

from __future__ import annotations

import heapq
import os
import stat
from collections.abc import Collection
from contextlib import closing, suppress
from typing import NamedTuple

from sandbox_core.fs.atomic import DRAFT
from sandbox_core.fs.remote_mounts import outage
from sandbox_core.fs.watcher import Watcher
from sandbox_core.host.linux.files import status
from sandbox_core.log import logged
from sandbox_core.policy.patterns import inside
from sandbox_core.undo.pinned_tree import PinnedTree
from sandbox_core.undo.records import ABSENT, Side
from sandbox_core.writes.held import stubs

STUB = "stub"  # As the `text` of a file or a folder, this marks one of pinfold's placeholders.
MAX_ENTRIES = 500_000  # Each takes about 600 bytes of memory.
_QUICK_TO_WALK = 5_000

Table = dict[str, Side]


class PathStates(NamedTuple):
    """A path's last two states. Without `is_news`, it has only been seen for the first time."""

    path: str
    old: Side
    new: Side
    is_news: bool = True


def is_stub(side: Side) -> bool:
    return side.text == STUB and side.kind != stat.S_IFLNK


class StampIndex:
    """The states of `tops` and of all below them, but for the paths in `skipped`.

    It follows no link. If there are too many entries, the first of `tops` is served first.
    """

    def __init__(self, tops: list[str], skipped: Collection[str], watcher: Watcher) -> None:
        self.tops, self.skipped, self._watcher = tops, {*skipped, *tops}, watcher
        self.top_states: Table = {}
        self.folders: dict[str, Table] = {}  # Each folder that has been listed has its entries.
        self.unlisted: dict[str, int] = {}  # Each of the others has its inode.
        self.is_reshaped = False  # It has changed in a way that `replay` cannot repeat.
        self.is_overfull = False
        self._count = 0
        self._linked: set[int] = set()  # These inodes have had several names.
        self._unwatched: set[str] = set()
        self._has_heard = False
        self._shut: set[str] = set()  # These folders were shut since `forget_activity`.
        # What is to be looked at: some names, all of a folder's, or all below it.
        self._names: dict[str, set[str]] = {}
        self._listings: set[str] = set()
        self._walks: set[str] = set()
        # These belong to one run of `changes`.
        self._found: list[PathStates] = []
        self._pending: list[tuple[bool, str]] = []
        self._new_folders: set[str] = set()

    def notice(self, folder: str, name: str, is_folder: bool) -> None:
        self._has_heard = True
        if name:
            self._names.setdefault(folder, set()).add(name)
        else:
            (self._listings if is_folder else self._walks).add(folder)

    def doubt(self, path: str) -> None:
        folder, _, name = path.rpartition("/")
        self.notice(folder, name, False)

    def forget_activity(self) -> None:
        self._shut.clear()
        self._has_heard = False

    def changes(self, thorough: bool = False, is_exact: bool = True) -> list[PathStates]:
        """Brings the index up to date, and returns what differed.

        No watcher reports a write through a hard link that has gone again. So if `thorough`, a
        small tree is walked once there has been any activity. Unless `is_exact`, the very latest
        changes may be left for the next time.
        """
        (self._watcher.drain if is_exact else self._watcher.poll)()
        self._found = []
        self._listings |= self._unwatched
        if thorough and self._has_heard and self._count <= _QUICK_TO_WALK:
            self._walks.update(self.tops)
        with closing(PinnedTree()) as tree:
            if thorough:  # A folder that the call has shut is opened for the time of the look.
                tree.roots = self._shut
            for top in self.tops:
                with logged(OSError):
                    self._look_at_top(tree, top)
            self._visit_all(tree)
            if self._doubt_other_names():
                self._visit_all(tree)
        self._new_folders.clear()
        if self._found:
            self.unlisted = {p: n for p, n in self.unlisted.items() if self._state(p).is_folder}
        return self._found

    def replay(self, path: str, new: Side) -> None:
        """Repeats a change that `changes` has returned, without looking at the disk."""
        folder, _, name = path.rpartition("/")
        table, key = (
            (self.top_states, path) if path in self.tops else (self.folders.get(folder), name)
        )
        if table is not None:
            self._compare(table, key, path, new, is_news=True)
            if new.is_folder:
                self.folders.setdefault(path, {})

    def walk_next_time(self) -> None:
        self._walks.update(self.tops)

    def _look_at_top(self, tree: PinnedTree, top: str) -> None:
        above, _, name = top.rpartition("/")
        if not outage(top):
            folder = tree.folder(above)
            new = ABSENT if folder is None else self._side(folder, name, top, status(folder, name))
            self._compare(self.top_states, top, top, new, is_news=top in self.top_states)
            self.top_states[top] = new

    def _visit_all(self, tree: PinnedTree) -> None:
        """Visits each folder after the one above it, which may show that it has gone."""
        self._pending = sorted(map(self._turn_of, {*self._names, *self._listings, *self._walks}))
        failed = []
        while self._pending:
            _, folder = heapq.heappop(self._pending)
            names, is_walk = self._names.pop(folder, set()), folder in self._walks
            is_whole = is_walk or folder in self._listings
            self._walks.discard(folder)
            self._listings.discard(folder)
            if (names or is_whole) and self._state(folder).is_folder:
                try:
                    self._visit(tree, folder, names, is_whole, is_walk)
                except OSError:  # What it held is taken to be there still, until it can be read.
                    failed.append(folder)
                    self._leave_unlisted(folder)
        self._walks.update(failed)

    def _visit(
        self, tree: PinnedTree, folder: str, names: set[str], is_whole: bool, is_walk: bool
    ) -> None:
        if folder not in self.folders and self._count >= MAX_ENTRIES:
            self.is_overfull = True
            self._leave_unlisted(folder)
            return
        if outage(folder) or (pinned := tree.folder(folder)) is None:
            raise FileNotFoundError(folder)
        if is_walk:  # The watch comes first, so that what changes during the listing is reported.
            is_watched = self._watcher.watch(folder, self)
            (self._unwatched.discard if is_watched else self._unwatched.add)(folder)
        states: Table = {}
        for name in tree.names(folder) if is_whole else names:
            if (path := f"{folder}/{name}") not in self.skipped and not name.endswith(DRAFT):
                states[name] = self._side(pinned, name, path, status(pinned, name))
        is_news = folder in self.folders or folder in self._new_folders
        self.is_reshaped |= self.unlisted.pop(folder, None) is not None
        table = self.folders.setdefault(folder, {})
        if is_whole:
            states.update(dict.fromkeys(table.keys() - states.keys(), ABSENT))
        for name, new in states.items():
            if table.get(name, ABSENT) != new:
                self._compare(table, name, f"{folder}/{name}", new, is_news)
            # A name that was reported may mean a new folder, even with the same inode.
            if new.is_folder and (is_walk or name in names):
                self._walk(f"{folder}/{name}")

    def _compare(self, table: Table, key: str, path: str, new: Side, is_news: bool) -> None:
        if (old := table.get(key, ABSENT)) == new:
            return
        if old.is_folder and not new.is_folder:
            self._drop(path)
        if new.mode:
            table[key] = new
        else:
            del table[key]
        self._count += bool(new.mode) - bool(old.mode)
        self._found.append(PathStates(path, old, new, is_news))
        self.is_reshaped |= not is_news
        if new.is_folder:
            if is_news and old.mode != new.mode and ~new.mode & stat.S_IRWXU:
                self._shut.add(path)
            # What is in a folder that could not be listed under its last name is not new.
            if is_news and not old.is_folder and new.inode not in self.unlisted.values():
                self._new_folders.add(path)
            if not old.is_folder or old.inode != new.inode:
                self._walk(path)

    def _drop(self, top: str) -> None:
        """Takes all that was below a folder as gone."""
        pending = [top]
        while pending:
            folder = pending.pop()
            self._watcher.unwatch(folder, self)
            self._unwatched.discard(folder)
            for name, old in self.folders.pop(folder, {}).items():
                self._count -= 1
                self._found.append(PathStates(f"{folder}/{name}", old, ABSENT))
                pending += [f"{folder}/{name}"] * old.is_folder

    def _doubt_other_names(self) -> bool:
        """Has a changed file's other hard links looked at, since only one name is reported."""
        news = (each for each in self._found if each.is_news)
        inodes = {side.inode for each in news for side in (each.old, each.new) if side.mode}
        if not (inodes := inodes & self._linked):
            return False
        for folder, table in self.folders.items():
            if names := {name for name, side in table.items() if side.inode in inodes}:
                self._names[folder] = names
        return True

    def _side(self, folder: int, name: str, path: str, found: os.stat_result | None) -> Side:
        if found is None:
            return ABSENT
        mode, text = found.st_mode, ""
        if stat.S_ISDIR(mode):
            return Side(mode, inode=found.st_ino, text=STUB * stubs.has_the_time(found))
        if stat.S_ISLNK(mode):
            with suppress(FileNotFoundError):  # Its removal will be reported.
                text = os.readlink(name, dir_fd=folder)
        elif not (stat.S_ISREG(mode) or stat.S_ISFIFO(mode)):
            return ABSENT  # A socket or a device cannot be put back.
        elif stubs.has_the_time(found) and stubs.is_stub(path):
            text = STUB
        if found.st_nlink > 1:
            self._linked.add(found.st_ino)
        return Side(mode, found.st_size, found.st_mtime_ns, found.st_ino, found.st_ctime_ns, text)

    def _state(self, path: str) -> Side:
        folder, _, name = path.rpartition("/")
        return self.top_states.get(path) or self.folders.get(folder, {}).get(name, ABSENT)

    def _walk(self, folder: str) -> None:
        self._walks.add(folder)
        heapq.heappush(self._pending, self._turn_of(folder))

    def _turn_of(self, folder: str) -> tuple[bool, str]:
        return not inside(folder, self.tops[0]), folder

    def _leave_unlisted(self, folder: str) -> None:
        if folder not in self.folders and folder not in self.unlisted:
            self.unlisted[folder], self.is_reshaped = self._state(folder).inode, True
