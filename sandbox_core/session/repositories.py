"""Finds the repositories, subfolders' settings and dotenv files wherever commands can write."""

from __future__ import annotations

import os

from sandbox_core.config.rules.protected import SETTINGS, SHIPPED, held, local_settings
from sandbox_core.credentials.envfiles.files import NAMES, is_own_dotenv
from sandbox_core.fs import disk
from sandbox_core.fs.tree import Forest
from sandbox_core.fs.watcher import Watcher
from sandbox_core.host.place import Place
from sandbox_core.memo import Memo
from sandbox_core.policy.files import FileRules, PathRule
from sandbox_core.policy.masks import is_dotenv
from sandbox_core.policy.patterns import ANY_DEPTH, PathPattern, fold, inside, lineage

_MARKERS = (".git", "HEAD", ".hg", ".sl", ".jj")
_SETTINGS = (".claude", ".mcp.json")


class Repositories:
    """One walk serves every search, and the watcher's events then keep its result current."""

    def __init__(self, place: Place, watcher: Watcher) -> None:
        self._place = place
        self._forest = Forest(watcher, skip=".git")
        self._memo = Memo()
        self._is_current = False  # stays False after a refresh that failed, so that it is repeated
        self._unseen = {"/"}  # the folders that no walk has read yet
        self.markers: frozenset[str] = frozenset()  # each may make its folder a repository
        self.dotenvs: frozenset[str] = frozenset()
        # The rules for the subfolders' settings that existed when the session started. Later ones
        # get none, since what one command unpacks, the next may want to remove.
        self.settings: tuple[PathRule, ...] = ()

    def has_news(self) -> bool:
        return self._forest.has_news()

    @property
    def faults(self) -> dict[str, str]:
        """The folders that could not be read, and so may hold anything, each with the cause."""
        return self._forest.faults

    def refresh(self, files: FileRules) -> None:
        names = map(fold if files.folding else str, (*_MARKERS, *_SETTINGS, *NAMES))
        patterns = frozenset((ANY_DEPTH, name) for name in names)
        roots = dict.fromkeys(self._memo(_lasting_roots, files, self._place), patterns)
        was_current, self._is_current = self._is_current, False
        if self._forest.follow(roots, files.folding) | self._forest.refresh() or not was_current:
            self._take_in()
        self._is_current = True

    def _take_in(self) -> None:
        matches = self._forest.matches()
        named = [path for path in matches if is_dotenv(fold(path))]
        self.dotenvs = frozenset(path for path in named if is_own_dotenv(path, self._place))
        for path in named:
            del matches[path]
        settings = {path for path in matches if fold(os.path.basename(path)) in _SETTINGS}
        # A folder that cannot be listed may still be entered, and git looks for one name.
        guessed = (f"{folder}/.git" for folder in self._forest.closed)
        found = {*matches.keys() - settings, *filter(disk.lexists, guessed)}
        self.markers = self.markers if found == self.markers else frozenset(found)
        if unseen := self._unseen:
            first = (path for path in settings if unseen.intersection(lineage(path)))
            ours = sorted(filter(self._belongs_to_a_subfolder, first))
            rules = [held(SETTINGS, path, binds_absent=False) for path in ours]
            rules += (local_settings(PathPattern(p)) for p in ours if p.endswith(".claude"))
            self.settings = tuple(dict.fromkeys((*self.settings, *rules)))
            self._unseen = {path for path in self.faults if unseen.intersection(lineage(path))}

    def _belongs_to_a_subfolder(self, path: str) -> bool:
        """Whether it is in a subfolder of the project, and not a package, clone or worktree."""
        root, folder = self._place.root, os.path.dirname(path)
        between = [name for name in lineage(folder) if name != root and inside(name, root)]
        return (
            bool(between)
            and not any(
                f"{name}/.git" in self.markers or os.path.basename(name) in (*SHIPPED, ".claude")
                for name in between
            )
            and folder != self._place.start
        )


def _lasting_roots(files: FileRules, place: Place) -> list[str]:
    """The folders in which the user may use a repository: the writable, less temp and caches."""
    passing = (*place.temp, str(place.folders.project_cache(place.root)))
    opened = (r for r in files.rules if r.pattern.base not in passing)
    return FileRules(opened, files.home).write_roots()
