"""Covers hidden tracked files with unreadable ones of the size and time that the index records.

git then finds each unchanged, and never opens it. If it does, it fails, and stages nothing. A
folder of them can be listed, and holds the files that tell other tools to pass it over.
"""

from __future__ import annotations

import hashlib
import os
import stat
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from itertools import accumulate, takewhile
from pathlib import Path

from sandbox_core.fs import disk, nofollow
from sandbox_core.fs.links import real_path
from sandbox_core.fs.observations import Observations
from sandbox_core.fs.walk import remove_tree
from sandbox_core.git.formats import index
from sandbox_core.git.formats.index import IndexEntries, IndexEntry, Repository
from sandbox_core.git.process import GitError
from sandbox_core.log import logged
from sandbox_core.policy.files import FileRules
from sandbox_core.policy.patterns import join, lineage

_FOLDER = 0o755
_IGNORE_ALL = b"*\n"
_IGNORE_FILES = (".gitignore", ".npmignore")  # npm reads both, and stops if it cannot.
# These are keyed by the ending of the files that a tool would open. go skips another module, and
# pytest skips a virtual environment.
_SKIP_MARKERS = {
    "": (".npmignore", _IGNORE_ALL),
    ".go": ("go.mod", b"module hidden\n"),
    ".py": ("pyvenv.cfg", b""),
}
_SUBMODULE = 0o160000
_EMPTY_BLOBS = tuple(hashlib.new(name, b"blob 0\0").digest() for name in ("sha1", "sha256"))


class HiddenFiles:
    """The hidden files and folders of one working tree."""

    def __init__(self, repository: Repository, paths: Iterable[str], files: FileRules) -> None:
        self.repository, self.paths, self.files = repository, frozenset(paths), files
        start = len(join(repository.folder, ""))
        self.names = frozenset(os.fsencode(path[start:]) for path in self.paths)

    def path(self, name: bytes) -> str:
        return join(self.repository.folder, os.fsdecode(name))

    def cover(self, path: str) -> str:
        """The path whose mount hides `path`, which is the outermost hidden one around it."""
        shut = takewhile(lambda each: self.files.access(each) == "hide", lineage(path))
        return [path, *(each for each in shut if each in self.paths)][-1]

    def among(self, entries: IndexEntries) -> dict[bytes, IndexEntry]:
        """Those of `entries` that are hidden."""
        if not self.names:
            return {}

        @cache
        def is_covered(folder: bytes) -> bool:
            steps = accumulate(folder.split(b"/"), lambda above, name: above + b"/" + name)
            return not self.names.isdisjoint(steps)

        def is_hidden(name: bytes) -> bool:
            # allowRead can open part of a hidden folder.
            covered = is_covered(name.rpartition(b"/")[0])
            return name in self.names or (covered and self.files.access(self.path(name)) == "hide")

        return {name: index.entry(packed) for name, packed in entries.items() if is_hidden(name)}

    def tracked(self, private: Path) -> dict[bytes, IndexEntry]:
        """The hidden entries of the index on the disk. Raises OSError or GitError."""
        if not (self.names and disk.kind(self.repository.index)):
            return {}
        data = nofollow.read(self.repository.index, index.MAX_BYTES).data
        if not index.may_hold(data, self.names):
            return {}
        return self.among(index.entries(data, self.repository, private))


class StandIns:
    """One working tree's stand-ins. Each is changed in place, so that a running job keeps up."""

    def __init__(self, private: Path) -> None:
        self.sources: dict[str, str] = {}  # This maps a hidden path to what covers it.
        self.are_needed = False
        # These are the hidden tracked files that commands can read.
        self.masked: frozenset[str] = frozenset()
        self._private = private
        self._folder = join(real_path(private), f"stand-ins-{os.urandom(8).hex()}")
        self._for: tuple[HiddenFiles, Mapping[str, str]] | None = None
        self._watch = Observations()
        self._made: dict[str, IndexEntry] = {}
        self._unsure: list[bytes] = []

    def update(self, hidden: HiddenFiles, masked: Mapping[str, str], may_refresh: bool) -> None:
        """Follow the index. `masked` maps each masked file to what commands read in its place."""
        if self._for != (hidden, masked) or self._watch.changed():
            self._for = hidden, masked
            self._follow(hidden, masked)
        if self._unsure and may_refresh:
            self._refresh(hidden)
            self._follow(hidden, masked)
            self._unsure = []  # The rest have the user's changes, which no refresh cures.

    def _follow(self, hidden: HiddenFiles, masked: Mapping[str, str]) -> None:
        self._watch = Observations(hidden.repository.index)
        tracked: dict[bytes, IndexEntry] = {}
        with logged(OSError, GitError):  # The sandbox's git fails at such an index too.
            tracked = hidden.tracked(self._private)
            written = int(os.lstat(hidden.repository.index).st_mtime)
            self._unsure = [name for name, entry in tracked.items() if _is_unsure(entry, written)]
        if index.leads_out(tracked):
            tracked = {}
        sources, wanted, markers, readable = {}, {}, dict[str, bytes](), {}
        for name, entry in tracked.items():
            path = hidden.path(name)
            cover = hidden.cover(path)
            if path in masked:
                _match_entry(masked[path], entry)
            elif disk.kind(cover) == (stat.S_IFREG if cover == path else stat.S_IFDIR):
                sources[cover] = join(self._folder, hashlib.sha256(os.fsencode(cover)).hexdigest())
                wanted[stand_in := sources[cover] + path[len(cover) :]] = entry
                if cover != path:
                    markers |= _markers(sources[cover], path)
                    if path[len(cover) + 1 :] in _IGNORE_FILES and stat.S_ISREG(entry.mode):
                        readable[path] = stand_in
        self._make(wanted, {*readable.values()})
        for marker, content in markers.items():
            if not disk.kind(marker):
                Path(marker).write_bytes(content)
        self.sources, self.are_needed = sources, bool(tracked)
        self.masked = frozenset((masked.keys() & map(hidden.path, tracked)) | readable.keys())

    def close(self) -> None:
        remove_tree(self._folder)

    def _make(self, wanted: dict[str, IndexEntry], ignore_files: set[str]) -> None:
        for path in self._made.keys() - wanted.keys():
            if os.path.dirname(path) != self._folder:  # The top ones may still be mounted.
                remove_tree(path)
                del self._made[path]
        for path, entry in wanted.items():
            if self._made.get(path) != entry:
                for folder in reversed(list(lineage(os.path.dirname(path)))):
                    if len(folder) >= len(self._folder) and disk.kind(folder) != stat.S_IFDIR:
                        remove_tree(folder)
                        os.mkdir(folder, _FOLDER)
                _make(path, entry, path in ignore_files)
                self._made[path] = entry

    def _refresh(self, hidden: HiddenFiles) -> None:
        """Have git record the entries that it distrusts, or it would try to read their files."""
        times = (os.lstat(p).st_mtime for p in map(hidden.path, self._unsure) if os.path.lexists(p))
        # git distrusts an entry from the second in which its index was written.
        if 0 < (wait := int(max(times, default=0)) + 1.02 - time.time()) <= 1.02:
            time.sleep(wait)
        with logged(GitError):  # Another git holds the lock, and will write the index itself.
            index.refresh(hidden.repository, self._unsure, self._private)


def _is_unsure(entry: IndexEntry, written: int) -> bool:
    """Whether git would read the file, whatever its size and time."""
    smudged = not entry.size and entry.blob not in _EMPTY_BLOBS
    return entry.mode != _SUBMODULE and (smudged or entry.modified >= written)


def _markers(folder: str, hidden: str) -> dict[str, bytes]:
    """The files that make tools skip the stand-in `folder`, given one hidden file in it."""
    wanted = (marker for ending, marker in _SKIP_MARKERS.items() if hidden.endswith(ending))
    return {join(folder, name): content for name, content in wanted}


def _make(path: str, entry: IndexEntry, ignores_all: bool) -> None:
    if disk.kind(path) != stat.S_IFREG or not stat.S_ISREG(entry.mode):
        remove_tree(path)
    if entry.mode == _SUBMODULE:
        os.mkdir(path, _FOLDER)
    elif stat.S_ISLNK(entry.mode):
        os.symlink("?" * min(entry.size or 1, 1000), path)
    else:
        with suppress(FileNotFoundError):
            os.chmod(path, stat.S_IWUSR)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0), "wb") as file:
            file.truncate(0)
            if ignores_all:
                file.write(_IGNORE_ALL.ljust(min(entry.size, nofollow.MAX_TEXT), b"\n"))
            file.truncate(entry.size)
            os.chmod(file.fileno(), entry.mode & stat.S_IXUSR | stat.S_IRUSR * ignores_all)
    os.utime(path, (entry.modified, entry.modified), follow_symlinks=False)


def _match_entry(masked: str, entry: IndexEntry) -> None:
    """Give a masked file the entry's time and mode. It has the real file's length already."""
    with suppress(FileNotFoundError):  # The secret has changed, and has a new masked file.
        os.chmod(masked, os.stat(masked).st_mode & 0o666 | entry.mode & stat.S_IXUSR)
        os.utime(masked, (entry.modified, entry.modified))
