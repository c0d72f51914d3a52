"""Finds what matches some patterns below a folder, by one walk and then only by what changes."""

from __future__ import annotations

import os
import re
import stat
import time
from collections.abc import Iterable, Mapping, Sequence, Set
from functools import lru_cache
from typing import NamedTuple

from sandbox_core.fs import disk
from sandbox_core.fs.faults import DiskFault, is_fault
from sandbox_core.fs.links import is_too_long
from sandbox_core.fs.remote_mounts import outage
from sandbox_core.fs.stamps import COARSEST_TICK_NS, Stamp
from sandbox_core.fs.watcher import Watcher
from sandbox_core.policy.patterns import (
    ANY_DEPTH,
    PathPattern,
    escape,
    fold,
    inside,
    is_literal,
    join,
    lineage,
    name_regex,
)

Remainders = frozenset[tuple[str, ...]]  # These are the parts of each pattern still to be matched.
Walks = Mapping[str, Sequence[str]]  # These are the matches of whole trees, by `Tree.key`.
_NEVER_WALKED = ("/dev", "/proc", "/sys")


class Matcher(NamedTuple):
    """Matches the names in one folder. Most fail `may_match`, and so cost one regex call.

    `deep` has the patterns that begin with `**`, which go on in every subfolder. Each of `tests` is
    a pattern's next part, with the parts that follow it. `literals` has the same for the parts with
    no wildcard, which are many, and would take long to compile.
    """

    deep: Remainders
    literals: Mapping[str, Set[tuple[str, ...]]]
    tests: tuple[tuple[re.Pattern[str], tuple[str, ...]], ...]
    sieve: re.Pattern[str]

    def may_match(self, name: str) -> bool:
        return name in self.literals or self.sieve.match(name) is not None

    def step(self, name: str) -> tuple[bool, Remainders]:
        """Whether a pattern ends at `name`, and what is still to match inside it."""
        if not self.may_match(name):
            return False, self.deep
        rests = {rest for regex, rest in self.tests if regex.match(name)}
        rests.update(self.literals.get(name, ()))
        return () in rests, self.deep | (rests - {()})


@lru_cache(maxsize=256)
def matcher_for(remainders: Remainders) -> Matcher:
    deep, tests = set(), []
    literals: dict[str, set[tuple[str, ...]]] = {}
    for parts in remainders:
        while parts[0] == ANY_DEPTH:
            deep.add(parts)
            parts = parts[1:]
        if is_literal(parts[0]):
            literals.setdefault(parts[0], set()).add(parts[1:])
        else:
            tests.append((name_regex(parts[0]), parts[1:]))
    # In this order, equal sieves are compiled only once.
    sieve = re.compile("|".join(sorted({regex.pattern for regex, _ in tests})) or "(?!)")
    return Matcher(frozenset(deep), literals, tuple(tests), sieve)


def remainders_at(pattern: PathPattern, folder: str) -> set[tuple[str, ...]]:
    """What is still to match of `pattern` in `folder`, which may lie above its base."""
    if folder != pattern.base and inside(pattern.base, folder):
        way = filter(None, pattern.base[len(folder) :].split("/"))
        return {(*map(escape, way), *pattern.parts)}
    if not (pattern.parts and inside(folder, pattern.base)):
        return set()
    remainders = frozenset((pattern.parts,))
    for name in filter(None, folder[len(pattern.base) :].split("/")):
        remainders = matcher_for(remainders).step(name)[1]
    return {*remainders}


class Tree:
    """The matches below one folder, kept up to date.

    It follows no link, and enters no folder named `skip`. `closed` has the folders that may not be
    listed, and so may hold anything. `faults` has those that gave an I/O error or hung, with the
    cause. `version` grows when the matches change.
    """

    def __init__(
        self, base: str, patterns: Remainders, watcher: Watcher, folding: bool, skip: str = ""
    ) -> None:
        self.matches: dict[str, Stamp] = {}
        self.closed: set[str] = set()
        self.faults: dict[str, str] = {}
        self.version = 0
        self._base, self._patterns = base, patterns
        self._watcher, self._folding, self._skip = watcher, folding, skip
        # Each folder that was entered has its matcher, and the entries that match or lead on.
        self._folders: dict[str, tuple[Matcher, set[str]]] = {}
        self._unwatched: dict[str, Stamp | None] = {}
        self._stale: set[str] = set()
        self._touched: set[str] = set()  # A watcher that gives no names has reported these.
        self._inode: int | None = None

    @property
    def stale(self) -> bool:
        return bool(self._stale or self._touched)

    def notice(self, folder: str, name: str, is_folder: bool) -> None:
        if not name:
            (self._touched if is_folder else self._stale).add(folder)
        elif is_folder or self._folders[folder][0].may_match(self._spelled(name)):
            self._stale.add(join(folder, name))

    def refresh(self) -> None:
        """Take in what the watcher has reported, and look at what it cannot watch."""
        try:
            self._refresh()
        except BaseException:
            self._stale.add(self._base)  # Half a walk must not pass for a whole one.
            raise

    def _refresh(self) -> None:
        base = self._look(self._base)
        if self._inode != (inode := base.inode if base else None):
            self._inode = inode
            self._stale.add(self._base)
        for folder, seen in list(self._unwatched.items()):
            if seen is None or seen != self._look(folder):
                self._compare(folder)
        touched, self._touched = self._touched, set()
        for folder in touched & self._folders.keys():
            self._compare(folder)
        again = {path if inside(path, self._base) else self._base for path in self.faults}
        stale, self._stale, self.faults = self._stale | self.closed | again, set(), {}
        for path in stale:
            if not any(above in stale for above in lineage(path) if above != path):
                self._drop(path)
                self._add(path)

    def close(self) -> None:
        self._drop(self._base)

    def key(self) -> str:
        """A text that is the same for another process's tree only if that finds the same."""
        base, patterns = self._look(self._base), sorted(self._patterns)
        return repr((self._base, base and base.inode, patterns, self._folding, self._skip))

    def adopt(self, matches: Iterable[str]) -> None:
        """Take these matches in place of a walk. Nothing is watched, so no later one is found."""
        self._inode = base.inode if (base := self._look(self._base)) else None
        self.matches = {path: stamp for path in matches if (stamp := self._look(path))}

    def _spelled(self, name: str) -> str:
        return fold(name) if self._folding else name

    def _add(self, path: str) -> None:
        """Take in `path`, and walk it if it is a folder that may hold a match."""
        folder, name = os.path.split(path)
        if self._is_down(path):
            return
        try:
            if is_too_long(path) and folder in self._folders:
                is_folder = dict(self._list(folder))[name]  # Only a listing can tell of it.
            else:
                is_folder = stat.S_ISDIR(os.lstat(path).st_mode)
        except KeyError:
            return
        except OSError as error:
            if is_fault(error):
                self.faults[path if path == self._base else folder] = str(error.strerror)
            elif isinstance(error, PermissionError) and folder in self._folders:
                self.closed.add(folder)
            return
        if path == self._base:
            pending = [(path, self._patterns)] if is_folder else []
        elif folder in self._folders:
            pending = self._admit(folder, name, is_folder)
        else:
            return
        while pending:
            folder, remainders = pending.pop()
            if self._is_down(folder):
                continue
            self._folders[folder] = (matcher_for(remainders), set())
            # Watch first: what changes during the listing is then reported.
            if not self._watcher.watch(folder, self):
                self._unwatched[folder] = self._settled(folder)
            for name, is_folder in self._list(folder):
                pending += self._admit(folder, name, is_folder)

    def _list(self, folder: str) -> list[tuple[str, bool]]:
        """The entries that match, or may hold a match."""
        match, folding = self._folders[folder][0].may_match, self._folding
        try:
            if not is_too_long(inner := folder + "/."):
                os.stat(inner)  # A folder may be listed and yet not be entered.
            with os.scandir(folder) as entries:
                return [
                    (entry.name, is_folder)
                    for entry in entries
                    if (is_folder := entry.is_dir(follow_symlinks=False))
                    or match(fold(entry.name) if folding else entry.name)
                ]
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            if is_fault(error):
                self.faults[folder] = str(error.strerror)
            else:
                self.closed.add(folder)
            return []

    def _admit(self, folder: str, name: str, is_folder: bool) -> list[tuple[str, Remainders]]:
        """Note an entry that matches. Return it if it has to be entered."""
        matcher, entries = self._folders[folder]
        path = join(folder, name)
        matched, remainders = matcher.step(self._spelled(name))
        if matched and (stamp := self._look(path)):
            self.matches[path] = stamp
            self.version += 1
            entries.add(name)
        # A match that is too long to name is entered in vain, and so is reported as closed.
        leads_on = (is_folder and remainders) or (matched and is_too_long(path))
        if not leads_on or name == self._skip or path in _NEVER_WALKED:
            return []
        entries.add(name)
        return [(path, remainders)]

    def _drop(self, path: str) -> None:
        """Forget `path` and all below it."""
        folder, name = os.path.split(path)
        if folder in self._folders:
            self._folders[folder][1].discard(name)
        pending = [path]
        while pending:
            path = pending.pop()
            self.version += self.matches.pop(path, None) is not None
            if path in self._folders:
                pending += (join(path, name) for name in self._folders.pop(path)[1])
                self._watcher.unwatch(path, self)
                self._unwatched.pop(path, None)
                self.closed.discard(path)

    def _compare(self, folder: str) -> None:
        """Find what changed in a folder that nothing watches. Its subfolders get their own look."""
        if self._is_down(folder):
            return
        if folder in self._unwatched:
            self._unwatched[folder] = self._settled(folder)
        listed = dict(self._list(folder))
        for name in {*listed, *self._folders[folder][1]}:
            path = join(folder, name)
            same_match = path not in self.matches or self.matches[path] == self._look(path)
            kept = name in listed and name in self._folders[folder][1]
            if not (kept and same_match and listed[name] == (path in self._folders)):
                self._stale.add(path)

    def _is_down(self, path: str) -> bool:
        if down := outage(path):
            self.faults[down.point] = down.cause
        return down is not None

    def _look(self, path: str) -> Stamp | None:
        try:
            status = None if self._is_down(path) else disk.status(path)
        except DiskFault as fault:
            self.faults[path if path == self._base else os.path.dirname(path)] = fault.cause
            return None
        return Stamp.of(status) if status else None

    def _settled(self, folder: str) -> Stamp | None:
        """The stamp of `folder`, unless it is so new that a change could leave it as it is."""
        stamp = self._look(folder)
        return stamp if stamp and time.time_ns() - stamp.changed > COARSEST_TICK_NS else None


class Forest:
    """A set of trees, one for each base folder, that reports as one."""

    def __init__(self, watcher: Watcher, skip: str = "") -> None:
        self._watcher = watcher
        self._skip = skip
        self._trees: dict[tuple[str, Remainders], Tree] = {}
        self._reported = self._summary()
        self.borrowed: Walks = {}  # A caller that looks only once can set this, to spare walks.

    @property
    def stale(self) -> bool:
        return any(tree.stale for tree in self._trees.values())

    @property
    def closed(self) -> set[str]:
        return {folder for tree in self._trees.values() for folder in tree.closed}

    @property
    def faults(self) -> dict[str, str]:
        return {path: cause for tree in self._trees.values() for path, cause in tree.faults.items()}

    def follow(self, wanted: Mapping[str, Remainders], folding: bool) -> bool:
        """Follow these patterns below these folders, and no others. Returns True on a change."""
        gone, new = self._trees.keys() - wanted.items(), wanted.items() - self._trees.keys()
        for key in gone:
            self._trees.pop(key).close()
        for base, patterns in new:
            tree = Tree(base, patterns, self._watcher, folding, self._skip)
            self._trees[base, patterns] = tree
            if self.borrowed and (known_as := tree.key()) in self.borrowed:
                tree.adopt(self.borrowed[known_as])
            tree.refresh()
        if gone or new:  # The caller now takes all the matches, so `refresh` has no news for it.
            self._reported = self._summary()
        return bool(gone or new)

    def refresh(self) -> bool:
        """Update every tree. Returns whether the matches or the unreadable folders have changed."""
        for tree in self._trees.values():
            tree.refresh()
        before, self._reported = self._reported, self._summary()
        return before != self._reported

    def has_news(self) -> bool:
        """Whether what the watcher has reported matters. Most new folders match nothing."""
        for tree in self._trees.values():
            if tree.stale:
                tree.refresh()
        return self._reported != self._summary()

    def matches(self) -> dict[str, Stamp]:
        return {p: stamp for tree in self._trees.values() for p, stamp in tree.matches.items()}

    def walks(self) -> Walks:
        """What another forest can borrow: the present matches of each tree that was read whole."""
        for tree in self._trees.values():
            tree.refresh()
        whole = (tree for tree in self._trees.values() if not (tree.closed or tree.faults))
        return {tree.key(): [*tree.matches] for tree in whole}

    def _summary(self) -> object:
        return [tree.version for tree in self._trees.values()], self.closed, self.faults
