"""Where a link may have been planted, by a command or by whoever made the repository."""

from __future__ import annotations

from collections.abc import Callable

from sandbox_core.policy.files import Effect, FileRules
from sandbox_core.policy.patterns import inside

Writable = Callable[[str], bool]  # takes a real path


def within_reach(files: FileRules, project: str) -> Writable:
    """Denials do not count: a repository could add one to make its own link look safe."""

    def writable(path: str) -> bool:
        opened = (rule.effect is Effect.ALLOW_WRITE for rule, _ in files.matches(path))
        return inside(path, project) or any(opened)

    return writable
