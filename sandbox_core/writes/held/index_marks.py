"""Marks in one index, so that the user's git takes a file with a staged held change for unchanged.

A command's git stages the held content, while the disk has the user's. Left like that, the user's
`commit -a` would reverse the change, and their `restore .` would apply it. There are two marks:

- The stat data of the user's file. An edit of theirs ends it by itself, even with no session, so it
  is used whenever it can be. But the sandbox's git would take the held file for modified.
- The skip-worktree bit, while commands run and for a file that is not on the disk. Under
  core.sparseCheckout, which only the sandbox's git is given, git ignores it where a file exists.
"""

from __future__ import annotations

import hashlib
import os
import stat
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from sandbox_core.fs import atomic, disk, nofollow
from sandbox_core.fs.nofollow import Content
from sandbox_core.git import process
from sandbox_core.git.formats import index
from sandbox_core.git.formats.index import Repository
from sandbox_core.git.formats.index_editor import IndexEditor
from sandbox_core.policy.patterns import join
from sandbox_core.writes.held import stubs
from sandbox_core.writes.held.versions import FILE, LINK, PROGRAM, PathItem

_MODES = {FILE: "100644", PROGRAM: "100755", LINK: "120000"}
_IGNORES_THE_BIT = (2, 36)  # This is the first git to do so for a file that exists.


class SeenFile(NamedTuple):
    """A file as one of the two gits finds it. The status was taken before the content."""

    status: os.stat_result | None = None
    item: PathItem | None = None


class BothSides(NamedTuple):
    users: SeenFile
    commands: SeenFile
    is_held: bool  # A command has changed it, and the user has not since.

    @property
    def is_new(self) -> bool:
        """Whether the user has no such file, but at most a stub."""
        return not self.users.status or stubs.has_the_time(self.users.status)


@dataclass
class IndexMarks:
    """The entries that commands have staged in one index. Its methods raise OSError or GitError."""

    repository: Repository
    private: Path  # This is a folder for temporary files.
    # For each name, what the user's index staged and what a command put in its place.
    staged: dict[str, tuple[str, str]] = field(default_factory=dict)
    # These paths have the bit while commands run, so their git needs core.sparseCheckout.
    bits: frozenset[str] = frozenset()

    def path(self, name: str) -> str:
        return join(self.repository.folder, name)

    def read(self) -> tuple[Content, IndexEditor]:
        path = self.repository.index
        found = nofollow.read(path, index.MAX_BYTES) if disk.kind(path) else Content(b"")
        return found, IndexEditor(found.data, self.repository, self.private)

    def take_in(
        self, wanted: Content, roots: tuple[str, ...], sides: Callable[[str], BothSides]
    ) -> Content:
        """Note what a command's new index stages in the copies at `roots`, and mark that in it."""
        old, new = self.read()[1], IndexEditor(wanted.data, self.repository, self.private)
        tops = tuple(os.fsencode(root[len(self.path("")) :]) for root in roots)
        users_own = old.skipped()
        for raw in sorted(each for each in old.names() | new.names() if each.startswith(tops)):
            name, was, now = os.fsdecode(raw), old.staged(raw), new.staged(raw)
            if name in self.staged:
                first, last = self.staged[name]
                self.staged[name] = (first if last == was else was, now)
            elif was != now and raw not in users_own and sides(self.path(name)).is_held:
                self.staged[name] = (was, now)
        marked, ended = self._mark(new, wanted, sides, running=True)
        self.staged = {name: pair for name, pair in self.staged.items() if name not in ended}
        return marked

    def adopt(self, sides: Callable[[str], BothSides]) -> None:
        """Take over the bits that came with a repository which a command has moved or copied."""
        editor = self.read()[1]
        for raw in () if self._has_patterns() else editor.skipped():
            found = sides(self.path(name := os.fsdecode(raw)))
            if found.is_held and found.is_new:
                self.staged.setdefault(name, ("", editor.staged(raw)))

    def follow(self, sides: Callable[[str], BothSides], running: bool) -> None:
        """Bring the marks on the disk up to date. Raises FileExistsError if git has the lock."""
        found, editor = self.read()
        marked, ended = self._mark(editor, found, sides, running)
        if marked != found:
            # The lock is held only for the write, since the user's git fails if it meets it.
            with nofollow.locked(path := self.repository.index):
                if nofollow.read(path, index.MAX_BYTES) != found:
                    raise FileExistsError(path)
                atomic.rewrite(path, marked)
        self.staged = {name: pair for name, pair in self.staged.items() if name not in ended}

    def _mark(
        self,
        editor: IndexEditor,
        index_file: Content,
        sides: Callable[[str], BothSides],
        running: bool,
    ) -> tuple[Content, set[str]]:
        """The index with its marks, and the names that need none any more."""
        # With a sparse checkout or bits of the user's own, core.sparseCheckout would act on those.
        may_skip = not running or (
            process.version() >= _IGNORES_THE_BIT
            and not self._has_patterns()
            and editor.skipped() <= {*map(os.fsencode, self.staged)}
        )
        marks: dict[bytes, tuple[os.stat_result | None, bool]] = {}
        ended, newest = set(), 0
        for name, (was, now) in self.staged.items():
            raw, (users, commands, is_held) = os.fsencode(name), sides(self.path(name))
            entry = editor.staged(raw)
            seen = commands if running and is_held else users
            exact = seen.status if self._staged_as(seen.item) == entry else None
            if not is_held or was == now or entry != now:
                ended.add(name)
                marks[raw] = exact, False
            elif running and may_skip and commands.item:
                marks[raw] = exact, True
            elif users.status and _can_stand_for(users.status, entry) and not (running and exact):
                marks[raw] = users.status, False
                newest = max(newest, int(users.status.st_mtime))
            else:
                marks[raw] = exact, not running
        modified = index_file.modified
        if newest and newest >= modified // 10**9:
            # git believes stat data only if the index is from a later second than the file.
            time.sleep(max(0, newest + 1.02 - time.time()))
            editor.distrust_since(modified // 10**9)
            modified = time.time_ns()
        for raw, (status, skip) in marks.items():
            editor.compare(raw, status, skip=skip)
        skipped = (os.fsdecode(raw) for raw, (_, skip) in marks.items() if skip and running)
        self.bits = frozenset(map(self.path, skipped))
        return Content(editor.content(), modified) if editor.is_changed else index_file, ended

    def _has_patterns(self) -> bool:
        return bool(disk.kind(join(self.repository.git_dir, "info/sparse-checkout")))

    def _staged_as(self, item: PathItem | None) -> str | None:
        """What git would stage for `item`, if no filter changed it."""
        if item is None or item.kind not in _MODES:
            return None
        blob = hashlib.new(self.repository.object_format, b"blob %d\0" % len(item.data) + item.data)
        return f"{_MODES[item.kind]} {blob.hexdigest()}"


def _can_stand_for(found: os.stat_result, entry: str) -> bool:
    """Whether git would believe stat data that says this file is the one in `entry`.

    It takes a size of 0 for no data, and compares modes apart from the rest.
    """
    runs = found.st_mode & stat.S_IXUSR
    kind = LINK if stat.S_ISLNK(found.st_mode) else PROGRAM if runs else FILE
    is_usable = found.st_size and found.st_mtime <= time.time() and not stat.S_ISDIR(found.st_mode)
    return bool(is_usable) and entry.startswith(_MODES[kind])
