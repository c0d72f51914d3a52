"""What a write is judged by, and the two ways to refuse it."""

from __future__ import annotations

import errno
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from sandbox_core.confine.plan import Plan
from sandbox_core.git.checks.paths import GitPaths
from sandbox_core.git.overlay.stand_ins import HiddenFiles
from sandbox_core.policy.origin import Origin, Scope

IN_THEIR_TERMINAL = "Ask the user to do this in their own terminal."
HOST_SOCKETS = Origin(
    Scope.BUILTIN,
    "the sockets of the user's own programs, and their locks",
    way_out="Give your server another socket or port, or ask the user to stop theirs.",
)
_RUNS_LATER = Origin(Scope.BUILTIN, "nothing that a command writes may run outside the sandbox")


@dataclass(frozen=True)
class Terms:
    """The plan and the state of git by which writes are judged.

    The session replaces it whole, so the judge's thread needs no lock. `hidden` has the tracked
    files that commands cannot see, by the path of their index.
    """

    plan: Plan
    git: GitPaths
    hidden: Mapping[str, HiddenFiles]
    # It is told the files whose removal is held, which the sandbox's git is to ignore.
    ignore_removed: Callable[[frozenset[str]], None] = lambda _: None


class Failure(Exception):
    """Fails a call with the error number that the kernel or a rule would give.

    `path` says which of a rename's two paths is to blame.
    """

    def __init__(self, error: int, path: str = "") -> None:
        self.error, self.path = error, path


class Refusal(Failure):
    """A failure that no rule in the settings accounts for, and that so brings its own words."""

    def __init__(
        self,
        action: str,
        path: str,
        reason: str,
        fix: str = IN_THEIR_TERMINAL,
        *,
        rule: Origin = _RUNS_LATER,
    ) -> None:
        super().__init__(errno.EPERM, path)
        self.action, self.reason, self.fix, self.rule = action, reason, fix, rule
