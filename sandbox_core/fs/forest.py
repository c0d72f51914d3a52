"""The trees that are being followed, kept for as long as their patterns stay the same."""

from __future__ import annotations

from collections.abc import Mapping

from sandbox_core.fs.stamps import Stamp
from sandbox_core.fs.tree import Remainders, Tree
from sandbox_core.fs.watcher import Watcher


class Forest:
    def __init__(self, watcher: Watcher, skip: str = "") -> None:
        self._watcher = watcher
        self._skip = skip
        self._trees: dict[tuple[str, Remainders], Tree] = {}
        self._reported = self._summary()

    @property
    def stale(self) -> bool:
        return any(tree.stale for tree in self._trees.values())

    @property
    def closed(self) -> set[str]:
        return {folder for tree in self._trees.values() for folder in tree.closed}

    @property
    def faults(self) -> dict[str, str]:
        return {path: cause for tree in self._trees.values() for path, cause in tree.faults.items()}

    def plant(self, wanted: Mapping[str, Remainders], folding: bool) -> bool:
        """Follow these patterns below these folders, and no others. True if that is a change."""
        gone, new = self._trees.keys() - wanted.items(), wanted.items() - self._trees.keys()
        for key in gone:
            self._trees.pop(key).close()
        for base, patterns in new:
            tree = Tree(base, patterns, self._watcher, folding, self._skip)
            self._trees[base, patterns] = tree
            tree.refresh()
        return bool(gone or new)

    def refresh(self) -> bool:
        """True if the matches, or the folders that cannot be read, have changed."""
        for tree in self._trees.values():
            tree.refresh()
        before, self._reported = self._reported, self._summary()
        return before != self._reported

    def has_news(self) -> bool:
        """What `refresh` would return for the watcher's reports. Most new folders match nothing."""
        for tree in self._trees.values():
            if tree.stale:
                tree.refresh()
        return self._reported != self._summary()

    def matches(self) -> dict[str, Stamp]:
        return {p: stamp for tree in self._trees.values() for p, stamp in tree.matches.items()}

    def _summary(self) -> object:
        return [tree.version for tree in self._trees.values()], self.closed, self.faults
