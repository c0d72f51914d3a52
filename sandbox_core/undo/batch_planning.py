"""Plans with batches. A path stays in one only if its own step would do no more than move it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from sandbox_core.log import logged
from sandbox_core.policy.patterns import inside, lineage
from sandbox_core.undo import batch_content, batches, companions
from sandbox_core.undo.pinned_tree import Tree
from sandbox_core.undo.records import Entry, Record
from sandbox_core.undo.step_checks import Admission
from sandbox_core.undo.steps import Plan, Step


def plan(
    tree: Tree, records: Sequence[Record], paths: Sequence[str], force: bool, admission: Admission
) -> Plan:
    """A step that still has a batch is active, and fills a free name. Raises Damaged."""

    def pending() -> list[Entry]:
        return [entry for record in records for entry in record.pending()]

    loosened: set[Record] = set()
    apart = _apart(pending(), paths, tree, admission)
    while True:
        loosened.update(lead.record for lead, names in apart.items() if batches.loosen(lead, names))
        planned = Plan(tree, pending(), paths, force, admission.objection)
        if not (apart := _unled(pending(), planned, paths)):
            break
    for record in loosened:  # or the next plan would miss what has left its shelf
        with logged(OSError):
            record.save()
    return planned


def _apart(
    entries: Sequence[Entry], asked: Sequence[str], tree: Tree, admission: Admission
) -> dict[Entry, set[str]]:
    """For each lead, those of its batch that need a step of their own."""
    if not (leads := [entry for entry in entries if entry.batch]):
        return {}
    claimed = _claimed(entries, asked)
    alike = {lead: _alike(lead, claimed, tree, admission) for lead in leads}
    apart = {lead: (lead.batch or {}).keys() - alike[lead].keys() for lead in leads}
    # Two names of one file are to be so again, and only one can have been kept as it was.
    others = (
        batches.entry_of(lead, name, lead.batch[name])
        for lead in leads if lead.batch for name in apart[lead]
    )  # fmt: skip
    twins = {entry.before.inode for entry in (*entries, *others)}
    for lead, inodes in alike.items():
        apart[lead].update(name for name, inode in inodes.items() if inode in twins)
    return apart


def _claimed(entries: Sequence[Entry], asked: Iterable[str]) -> set[str]:
    """What was asked for, what an entry concerns or lies in, and what two batches hold."""
    claimed = {companions.database_of(entry.path) for entry in entries}
    paths = {*asked, *(entry.path for entry in entries)}
    claimed.update(paths, *map(lineage, {path.rpartition("/")[0] for path in paths}))
    if len({entry.record for entry in entries if entry.batch}) > 1:
        counts = Counter(path.removesuffix("/") for entry in entries for path in entry.batched)
        claimed.update(path for path, count in counts.items() if count > 1)
    return claimed | {f"{path}/" for path in claimed}


def _alike(lead: Entry, claimed: set[str], tree: Tree, admission: Admission) -> dict[str, int]:
    """Those of its batch that only need moving, with their inodes."""
    with logged(OSError):
        inodes, start = batch_content.intact(lead), len(lead.folder) + 1
        paths = lead.batched
        special = {*claimed.intersection(paths), *admission.doubted(lead.folder, paths)}
        present = tree.names(lead.folder)
        for name in (*(path[start:] for path in special), *present, *(f"{n}/" for n in present)):
            inodes.pop(name, None)
        return inodes
    return {}


def _unled(entries: Sequence[Entry], planned: Plan, asked: Sequence[str]) -> dict[Entry, set[str]]:
    """For each lead whose step cannot stand for its batch, those to loosen next."""
    steps, unled = {step.path: step for step in planned.steps}, {}
    for lead in entries:
        if lead.batch:
            step = steps.get(lead.path)
            is_asked = not asked or any(inside(lead.folder, path) for path in asked)
            if (step or is_asked) and not (is_asked and step and _only_restores(step, lead)):
                stays = bool(step and step.why)  # or its subfolders may yet lead
                unled[lead] = {name for name in lead.batch if stays or "/" not in name[:-1]}
    return unled


def _only_restores(step: Step, lead: Entry) -> bool:
    return step.is_active and step.entries == [lead] and not (step.live.mode or step.earlier)
