"""Large folders that were renamed, each of which a record has as one pair of entries.

One rename undoes that, and takes along what the user has changed in the folder since. Where other
changes are in the way, the pair is first *itemised*: each name that the folder held gets a pair of
its own, as in a small folder. Those names are what it holds now, less the later calls' changes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import count

from sandbox_core.policy.patterns import inside
from sandbox_core.undo.pinned_tree import PinnedTree
from sandbox_core.undo.records import ABSENT, PathEntry, Side, UndoRecord


def itemise_where_needed(
    tree: PinnedTree,
    records: Sequence[UndoRecord],
    paths: Sequence[str],
    may_rename: Callable[[str, str], bool],
) -> set[UndoRecord]:
    """Itemises each rename that one rename cannot undo. Returns the records that it has changed.

    `paths` are those that the user has asked for, and `may_rename` has the judge's answer.
    """
    entries = [entry for record in records for entry in record.pending()]
    wholes = [entry for entry in entries if entry.is_whole_folder]
    changed = set()
    # What a later rename took along has to be known by name before an earlier one is itemised.
    for left in sorted((e for e in wholes if e.before.mode), key=lambda e: -e.time):
        if (came := left.record.entries.get(left.moved_to)) is None:
            continue
        ends = left.path, came.path
        others = (entry for entry in entries if entry is not left and entry is not came)
        is_entangled = (
            any(e.concerns(end) for e in others for end in ends)
            or any(inside(end, e.path) and end != e.path for e in wholes for end in ends)
            or any(inside(path, end) and path != end for path in paths for end in ends)
        )
        if is_entangled or _is_obstructed(tree, left.path, came.path, may_rename):
            entries += _itemise(tree, left, came, entries)
            changed.add(left.record)
    return changed


def _is_obstructed(
    tree: PinnedTree, old: str, new: str, may_rename: Callable[[str, str], bool]
) -> bool:
    """Whether the folder is still at `new`, and cannot go back to `old` as it is."""
    if not tree.look(new).is_folder:
        return False
    is_free = not tree.look(old).mode and tree.folder(old.rpartition("/")[0]) is not None
    return not (is_free and may_rename(new, old))


def _itemise(
    tree: PinnedTree, left: PathEntry, came: PathEntry, entries: Sequence[PathEntry]
) -> list[PathEntry]:
    """Adds a pair of entries for each name that went from `left` to `came`, and returns them."""
    record, held = left.record, dict(_below(tree, came.path))
    later = (e for e in entries if e.time > came.time and e.path.startswith(f"{came.path}/"))
    for entry in sorted(later, key=lambda each: -each.time):
        held[entry.path[len(came.path) :]] = entry.before
    left.moved_to = came.moved_to = -1
    numbers = count(max(record.entries) + 1)
    added: list[PathEntry] = []
    for way, side in held.items():
        if side.mode:
            old = PathEntry(record, next(numbers), left.time, left.path + way, side)
            new = PathEntry(record, next(numbers), came.time, came.path + way, ABSENT, side)
            old.moved_to = new.number if side.is_file else -1
            added += old, new
    record.entries.update((entry.number, entry) for entry in added)
    return added


def _below(tree: PinnedTree, top: str) -> Iterator[tuple[str, Side]]:
    pending = [""]
    while pending:
        folder = pending.pop()
        for name in tree.names(top + folder):
            side = tree.look(top + (way := f"{folder}/{name}"))
            yield way, side
            pending += [way] * side.is_folder
