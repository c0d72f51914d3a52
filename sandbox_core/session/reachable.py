"""Checks that what a setting or a grant opens can really be reached, and creates it if need be."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from sandbox_core.confine.platforms import REMAPS
from sandbox_core.fs import disk
from sandbox_core.fs.remote_mounts import outage
from sandbox_core.log import logged
from sandbox_core.policy.decision import Problem
from sandbox_core.policy.files import Effect, FileRules
from sandbox_core.policy.grants import Grant, guessed_type
from sandbox_core.policy.model import Policy
from sandbox_core.report.explain.resources import socket_hider


def sockets(policy: Policy) -> tuple[str, ...]:
    """The entries of allowUnixSockets that no stronger rule hides."""
    return tuple(e.value for e in policy.unix_sockets if not socket_hider(policy.files, e))


def unreachable(settings: Policy, files: FileRules) -> tuple[Problem, ...]:
    """Reports each writable path that no mount can open as it is missing, and each shut socket."""
    reported = {problem.origin for problem in settings.problems}
    written = (r for r in settings.files.rules if r.effect is Effect.ALLOW_WRITE and r.origin.file)
    absent = (
        Problem("does not exist, and commands cannot make it.", rule.origin, "Create it yourself.")
        for rule in written
        if REMAPS and rule.origin not in reported and not rule.pattern.parts
        if cannot_be_made(rule.pattern.base, files)
    )
    shut = (
        Problem(f"it has no effect: the socket is hidden by {origin}.", entry.origin)
        for entry in settings.unix_sockets
        if (origin := socket_hider(files, entry))
    )
    return (*absent, *shut)


def is_a_file(path: str, makes: str = "") -> bool:
    """Whether it is a file, or would be made as one. `makes` is that of a grant."""
    if os.path.lexists(path):
        return os.path.isfile(path)
    return (makes or guessed_type(path)) == "file"


def make_granted(grant: Grant, files: FileRules) -> None:
    """Create what the user has just opened for writing."""
    if cannot_be_made(grant.target, files):
        target, file = Path(grant.target), is_a_file(grant.target, grant.makes)
        (target.parent if file else target).mkdir(parents=True, exist_ok=True)
        if file:
            target.touch(exist_ok=False)


def make_folders(files: FileRules, file: str, keys: Collection[str]) -> Iterator[str]:
    """Create the missing folders that `keys` in `file` open for writing, and yield each."""
    for rule in files.rules:
        path, ours = rule.pattern.base, rule.origin.file == file and rule.origin.key in keys
        if not ours or rule.effect is not Effect.ALLOW_WRITE or rule.pattern.parts:
            continue
        if files.access(path) == "write" and cannot_be_made(path, files) and not is_a_file(path):
            with logged(OSError):  # each session reports one that is still missing
                os.makedirs(path)
                yield path


def cannot_be_made(path: str, files: FileRules) -> bool:
    """Whether it is missing, from a folder in which commands may not write."""
    there = next(str(p) for p in (Path(path), *Path(path).parents) if disk.lexists(str(p)))
    return there != path and not outage(path) and files.access(there) != "write"
