"""Plans an undo whose entries have batches.

A path stays in its batch only if a step of its own would do no more than move it back.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from sandbox_core.log import logged
from sandbox_core.policy.patterns import inside, lineage
from sandbox_core.undo import batch_content, batches, companions
from sandbox_core.undo.pinned_tree import PinnedTree
from sandbox_core.undo.records import PathEntry, UndoRecord
from sandbox_core.undo.step_checks import StepChecks
from sandbox_core.undo.steps import Step, UndoPlan


def plan(
    tree: PinnedTree,
    records: Sequence[UndoRecord],
    paths: Sequence[str],
    force: bool,
    checks: StepChecks,
) -> UndoPlan:
    """Makes the plan. A step that still has a batch restores a free name. Raises Damaged."""

    def pending() -> list[PathEntry]:
        return [entry for record in records for entry in record.pending()]

    unbatched: set[UndoRecord] = set()
    apart = _needing_steps(pending(), paths, tree, checks)
    while True:
        unbatched.update(
            owner.record for owner, names in apart.items() if batches.unbatch(owner, names)
        )
        planned = UndoPlan(tree, pending(), paths, force, checks.objection)
        if not (apart := _next_to_unbatch(pending(), planned, paths)):
            break
    # Unsaved, the next plan would miss the content that has left a kept tree.
    for record in unbatched:
        with logged(OSError):
            record.save()
    return planned


def _needing_steps(
    entries: Sequence[PathEntry], asked: Sequence[str], tree: PinnedTree, checks: StepChecks
) -> dict[PathEntry, set[str]]:
    """For each owner, the names in its batch that need a step of their own."""
    if not (owners := [entry for entry in entries if entry.batch]):
        return {}
    claimed = _claimed(entries, asked)
    only_moved = {owner: _only_moved(owner, claimed, tree, checks) for owner in owners}
    apart = {owner: (owner.batch or {}).keys() - only_moved[owner].keys() for owner in owners}
    # Two hard links of one file are to be linked again, which takes a step for each.
    others = (
        batches.entry_of(owner, name, owner.batch[name])
        for owner in owners if owner.batch for name in apart[owner]
    )  # fmt: skip
    hard_linked = {entry.before.inode for entry in (*entries, *others)}
    for owner, inodes in only_moved.items():
        apart[owner].update(name for name, inode in inodes.items() if inode in hard_linked)
    return apart


def _claimed(entries: Sequence[PathEntry], asked: Iterable[str]) -> set[str]:
    """The paths that cannot stay in a batch, each also as a folder's.

    They are those asked for, those that an entry concerns or lies in, and those in two batches.
    """
    claimed = {companions.database_of(entry.path) for entry in entries}
    paths = {*asked, *(entry.path for entry in entries)}
    claimed.update(paths, *map(lineage, {path.rpartition("/")[0] for path in paths}))
    if len({entry.record for entry in entries if entry.batch}) > 1:
        counts = Counter(path.removesuffix("/") for entry in entries for path in entry.batched)
        claimed.update(path for path, count in counts.items() if count > 1)
    return claimed | {f"{path}/" for path in claimed}


def _only_moved(
    owner: PathEntry, claimed: set[str], tree: PinnedTree, checks: StepChecks
) -> dict[str, int]:
    """The names in the batch that only need moving back, with their inodes."""
    with logged(OSError):
        inodes, start = batch_content.intact(owner), len(owner.folder) + 1
        paths = owner.batched
        special = {*claimed.intersection(paths), *checks.doubted(owner.folder, paths)}
        present = tree.names(owner.folder)
        for name in (*(path[start:] for path in special), *present, *(f"{n}/" for n in present)):
            inodes.pop(name, None)
        return inodes
    return {}


def _next_to_unbatch(
    entries: Sequence[PathEntry], planned: UndoPlan, asked: Sequence[str]
) -> dict[PathEntry, set[str]]:
    """For each owner whose step cannot restore its whole batch, the names to unbatch next."""
    steps, found = {step.path: step for step in planned.steps}, {}
    for owner in entries:
        if owner.batch:
            step = steps.get(owner.path)
            is_asked = not asked or any(inside(owner.folder, path) for path in asked)
            if (step or is_asked) and not (is_asked and step and _only_restores(step, owner)):
                # Unless the owner stays as it is, its subfolders may yet keep batches of their own.
                stays = bool(step and step.why)
                found[owner] = {name for name in owner.batch if stays or "/" not in name[:-1]}
    return found


def _only_restores(step: Step, owner: PathEntry) -> bool:
    return step.is_active and step.entries == [owner] and not (step.live.mode or step.earlier)
