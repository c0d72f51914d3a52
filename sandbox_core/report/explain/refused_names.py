"""Explains what Seatbelt refuses by its name alone, for which the policy has no rule to show."""

from __future__ import annotations

import os
import re
import sys

from sandbox_core.config.rules.protected import RUN_UNASKED
from sandbox_core.host.toolchains import IN_THEIR_TERMINAL
from sandbox_core.policy.decision import Decision
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.patterns import fold, tilde
from sandbox_core.policy.sparing import METADATA
from sandbox_core.snapshot import Snapshot

_REPOSITORIES = Origin(Scope.BUILTIN, "new repositories, whose hooks and keys the user's git runs")
_BY_NAME = "on macOS, commands can write that name only in temp and dependency folders"
# git names no path for a bare repository, and gives no cause for a submodule.
_WITHOUT_A_PATH = r"[ /]head'?: operation not permitted|could not create .*/\.git/modules\b"


def refused_by_name(now: Snapshot, path: str) -> Decision | None:
    """The refusal of a write to `path`, which failed though the rules allow it."""
    subject, names = tilde(path, now.place.home), now.settings.files.tool_names()
    if names.root_of(path) or names.begins_one(path):
        fixes = ("Write it with Edit or Write, which asks the user.", _outside(now))
        origin = Origin(Scope.BUILTIN, RUN_UNASKED)
    elif fold(os.path.basename(path)) in METADATA and not os.path.isdir(path):
        fixes = ("For a throwaway repository, use a folder in $TMPDIR.", _outside(now))
        origin = _REPOSITORIES
    else:
        return None
    return Decision(False, "write", subject, _BY_NAME, origin, fixes)


def about_repositories(now: Snapshot, said: str) -> list[str]:
    """Advice for a refused repository that the output, in lower case, does not name."""
    is_refused = sys.platform == "darwin" and re.search(_WITHOUT_A_PATH, said)
    advice = f"commands can make a repository only in temp and dependency folders. {_outside(now)}"
    return [advice] if is_refused else []


def _outside(now: Snapshot) -> str:
    if now.settings.allow_unsandboxed:
        return "To do it here, run it alone with dangerouslyDisableSandbox, which asks the user."
    return IN_THEIR_TERMINAL
