"""Finds names in a tree that is too large to walk, at a cost that does not grow with the tree."""

from __future__ import annotations

import heapq
import os
import stat
import time
from collections.abc import Set
from itertools import islice
from pathlib import Path

from sandbox_core.fs import disk
from sandbox_core.fs.faults import DiskFault
from sandbox_core.fs.links import real_path
from sandbox_core.fs.remote_mounts import outage
from sandbox_core.fs.stamps import Stamp, stamp
from sandbox_core.fs.watcher import Watcher
from sandbox_core.log import logged
from sandbox_core.policy.patterns import inside, join, lineage, name_regex

MAX_FOLDERS = 400  # The first search lists this many below each of its starts.
_MAX_WATCHED = 4000
_MAX_ENTRIES = 2000  # of one folder
_SKIPPED = (
    ".git", ".hg", ".jj", "node_modules", "site-packages", "__pycache__", ".venv", ".tox", ".cache",
)  # fmt: skip
_INDEX_SECONDS = 3600
# This leaves at once. The walk waits for the session to start, and writes `$1` only when it ends.
_WALK = """\
i=$1; shift; (sleep 2; nice -n 19 find . -xdev "$@" >"$i.$$"; mv -f "$i.$$" "$i") &
"""


class NearestSearch:
    """The entries that match one name pattern below some folders, as far as they are known.

    It lists the likeliest folders, and watches them. Where that leaves a part of the home unseen,
    a process of the lowest priority walks all of it, and writes what it finds to the file `index`,
    which every session reads. The home's dot-folders are never entered.
    """

    def __init__(self, watcher: Watcher, index: str = "") -> None:
        self.matches: dict[str, Stamp] = {}
        self._watcher, self._index = watcher, index
        self._asked: object = None
        self._name = self._home = ""
        self._skipped: Set[str] = frozenset()
        self._folders: set[str] = set()
        self._polled: set[str] = set()  # These matter most, and no watch reports on them.
        self._stale: set[str] = set()
        self._has_cut_short = False  # whether a folder had more entries than are listed
        self._uses_index = False
        self._index_stamp: Stamp | None = None

    @property
    def stale(self) -> bool:
        return bool(self._stale)

    def notice(self, folder: str, name: str, is_folder: bool) -> None:
        path = join(folder, name) if name else folder
        leads_on = is_folder and self._is_searched(path)
        if not name or leads_on or name_regex(self._name).match(name):
            self._stale.add(path)

    def follow(self, starts: tuple[str, ...], name: str, skipped: Set[str], home: str) -> None:
        """Search below `starts` from now on, but not in the `skipped` folders."""
        if self._asked != (asked := (starts, name, skipped, home)):
            self._asked, self._index_stamp, self._uses_index = None, None, False
            self._drop("/")
            self._name, self._skipped, self._home = name, skipped, home
            for start in starts:
                is_whole = self._search(start, is_a_start=True)
                self._uses_index |= bool(self._index) and start == home and not is_whole
            if self._uses_index:
                self._renew_index()
                self._read_index()
            self._asked = asked

    def refresh(self) -> bool:
        """Take in what the watcher has reported. Returns whether the matches have changed."""
        has_new_index = self._uses_index and stamp(self._index) != self._index_stamp
        if not (self._stale or self._polled or has_new_index):
            return False
        before, stale, self._stale = dict(self.matches), self._stale, set()
        for path in (p for p in stale if stale.isdisjoint(lineage(os.path.dirname(p)))):
            self._drop(path)
            self._admit(path)
            if self._is_searched(path) and _is_folder(path):
                self._search(path)
        if has_new_index or (stale and self._uses_index):
            self._read_index()
        for folder in self._polled - stale:
            self.matches = {p: s for p, s in self.matches.items() if os.path.dirname(p) != folder}
            self._list(folder)
        return before != self.matches

    def _search(self, start: str, is_a_start: bool = False) -> bool:
        """List up to MAX_FOLDERS new folders, and return whether that left none.

        Each folder shares its weight among its subfolders, and the heaviest is listed next. So a
        few large trees cannot crowd out the small ones. A repository gains weight.
        """
        pending, budget = [(-1.0, start)], MAX_FOLDERS
        while pending and budget and len(self._folders) < _MAX_WATCHED:
            weight, folder = heapq.heappop(pending)
            if folder in self._folders:
                continue
            budget -= 1
            names = self._enter(folder, always_polled=is_a_start and folder == start)
            below = [path for n in names if self._is_searched(path := join(folder, n))]
            share = max(weight * (8 if ".git" in names else 1) / max(len(below), 1), -1.0)
            for path in below:
                heapq.heappush(pending, (share, path))
        return not pending and not self._has_cut_short

    def _enter(self, folder: str, always_polled: bool = False) -> list[str]:
        """Watch and list a folder, and return the names of its subfolders."""
        if outage(folder):
            return []
        self._folders.add(folder)
        is_watched, known = self._watcher.watch(folder, self), len(self.matches)
        names = self._list(folder)
        if not is_watched and (always_polled or len(self.matches) > known):
            self._polled.add(folder)
        return names

    def _list(self, folder: str) -> list[str]:
        names, match = [], name_regex(self._name).match
        if outage(folder):
            return []
        with logged(OSError), os.scandir(folder) as entries:
            for count, entry in enumerate(islice(entries, _MAX_ENTRIES), 1):
                self._has_cut_short |= count == _MAX_ENTRIES
                if match(entry.name):
                    self._admit(entry.path)
                elif entry.is_dir(follow_symlinks=False):
                    names.append(entry.name)
        return names

    def _admit(self, path: str) -> None:
        if name_regex(self._name).match(os.path.basename(path)):
            with logged(DiskFault):
                if found := stamp(path):
                    self.matches[path] = found

    def _is_searched(self, path: str) -> bool:
        folder, name = os.path.split(path)
        is_private = folder == self._home and name.startswith(".")
        return not (is_private or name in _SKIPPED or path in self._skipped or path in self.matches)

    def _drop(self, path: str) -> None:
        """Forget `path` and all below it."""
        self.matches = {p: s for p, s in self.matches.items() if not inside(p, path)}
        for folder in [each for each in self._folders if inside(each, path)]:
            self._watcher.unwatch(folder, self)
            self._folders.discard(folder)
            self._polled.discard(folder)

    def _read_index(self) -> None:
        """List the folders in which the whole walk found a match."""
        self._index_stamp = stamp(self._index)
        with logged(OSError):
            found = map(os.fsdecode, Path(self._index).read_bytes().split(b"\0")[:-1])
            folders = {os.path.normpath(join(self._home, os.path.dirname(p))) for p in found}
            for folder in sorted(folders - self._folders):
                if self._skipped.isdisjoint(lineage(folder)) and real_path(folder) == folder:
                    self._enter(folder)

    def _renew_index(self) -> None:
        """Start the whole walk, unless one has started within the last hour."""
        import subprocess  # It is imported late, since a small home needs no walk.

        last = stamp(self._index)
        if last and abs(time.time() - last.modified / 1e9) < _INDEX_SECONDS:
            return
        pruned = [word for name in _SKIPPED for word in ("-o", "-name", name)]
        tests = ["-name", self._name, "-print0", "-prune", "-o"]
        tests += ["(", "-path", "./.*", *pruned, ")", "-prune"]
        with logged(OSError):
            Path(self._index).touch(0o600)
            subprocess.run(
                ["/bin/sh", "-c", _WALK, "walk", self._index, *tests],
                stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
                env={"PATH": "/usr/bin:/bin:/run/current-system/sw/bin"}, cwd=self._home,
                start_new_session=True, check=False,
            )  # fmt: skip


def _is_folder(path: str) -> bool:
    with logged(DiskFault):
        return disk.kind(path) == stat.S_IFDIR
    return False
