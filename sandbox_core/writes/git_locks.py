"""Keeps commands from breaking a lock that the user's git holds.

git writes a new index or configuration into the lock file, and then renames whatever has that name
into place. If a command could swap the file meanwhile, its content would go live unchecked. A lock
that a crash has left behind may still be removed.
"""

from __future__ import annotations

import os
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from sandbox_core.git.formats import index
from sandbox_core.policy.patterns import inside
from sandbox_core.writes.terms import Refusal

# Editors and pagers keep these running for hours, and none of them holds a lock while it waits.
_READERS = frozenset((
    b"blame", b"cat-file", b"check-attr", b"check-ignore", b"credential-cache--daemon", b"diff",
    b"fsmonitor--daemon", b"log", b"show",
))  # fmt: skip


def check_breaking(lock: str) -> None:
    """Raises Refusal if a git outside the sandbox may hold `lock`.

    No open descriptor shows that: `git commit` closes its lock before it starts the editor.
    """
    for process in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):  # It has ended, or is another user's.
            if _may_hold(Path("/proc", process), os.path.dirname(lock)):
                reason = f"the user's git (process {process}) is at work in this repository"
                fix = "Wait until it has finished, since it removes its own lock."
                raise Refusal("remove or replace", lock, reason, fix)


def _may_hold(process: Path, git_dir: str) -> bool:
    if (process / "comm").read_bytes() != b"git\n":
        return False
    # A broker checks the rename of any git that runs in a sandbox.
    if os.readlink(process / "ns/pid") != os.readlink("/proc/self/ns/pid"):
        return False
    words = (process / "cmdline").read_bytes().split(b"\0")[1:]
    values = (after for word, after in pairwise(words) if word in (b"-c", b"-C"))
    options = {*values, *(word for word in words if word.startswith(b"-"))}
    if next((word for word in words if word not in options), None) in _READERS:
        return False
    # git moves to the top of its working tree, unless it was started in the repository's data.
    folder = os.readlink(process / "cwd")
    repository = index.checked_out_at(folder)
    return inside(folder, git_dir) or bool(
        repository and git_dir in (repository.git_dir, repository.common_dir)
    )
