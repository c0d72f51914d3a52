"""Where the sandbox can have been, by the settings and before git's own rules."""

from __future__ import annotations

import os
from collections.abc import Iterable

from sandbox_core.host.place import Place
from sandbox_core.policy.files import Effect, FileRules, PathRule
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.patterns import PathPattern, inside, lineage


def rule(
    effect: Effect,
    path: str,
    why: str,
    *,
    scope: Scope = Scope.BUILTIN,
    unless: Iterable[str] = (),
    holds: bool = False,
) -> PathRule:
    exceptions = tuple(map(PathPattern, unless))
    return PathRule(effect, PathPattern(path), Origin(scope, why, "git"), exceptions, holds=holds)


class Writable:
    def __init__(self, place: Place, files: FileRules) -> None:
        self._files = files
        self._place = place
        self.roots = frozenset(r.pattern for r in files.rules if r.effect is Effect.ALLOW_WRITE)
        # What a wildcard denies can have been written before it got that name.
        literal = (r for r in files.rules if r.effect.allows or not r.pattern.parts)
        self._ever = FileRules(literal, files.home, files.folding)

    def now(self, path: str) -> bool:
        return self._files.access(path) == "write"

    def ever(self, path: str) -> bool:
        return self._ever.access(path) == "write"

    def is_workplace(self, path: str) -> bool:
        """False in temp folders and caches, whose repositories belong to tests and to tools."""
        if inside(path, str(self._place.folders.cache)):
            return False
        for folder in lineage(os.path.dirname(path)):
            if folder in self._place.temp and folder != self._place.root:
                return False
            if PathPattern(folder) in self.roots:
                break
        return self.ever(path)
