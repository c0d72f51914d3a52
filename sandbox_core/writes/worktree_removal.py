"""Refuses `git worktree remove` before it removes anything, unless it could finish."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator

from sandbox_core.fs import disk
from sandbox_core.fs.observations import Observations
from sandbox_core.git.checks.paths import Role
from sandbox_core.git.formats import layout
from sandbox_core.git.rules import lfs
from sandbox_core.host.ways_out import sockets_in
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.patterns import inside, join, lineage, tilde
from sandbox_core.writes.checked_writes import CheckedWrites
from sandbox_core.writes.held import versions
from sandbox_core.writes.held.copy import PLAIN
from sandbox_core.writes.held_writes import HeldWrites
from sandbox_core.writes.moves import named_below
from sandbox_core.writes.terms import Failure, Refusal, Terms

_RULE = Origin(Scope.BUILTIN, "a worktree is removed whole or not at all")
_FIX = "Nothing was removed. Ask the user to run this git command in their own terminal."


def check_removal(
    terms: Terms, held: HeldWrites, checked: CheckedWrites, first: str, named: str
) -> None:
    """Raise Refusal if git would stop halfway.

    `first` is the first path that git is about to remove, and `named` is its argument.
    """
    if (found := _worktree_of(terms, first, named)) is None:
        return
    held.dismantled = found[0]
    for folder in found:
        for obstacle in _obstacles(terms, held, checked, folder):
            shown = tilde(obstacle, terms.git.place.home)
            reason = f"git would stop halfway, at {shown}, which commands cannot remove"
            raise Refusal("remove the worktree", found[0], reason, _FIX, rule=_RULE)


def _worktree_of(terms: Terms, first: str, named: str) -> tuple[str, str] | None:
    """The folder and the git folder of the worktree that is meant. One may lie in another."""
    around = []
    for folder in lineage(first):
        if disk.kind(marker := join(folder, ".git")) == stat.S_IFREG:
            route = layout.pointed_at(marker, Observations())
            if route and route.end and disk.kind(join(route.end, "commondir")):
                around.append((folder, route.end))
    name = os.path.basename(os.path.normpath(named))
    # git begins with the data of a worktree that it cannot see.
    unseen = [
        (folder, git_dir)
        for folder, git_dir in terms.git.survey.checkouts.items()
        if inside(first, git_dir) and terms.git.survey.common_dir(git_dir) != git_dir
    ]
    meant = [each for each in around if os.path.basename(each[0]) == name]
    return next(iter((*unseen, *meant, *around)), None)


def _obstacles(
    terms: Terms, held: HeldWrites, checked: CheckedWrites, folder: str
) -> Iterator[str]:
    """The paths in `folder` that a command could not remove."""
    plan, git, files = terms.plan, terms.git, terms.plan.files
    if not disk.kind(folder):
        return
    if any(files.access(each) != "write" for each in (folder, os.path.dirname(folder))):
        yield folder
    yield from sockets_in(folder)
    yield from (link for link in plan.links if inside(link, folder) and disk.kind(link))
    named = {*named_below(files, folder, folder), *(p for p in plan.places if inside(p, folder))}
    roots = set(git.hooks_waiting_in(folder, as_worktree=True))
    for path in sorted(filter(disk.kind, named)):
        if root := files.held_root(path):
            roots.add(root)
        elif files.access(path) != "write":
            yield path
    yield from (root for root in sorted(roots) if not _can_go(held, root))
    for git_dir in sorted(each for each in git.survey.git_dirs if inside(each, folder)):
        hooks = (entry.path for entry in disk.entries(join(git_dir, "hooks")))
        yield from (hook for hook in hooks if not _is_inert(hook))
        for path in filter(disk.kind, (join(git_dir, name) for name in layout.CONFIGS)):
            try:
                checked.check_removal(terms, path, Role.CONFIG, is_ruled=False)
            except Failure:
                yield path


def _can_go(held: HeldWrites, root: str) -> bool:
    """Whether `HeldWrites` will let a held path go, once git comes to it."""
    kind = disk.kind(root)
    if kind not in (stat.S_IFDIR, stat.S_IFREG):
        return False
    if held.can_remove(root) if kind == stat.S_IFREG else not os.listdir(root):
        return True
    copy = held.copy_of(root, kind == stat.S_IFDIR, PLAIN)
    return not copy.skipped and all(copy.is_faithful(*each) for each in copy.base.items())


def _is_inert(hook: str) -> bool:
    """Whether a hook is none of the user's own, so that nothing is lost with it."""
    item = None if layout.is_sample(hook) else versions.read(hook)
    return item is None or lfs.is_upload_hook(hook, item.data)
