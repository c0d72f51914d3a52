"""What a write is judged by, and the two ways to refuse it."""

from __future__ import annotations

import errno
from collections.abc import Mapping
from dataclasses import dataclass

from sandbox_core.confine.plan import Plan
from sandbox_core.repo.checks.git_paths import GitPaths
from sandbox_core.repo.overlay.stand_ins import Hidden

IN_THEIR_TERMINAL = "Ask the user to do this in their own terminal."


@dataclass(frozen=True)
class Terms:
    """The session replaces it whole, so the judge's thread needs no lock."""

    plan: Plan
    git: GitPaths
    hidden: Mapping[str, Hidden]  # by index


class Failure(Exception):
    """The kernel's own error, or a rule's, which is explained if the command prints it."""

    def __init__(self, error: int) -> None:
        self.error = error


class Refusal(Failure):
    """One that no rule in the settings accounts for, so the result always says why."""

    def __init__(self, action: str, path: str, reason: str, fix: str = IN_THEIR_TERMINAL) -> None:
        super().__init__(errno.EPERM)
        self.action, self.path, self.reason, self.fix = action, path, reason, fix
