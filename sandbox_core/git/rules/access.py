"""How much of the project's own git data a profile opens: all, one ticket's, or none."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress

from sandbox_core.fs import disk, nofollow
from sandbox_core.fs.links import follow
from sandbox_core.git.discovery.survey import RepositorySurvey, rule
from sandbox_core.git.worktrees import is_ticket
from sandbox_core.host.place import Place
from sandbox_core.policy.decision import Problem
from sandbox_core.policy.files import Effect, PathRule
from sandbox_core.policy.origin import Scope
from sandbox_core.policy.patterns import inside, join

# A folder that holds a file outlives `git pack-refs`, and git takes no `.lock` for a branch.
KEEP_FILE = "pinfold.lock"
_SHARED = (
    "refs", "logs/refs", "packed-refs", "reftable", "worktrees", "modules", "info", "shallow",
)  # fmt: skip


def branch_folder(ticket: str) -> str:
    """The start of a ticket's branch names. A mount opens a folder, so they need their own."""
    return f"ticket/{ticket}"


def ticket_name(place: Place) -> str:
    linked = place.git_dir and place.git_dir != place.common_dir
    return os.path.basename(place.git_dir if place.git_dir and linked else place.root)


def ref_folders(common_dir: str, ticket: str) -> list[str]:
    own = f"refs/heads/{branch_folder(ticket)}"
    return [join(common_dir, own), join(common_dir, f"logs/{own}")]


def make_ref_folders(common_dir: str, ticket: str) -> None:
    """Make what a ticket's git needs and cannot make: its ref folders, and `packed-refs`."""
    for folder in ref_folders(common_dir, ticket):
        if not disk.kind(join(folder, KEEP_FILE)):
            nofollow.make_folders(common_dir, folder)
            nofollow.create(join(folder, KEEP_FILE))
    if not disk.kind(packed := join(common_dir, "packed-refs")):
        with suppress(FileExistsError):
            nofollow.create(packed)


def problems(place: Place) -> tuple[Problem, ...]:
    if place.git_dir is None or is_ticket(place):
        return ()
    branches = f"{branch_folder(ticket_name(place))}/*"
    message = f"This is not a ticket's worktree, and git may change only the branches {branches}."
    return (Problem(message, fix="To make one, run: pinfold ticket start NAME"),)


def openings(place: Place, access: str) -> Iterator[PathRule]:
    """The rules that open the project's git data, which may lie outside the project."""
    git_dir, common_dir = place.git_dir, place.common_dir
    if git_dir is None or common_dir is None:
        return
    for folder in dict.fromkeys((git_dir, common_dir)):
        yield rule(Effect.ALLOW_READ, folder, "the project's git data", scope=Scope.DEFAULT)
    if access == "full":
        yield rule(Effect.ALLOW_WRITE, common_dir, "the project's git data", scope=Scope.DEFAULT)
    elif access == "ticket":
        for folder in _ticket_folders(place, git_dir, common_dir):
            yield rule(Effect.ALLOW_WRITE, folder, "the ticket's git data", scope=Scope.DEFAULT)


def limits(place: Place, access: str, survey: RepositorySurvey) -> Iterator[PathRule]:
    """The rules that shut what a profile leaves out, even where it lies in a writable folder."""
    git_dir, common_dir = place.git_dir, place.common_dir
    if access == "full" or git_dir is None or common_dir is None:
        return
    if access == "ticket":
        yield from _ticket_limits(place, git_dir, common_dir)
    else:
        yield rule(Effect.DENY_WRITE, common_dir, "this profile changes nothing in git")
    for folder, other in sorted(survey.checkouts.items()):
        if other != git_dir and survey.common_dir(other) == common_dir:
            spared = [p for p in (place.root, common_dir) if inside(p, folder)]
            yield rule(Effect.DENY_WRITE, folder, "another worktree", unless=spared)
    for path in survey.git_dirs[common_dir].local_remotes(place.root):
        remote = follow(path).end
        if remote in survey.remotes and remote != common_dir:
            yield rule(Effect.DENY_WRITE, remote, "this profile cannot push")


def _ticket_folders(place: Place, git_dir: str, common_dir: str) -> list[str]:
    stores = (join(common_dir, name) for name in ("objects", "lfs"))
    return [git_dir, *stores, *ref_folders(common_dir, ticket_name(place))]


def _ticket_limits(place: Place, git_dir: str, common_dir: str) -> Iterator[PathRule]:
    ticket = ticket_name(place)
    why = f"git may change only this ticket's branches, {branch_folder(ticket)}/*"
    if git_dir != common_dir:
        own = _ticket_folders(place, git_dir, common_dir)
        yield rule(Effect.DENY_WRITE, common_dir, why, unless=own)
    else:  # In the main checkout, the index and HEAD lie beside what is shared.
        for name in _SHARED:
            own = [p for p in ref_folders(common_dir, ticket) if inside(p, join(common_dir, name))]
            yield rule(Effect.DENY_WRITE, join(common_dir, name), why, unless=own)
    yield rule(Effect.DENY_WRITE, join(common_dir, "objects/info"), why)
