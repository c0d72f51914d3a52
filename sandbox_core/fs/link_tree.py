"""Shows what one folder holds as links in another, which a hostile process may be changing.

The folders on the way are real, so that new names can be added beside the links.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Iterable
from contextlib import suppress
from fnmatch import fnmatchcase

from sandbox_core.fs import atomic, disk, nofollow
from sandbox_core.fs.observations import Observations
from sandbox_core.fs.watcher import NameWatch
from sandbox_core.log import logged
from sandbox_core.policy.patterns import ANY_DEPTH

_MAX_COPY = 256 << 20
_MAX_DEPTH = 32
_MAX_NOTED = 100  # Each noted path costs a watch, or else a system call before every command.
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW

Glob = tuple[str, ...]


class LinkTree:
    """Keeps the real folder `target` filled with links to what the real folder `source` holds.

    A file that a glob in `copied` matches is copied instead, and again whenever the source's is the
    newer. What fails `is_readable` is not copied, and no wildcard matches in it. It may still be
    linked, since a link by itself opens nothing.
    """

    def __init__(
        self,
        source: str,
        target: str,
        copied: Iterable[str],
        is_readable: Callable[[str], bool],
        watch: NameWatch,
    ) -> None:
        self._source, self._target = source, target
        self._copied, self._is_readable = tuple(copied), is_readable
        self._watch, self._version = watch, watch.version()
        self._folders, self._files = Observations(), Observations()
        self._noted = 0

    def is_outdated(self) -> bool:
        """Whether the source has changed. In a large tree, only a change near the top is seen."""
        before, self._version = self._version, self._watch.version()
        return (before != self._version and self._folders.changed()) or self._files.changed()

    def update(self, globs: Iterable[str]) -> None:
        """Link what `globs` match, and remove links whose source has gone. Other names stay."""
        with logged(OSError):  # A command has put something else in the way.
            self._update("", [tuple(glob.split("/")) for glob in globs])

    def _update(self, below: str, globs: list[Glob]) -> None:
        source, target = self._source + below, self._target + below
        if below.count("/") > _MAX_DEPTH:
            return
        if (not below or all(glob[0] != ANY_DEPTH for glob in globs)) and self._may_note():
            self._watch.add_entries(source)
            self._folders.add(source)
        theirs = {entry.name: entry for entry in disk.entries(source)}
        if not self._is_readable(source):
            theirs = {glob[0]: theirs[glob[0]] for glob in globs if glob[0] in theirs}
        folder = nofollow.open_folder(target)
        try:
            own = set(os.listdir(folder))
            for name in sorted(own | theirs.keys()):
                if not (rests := _rests(globs, name)):
                    continue
                with logged(OSError):
                    if name in theirs:
                        self._add(folder, f"{below}/{name}", theirs[name], rests, name in own)
                    else:
                        self._prune(folder, f"{below}/{name}", rests)
        finally:
            os.close(folder)

    def _add(
        self, folder: int, below: str, entry: os.DirEntry[str], rests: list[Glob], is_there: bool
    ) -> None:
        deeper = [rest for rest in rests if rest]
        if deeper and entry.is_dir(follow_symlinks=False):
            with suppress(FileExistsError):
                os.mkdir(entry.name, dir_fd=folder)
            self._update(below, deeper)
        elif entry.is_file(follow_symlinks=False) and self._is_copied(below):
            self._copy(below, shallow=(ANY_DEPTH,) not in rests)
        elif not is_there:
            # A relative link to a sibling, such as `latest`, tells the tool that it is an alias.
            text = os.readlink(entry.path) if entry.is_symlink() else ""
            is_alias = deeper and text and "/" not in text.removeprefix("./")
            os.symlink(text if is_alias else entry.path, entry.name, dir_fd=folder)

    def _is_copied(self, below: str) -> bool:
        return any(fnmatchcase(below[1:], glob) for glob in self._copied)

    def _copy(self, below: str, shallow: bool) -> None:
        source, target = self._source + below, self._target + below
        if shallow and self._may_note():
            self._files.add(source)
        theirs, own = disk.status(source), disk.status(target)
        is_newer = theirs and (not own or theirs.st_mtime_ns > own.st_mtime_ns)
        if is_newer and self._is_readable(source):
            atomic.replace(target, nofollow.read(source, _MAX_COPY))

    def _prune(self, folder: int, below: str, rests: list[Glob]) -> bool:
        """Remove a link into the source, or a folder of only such links. Returns whether it did."""
        name = os.path.basename(below)
        mode = os.lstat(name, dir_fd=folder).st_mode
        if stat.S_ISLNK(mode) and os.readlink(name, dir_fd=folder) == self._source + below:
            os.unlink(name, dir_fd=folder)
            return True
        deeper = [rest for rest in rests if rest]
        if not (stat.S_ISDIR(mode) and deeper) or below.count("/") > _MAX_DEPTH:
            return False
        inner = os.open(name, _FOLDER, dir_fd=folder)
        try:
            found = ((each, _rests(deeper, each)) for each in os.listdir(inner))
            gone = [self._prune(inner, f"{below}/{each}", rest) for each, rest in found if rest]
            is_spent = any(gone) and not os.listdir(inner)
        finally:
            os.close(inner)
        if is_spent:
            os.rmdir(name, dir_fd=folder)
        return is_spent

    def _may_note(self) -> bool:
        self._noted += 1
        return self._noted <= _MAX_NOTED


def _rests(globs: list[Glob], name: str) -> list[Glob]:
    """What is left of each glob that `name` begins. A final `**` is every file below."""
    return [
        glob if glob[0] == ANY_DEPTH else glob[1:] for glob in globs if fnmatchcase(name, glob[0])
    ]
