"""Keeps the user's own git right while changes are held, with or without a session.

`index_marks` covers the files that a command's git has staged, and `exclude_block` those that must
not be added. This module says which need it, and keeps a record so that each can be taken back.
"""

from __future__ import annotations

import json
import os
import stat
import time
from collections import defaultdict
from dataclasses import astuple
from functools import cache
from pathlib import Path

from sandbox_core.confine.backend import Copy
from sandbox_core.fs import atomic, disk, nofollow
from sandbox_core.fs.links import real_path
from sandbox_core.fs.nofollow import Content
from sandbox_core.fs.stamps import Stamp
from sandbox_core.git.formats import gitconfig, index, index_editor
from sandbox_core.git.formats.index import Repository
from sandbox_core.git.overlay.excludes import literal, patterns_for
from sandbox_core.git.process import GitError
from sandbox_core.host.place import Place
from sandbox_core.log import logged
from sandbox_core.policy.files import FileRules
from sandbox_core.policy.patterns import inside, join, lineage
from sandbox_core.writes.held import stubs, versions
from sandbox_core.writes.held.exclude_block import ExcludeBlock
from sandbox_core.writes.held.index_marks import BothSides, IndexMarks, SeenFile
from sandbox_core.writes.held.store import HeldStore

VERSION = 1
_SPARSE = {"core.sparsecheckout": ("true",), "sparse.expectfilesoutsideofpatterns": ("false",)}
_PATIENCE_SECONDS = 2
_MANY = 50


def sandbox_config(session_folder: Path) -> str:
    """The file that a session's git is to include. It exists only once it has been needed."""
    return join(real_path(session_folder / "public"), "held.gitconfig")


class UsersGit:
    """Use it under the store's lock. `config` is the `sandbox_config` of a session, if in one."""

    def __init__(self, place: Place, store: HeldStore, config: str = "") -> None:
        self._place, self._store, self._config = place, store, config
        self._marks: dict[str, IndexMarks] = {}  # These are keyed by the path of the index.
        self._excluding: list[str] = []  # These repositories have an exclude block.
        self._saved = b""
        self._followed: dict[str, object] = {}  # What each index was last made to match.
        self._searched: dict[str, object] = {}  # What each was when it had no bit to take over.
        self._sparse: list[str] = []
        # These exclude files, with their inodes, get no block until a command has replaced them.
        self._lifted: dict[str, int] = {}
        self._filling: set[str] = set()  # A command has made these `.git` folders.
        self._read: dict[str, SeenFile] = {}  # A file is read again only if its stamp changes.

    @property
    def is_needed(self) -> bool:
        """Whether the last `follow` left something that an edit of the user's has to end."""
        return bool(self._saved)

    def staged(self) -> set[str]:
        """The paths whose held change a command's git has staged."""
        self._load()
        return {marks.path(name) for marks in self._marks.values() for name in marks.staged}

    def before_removal(self, path: str) -> bool:
        """Clear the way for a command that removes or replaces `path`.

        A bit would hide that from git. A twin that is mounted there would make the call fail, so
        True says that one has to be unmounted.
        """
        if any(self._block(each).path == path for each in self._excluding):
            self._lifted[path] = os.lstat(path).st_ino
            self.follow()
            return True
        for marks in self._marks.values():
            # A git that has the lock is doing the removal itself, and will write the index next.
            is_locked = marks.bits and disk.kind(f"{marks.repository.index}.lock")
            if not is_locked and any(inside(each, path) for each in marks.bits):
                # Writing the index once for each of many files would make `rm -r` crawl.
                copy = self._store.covering(path) if len(marks.bits) > _MANY else None
                self.follow(leaving=copy.root if copy else path)
                break
        return False

    def before_filling(self, git_dir: str) -> None:
        """Leave it to a command to put an exclude file in the `.git` that it is about to make.

        `cp -r` and `mv` fail at a name that something else has taken in their new folder.
        """
        self._filling.add(git_dir)

    def end_call(self) -> None:
        """Stop waiting for commands to write exclude files. This needs no lock."""
        self._lifted, self._filling = {}, set()

    def staging(self, path: str, wanted: Content, files: FileRules) -> Content:
        """The index to write at `path` in place of `wanted`, which a command's git has made."""
        self._load()
        marks = self._marks.get(path)
        self._store.sync(files)
        roots = self._roots()
        checkout = next((each for each in roots if each.index == path), None)
        if marks is None and checkout:
            marks = self._marks[path] = IndexMarks(checkout, self._store.folder)
        if marks is None:
            return wanted
        self._followed.pop(path, None)
        within = (*roots.get(marks.repository, ()), *map(marks.path, marks.staged))
        marked = marks.take_in(wanted, within, self._sides)
        self._exclude(roots)
        self._record()
        return marked

    def follow(self, *, leaving: str = "", patient: bool = False) -> None:
        """Make the marks and the exclude blocks fit the store and the disk.

        `leaving` is a path that a command is about to remove from a copy. An index that some git
        has locked is left to the next call, or with `patient`, waited for.
        """
        self._load()
        running, roots = self._store.has_commands(), self._roots()
        for repository, paths in roots.items():
            with logged(OSError, GitError):
                self._adopt(repository, paths)
        deadline = time.monotonic() + _PATIENCE_SECONDS * patient
        for marks in self._marks.values():
            with logged(OSError, GitError):  # The user's git cannot use such an index either.
                while not self._has_followed(marks, running, leaving):
                    if time.monotonic() > deadline:
                        break
                    time.sleep(0.02)
        self._exclude(roots)
        self._record()

    def twins(self, files: FileRules) -> dict[str, Copy]:
        """What to mount for commands, so that their git sees no exclude block."""
        found = {}
        for block in map(self._block, self._excluding):
            if files.access(block.path) != "hide" and (twin := disk.status(block.twin)):
                found[block.path] = Copy(block.twin, twin.st_dev, twin.st_ino)
        return found

    def _has_followed(self, marks: IndexMarks, running: bool, leaving: str) -> bool:
        path = marks.repository.index
        sides = {each: self._sides(each, leaving) for each in map(marks.path, marks.staged)}
        stamps = [(_stamp(a.status), _stamp(b.status), held) for a, b, held in sides.values()]
        state = (running, [*marks.staged.items()], stamps)
        if self._followed.get(path) != (state, _stamp(disk.status(path))):
            try:
                marks.follow(sides.__getitem__, running)
            except FileExistsError:
                return False
            self._followed[path] = state, _stamp(disk.status(path))
        return True

    def _adopt(self, repository: Repository, roots: list[str]) -> None:
        path, copies = repository.index, filter(None, map(self._store.at, roots))
        state = _stamp(disk.status(path)), [[*copy.tree] for copy in copies]
        if state[0] and self._searched.get(path) != state:
            self._searched[path] = state
            with nofollow.regular(path, os.O_RDONLY) as fd:
                if index_editor.may_skip(os.read(fd, 8)):
                    marks = IndexMarks(repository, self._store.folder)
                    self._marks.setdefault(path, marks).adopt(self._sides)

    def _exclude(self, roots: dict[Repository, list[str]]) -> None:
        wanted: dict[str, set[str]] = defaultdict(set)
        for repository, paths in roots.items():
            made = (p for p in paths if disk.kind(p) == stat.S_IFREG and stubs.is_stub(p))
            wanted[repository.common_dir] |= patterns_for(made, repository.folder)
        for marks in self._marks.values():
            gone = (marks.path(name) for name, (_, now) in marks.staged.items() if not now)
            left = patterns_for(filter(disk.kind, gone), marks.repository.folder)
            wanted[marks.repository.common_dir] |= left
        for common_dir in filter(self._awaits_a_command, wanted):
            wanted[common_dir] = set()
        self._excluding = sorted({*self._excluding, *filter(wanted.get, wanted)})
        self._record()  # After a kill, the record has to lead to every block.
        for common_dir in [*self._excluding]:
            with logged(OSError):
                self._block(common_dir).write(wanted[common_dir])
                if not wanted[common_dir]:
                    self._excluding.remove(common_dir)

    def _awaits_a_command(self, common_dir: str) -> bool:
        """Whether a command may be about to write this repository's exclude file."""
        path = self._block(common_dir).path
        replaced = self._lifted.get(path)
        if replaced is None and self._filling.isdisjoint(lineage(common_dir)):
            return False
        found = disk.status(path)
        return not found or not found.st_size or found.st_ino == replaced

    def _block(self, common_dir: str) -> ExcludeBlock:
        return ExcludeBlock(common_dir, self._place.root, self._store.folder)

    def _roots(self) -> dict[Repository, list[str]]:
        """The roots of the copies that lie in each working tree."""
        found, checked_out_at = defaultdict(list), cache(index.checked_out_at)
        for copy in self._store.copies:
            above = lineage(os.path.dirname(copy.root))
            folder = next((each for each in above if disk.kind(join(each, ".git"))), None)
            is_data = not folder or "/.git/" in f"{copy.root[len(folder) :]}/"
            if folder and not is_data and (repository := checked_out_at(folder)):
                found[repository].append(copy.root)
        return found

    def _sides(self, path: str, leaving: str = "") -> BothSides:
        users = self._side(path)
        if (copy := self._store.covering(path)) is None:
            return BothSides(users, users, False)
        below = path[len(copy.root) :]
        is_gone = copy.is_removed or bool(leaving and inside(path, leaving))
        commands = SeenFile() if is_gone else self._side(copy.source + below)
        real = None if stubs.is_stub(copy.root) else users.item
        was, now = (item and item.version for item in (real, commands.item))
        is_copied = not any(inside(path, copy.root + each) for each in copy.skipped)
        return BothSides(users, commands, is_copied and copy.base.get(below) == was != now)

    def _side(self, path: str) -> SeenFile:
        status, known = disk.status(path), self._read.get(path)
        if status is None or stat.S_ISDIR(status.st_mode):
            return SeenFile()
        if known and _stamp(known.status) == Stamp.of(status):
            return known
        side = SeenFile(status, versions.read(path))
        if not Stamp.of(status).is_recent():
            self._read[path] = side
        return side

    def _load(self) -> None:
        record = self._store.git_record
        text = record.read_bytes() if record.exists() else b""
        if text == self._saved:
            return
        with self._store.parsing(record):
            fields = json.loads(text or f'{{"version": {VERSION}}}')
            if fields["version"] != VERSION:
                raise ValueError
            self._excluding, self._marks, self._followed = fields.get("excluding", []), {}, {}
            for each in fields.get("indexes", ()):
                staged = {name: (was, now) for name, (was, now) in each["staged"].items()}
                marks = IndexMarks(Repository(*each["repository"]), self._store.folder, staged)
                self._marks[marks.repository.index] = marks
        self._saved = text

    def _record(self) -> None:
        """Save the record, and give this session's git the settings that the marks call for."""
        self._marks = {path: marks for path, marks in self._marks.items() if marks.staged}
        self._read = self._read if self._marks else {}
        indexes = [
            {"repository": astuple(marks.repository), "staged": marks.staged}
            for marks in self._marks.values()
        ]
        fields = {"version": VERSION, "indexes": indexes, "excluding": self._excluding}
        text = json.dumps(fields).encode() if indexes or self._excluding else b""
        if text != self._saved:
            path = str(self._store.git_record)
            if text:
                atomic.replace(path, text)
            else:
                nofollow.remove(path)
            self._saved = text
        sparse = [m.repository.git_dir for m in self._marks.values() if m.bits]
        if self._config and sparse != self._sparse:
            atomic.replace(included := f"{self._config}.sparse", gitconfig.render(_SPARSE))
            settings = {f"includeif.gitdir:{literal(each)}.path": (included,) for each in sparse}
            atomic.replace(self._config, gitconfig.render(settings))
            self._sparse = sparse


def _stamp(found: os.stat_result | None) -> Stamp | None:
    return Stamp.of(found) if found else None
