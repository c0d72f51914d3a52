"""Openings that name something on the disk, which has to be there."""

from __future__ import annotations

import glob
import os
from pathlib import Path

from sandbox_core.confine.platforms import REMAPS
from sandbox_core.policy.decision import Problem
from sandbox_core.policy.files import Effect, FileRules
from sandbox_core.policy.model import Policy


def devices(policy: Policy) -> tuple[str, ...]:
    found = (path for entry in policy.devices for path in glob.glob(entry.value))
    real = {os.path.realpath(path) for path in found}
    return tuple(sorted(path for path in real if path.startswith("/dev/")))


def unreachable(settings: Policy, files: FileRules) -> tuple[Problem, ...]:
    """A mount can open only what exists."""
    written = (r for r in settings.files.rules if r.effect is Effect.ALLOW_WRITE and r.origin.file)
    return tuple(
        Problem("does not exist, and commands cannot make it.", rule.origin, "Create it yourself.")
        for rule in written
        if REMAPS and not rule.pattern.parts and _cannot_be_made(rule.pattern.base, files)
    )


def is_a_file(path: str) -> bool:
    """What does not exist yet is taken for one if its name has a suffix."""
    return os.path.isfile(path) if os.path.lexists(path) else Path(path).suffix not in ("", ".d")


def make_granted(path: str, files: FileRules) -> None:
    """Create what the user has just opened for writing."""
    if _cannot_be_made(path, files):
        target, file = Path(path), is_a_file(path)
        (target.parent if file else target).mkdir(parents=True, exist_ok=True)
        if file:
            target.touch(exist_ok=False)


def _cannot_be_made(path: str, files: FileRules) -> bool:
    there = next(str(p) for p in (Path(path), *Path(path).parents) if os.path.lexists(p))
    return there != path and files.access(there) != "write"
