"""Finds the repositories, subfolders' settings and dotenv files wherever commands can write."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator

from sandbox_core.config.rules.protected import RUN_UNASKED, SETTINGS, SHIPPED, held, local_settings
from sandbox_core.credentials.envfiles.files import NAMES, is_own_dotenv
from sandbox_core.fs import disk
from sandbox_core.fs.links import real_path
from sandbox_core.fs.tree import Forest
from sandbox_core.fs.watcher import Watcher
from sandbox_core.host.place import Place
from sandbox_core.memo import Memo
from sandbox_core.policy.files import FileRules, PathRule
from sandbox_core.policy.masks import is_dotenv
from sandbox_core.policy.patterns import ANY_DEPTH, PathPattern, fold, inside, lineage
from sandbox_core.policy.tool_names import ToolNames

_MARKERS = (".git", "HEAD", ".hg", ".sl", ".jj")
_FOLDED_MARKERS = frozenset(map(fold, _MARKERS))
_SETTINGS = (".claude", ".mcp.json")


class Repositories:
    """One walk serves every search, and the watcher's events then keep its result current."""

    def __init__(self, place: Place, watcher: Watcher) -> None:
        self._place = place
        self.forest = Forest(watcher, skip=".git")
        self._memo = Memo()
        self._is_current = False  # stays False after a refresh that failed, so that it is repeated
        self._unseen = {"/"}  # the folders that no walk has read yet
        self.markers: frozenset[str] = frozenset()  # each may make its folder a repository
        self.dotenvs: frozenset[str] = frozenset()
        # These are the rules for what tools load from subfolders, where a name is not enough.
        self.settings: tuple[PathRule, ...] = ()
        # These are the paths with such names that existed when the session started. Later ones get
        # no rule, since what one command unpacks, the next may want to remove.
        self._first: set[str] = set()
        self._brokered = False

    def has_news(self) -> bool:
        return self.forest.has_news()

    @property
    def faults(self) -> dict[str, str]:
        """The folders that could not be read, and so may hold anything, each with the cause."""
        return self.forest.faults

    def refresh(self, files: FileRules, brokered: bool) -> None:
        names = self._memo(FileRules.tool_names, files)
        patterns = self._memo(_patterns, names, files.folding)
        roots = dict.fromkeys(self._memo(_lasting_roots, files, self._place), patterns)
        was_current = self._is_current and brokered == self._brokered
        self._is_current, self._brokered = False, brokered
        if self.forest.follow(roots, files.folding) | self.forest.refresh() or not was_current:
            self._take_in(names)
        self._is_current = True

    def _take_in(self, names: ToolNames) -> None:
        matches = self.forest.matches()
        named = [path for path in matches if is_dotenv(fold(path))]
        self.dotenvs = frozenset(path for path in named if is_own_dotenv(path, self._place))
        settings = {path for path in matches if fold(os.path.basename(path)) not in _FOLDED_MARKERS}
        # A folder that cannot be listed may still be entered, and git looks for one name.
        guessed = (f"{folder}/.git" for folder in self.forest.closed)
        found = {*matches.keys() - settings, *filter(disk.lexists, guessed)}
        self.markers = self.markers if found == self.markers else frozenset(found)
        if unseen := self._unseen:
            first = (path for path in settings if unseen.intersection(lineage(path)))
            self._first.update(filter(self._is_the_projects, first))
            self._unseen = {path for path in self.faults if unseen.intersection(lineage(path))}
        links = (path for path in settings if matches[path].kind == stat.S_IFLNK)
        rules = tuple(self._rules(names, sorted(p for p in links if _leads_away(p, names))))
        self.settings = self.settings if rules == self.settings else rules

    def _rules(self, names: ToolNames, links: list[str]) -> Iterator[PathRule]:
        """A broker needs a rule only to guard a link's target, and to keep settings in place."""
        yield from (held(RUN_UNASKED, link, binds_absent=False) for link in links)
        for path in sorted(self._first):
            folder, name = os.path.split(path)
            if fold(name) not in _SETTINGS:
                if not self._brokered and names.root_of(path) == path:
                    yield held(RUN_UNASKED, path, binds_absent=False)
            elif folder not in (self._place.root, self._place.start):
                yield held(SETTINGS, path, binds_absent=False)
                yield from [local_settings(PathPattern(path))] if name == ".claude" else ()

    def _is_the_projects(self, path: str) -> bool:
        """Whether it is in the project, and not in a package, a clone or a worktree."""
        root, above = self._place.root, lineage(os.path.dirname(path))
        return inside(path, root) and not any(
            f"{name}/.git" in self.markers or os.path.basename(name) in (*SHIPPED, ".claude")
            for name in above
            if name != root and inside(name, root)
        )


def _patterns(names: ToolNames, folding: bool) -> frozenset[tuple[str, ...]]:
    spelled = map(fold if folding else str, (*_MARKERS, *names.names, *NAMES))
    return frozenset((ANY_DEPTH, *name.split("/")) for name in spelled)


def _leads_away(link: str, names: ToolNames) -> bool:
    """Whether a link at a tool's name leads to a path that has none."""
    return names.root_of(link) == link and not names.root_of(real_path(link))


def _lasting_roots(files: FileRules, place: Place) -> list[str]:
    """The folders in which the user may use a repository: the writable, less temp and caches."""
    passing = (*place.temp, str(place.folders.project_cache(place.root)))
    opened = (r for r in files.rules if r.pattern.base not in passing)
    return FileRules(opened, files.home).write_roots()
