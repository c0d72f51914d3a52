"""Stores many removals as a few entries, so that undoing them costs less than a copy would.

One entry, the *owner*, stands for the other removals in its folder. Those are its *batch*, and
share its state. If the folder itself was removed, its entry is the owner, and the content waits in
a *kept tree*: the same tree, in the store, which one rename puts back. Otherwise the owner is one
of the files.

Any path can be *unbatched* into an entry of its own again. Content is always either in its folder's
kept tree or under its own number, so a kill may come between any two moves.
"""

from __future__ import annotations

import os
import stat
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress

from sandbox_core.policy.patterns import fold
from sandbox_core.undo import batch_content, companions, journal
from sandbox_core.undo.records import ABSENT, PENDING, Batch, PathEntry, Side, UndoRecord

FROM_ENTRIES = 500  # Fewer removals than this are put back in a moment anyway.
_MAX_DEPTH = 64  # A kept tree is removed by recursion, which a deeper one could exhaust.
_SAMPLED = 10


def save_in_batches(record: UndoRecord) -> None:
    """Saves the record with its plain removals in batches. Those then leave its `entries`."""
    owners = _form(record)
    record.save()
    for owner in owners:
        if owner.batch and owner.before.is_folder:
            batch_content.fill(owner)


def of_undo(batch: Batch, numbers: Iterator[int]) -> Batch:
    """What the record of an undo holds for a batch that it puts back."""
    return {name: f"{row} {next(numbers)}" for name, row in batch.items()}


def unbatch(owner: PathEntry, names: Collection[str]) -> list[PathEntry]:
    """Gives the batch's `names`, and the folders above them, entries of their own.

    Each such folder becomes the owner of whatever is left in it. Returns the new entries.
    """
    if owner.batch and not names:
        return []
    wanted: dict[str, list[str]] = defaultdict(list)
    for name in names:
        top, _, rest = name.partition("/")
        wanted[top] += [rest] if rest else []
    left: Batch = {}
    children: dict[str, PathEntry] = {}
    below: dict[str, Batch] = defaultdict(dict)
    for name, row in (owner.batch or {}).items():
        top, _, rest = name.partition("/")
        if top not in wanted:
            left[name] = row
        elif rest:
            below[top][rest] = row
        else:
            children[top] = entry_of(owner, top, row)
    if owner.before.is_folder:
        batch_content.take_out(owner, children, is_emptied=not left)
    owner.batch, unbatched = left or None, []
    for name, child in children.items():
        owner.record.entries[child.number], child.batch = child, below.get(name)
        unbatched.append(child)
        if child.before.is_folder or child.after.is_folder:
            unbatched += unbatch(child, wanted[name])
    return unbatched


def unbatch_all(record: UndoRecord) -> None:
    for owner in [*record.entries.values()]:
        if owner.batch:
            unbatch(owner, owner.batch)


def entry_of(owner: PathEntry, name: str, row: str) -> PathEntry:
    """The entry that one row of a batch stands for."""
    record, path = owner.record, f"{owner.folder}/{name.removesuffix('/')}"
    mode, size, modified, inode, changed, time, number, *own = map(int, row.split())
    if not owner.sources:
        before = Side(mode, size, modified, inode, changed)
        return PathEntry(record, number, time, path, before, ABSENT, owner.state)
    source, _ = owner.sources[0]
    entry = PathEntry(
        record, own[0], owner.time, path, ABSENT, Side(mode, size, modified), owner.state
    )
    entry.sources = [(source, number)]
    entry.taken = f"/{journal.FILES}/{source}/{number}" if entry.after.is_file else ""
    return entry


def _form(record: UndoRecord) -> set[PathEntry]:
    """Moves the record's plain removals into batches, and returns their owners."""
    owners: dict[str, PathEntry] = {}  # by folder
    for entry in _plain_removals(record):
        above, is_folder = entry.path.rpartition("/")[0], entry.before.is_folder
        owner = owners.get(above)
        if owner is None or (is_folder and owner.before.is_file):
            owners[entry.folder] = entry
            continue
        if is_folder:
            owners[entry.path] = owner
        name = entry.path[len(owner.folder) + 1 :] + "/" * is_folder
        owner.batch = owner.batch or {}
        owner.batch[name] = " ".join(map(str, (*entry.before[:5], entry.time, entry.number)))
        del record.entries[entry.number]
    return {*owners.values()}


def _plain_removals(record: UndoRecord) -> list[PathEntry]:
    """The removals that no other entry and no rule of the plan refers to, sorted by path."""
    entries = record.entries.values()
    removals = [entry for entry in entries if _only_went(entry)]
    if len(removals) < FROM_ENTRIES or not _has_originals(removals):
        return []
    # Paths are compared folded, since the store's disk may take two spellings for one name.
    counts, holders = Counter(fold(e.path) for e in entries), {e.moved_to for e in entries}
    plain = (
        e for e in removals
        if counts[fold(e.path)] == 1 and e.number not in holders and e.path.count("/") < _MAX_DEPTH
        and not e.path.endswith(companions.SIDE_FILES)
        and (".git/" not in e.path or companions.git_dir_of_object(e.path))
    )  # fmt: skip
    return sorted(plain, key=lambda entry: entry.path)


def _only_went(entry: PathEntry) -> bool:
    if entry.after.mode or entry.state != PENDING or entry.moved_to >= 0 or entry.lost:
        return False
    if entry.batch or entry.is_approved or entry.is_companion or entry.sources is not None:
        return False
    before = entry.before
    return before.is_file or (before.is_folder and not ~before.mode & stat.S_IRWXU)


def _has_originals(removals: list[PathEntry]) -> bool:
    """Whether the store has the files themselves. On another file system it has only copies."""
    for entry in [each for each in removals if each.before.is_file][:_SAMPLED]:
        with suppress(FileNotFoundError):
            if os.lstat(entry.kept).st_ino == entry.before.inode:
                return True
    return False
