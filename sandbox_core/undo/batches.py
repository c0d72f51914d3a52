"""Many removals as a few entries, so that undoing them costs less than a copy would.

One entry is the *lead*, and the rest of its folder is its *batch*, which shares its state. If the
folder went too, it is the lead, and its batch waits on a *shelf*: the same tree, in the store,
which one rename puts in place. Otherwise the lead is one of the files.

Any of a batch can be *loosened* into an entry again. A file or a shelf is on the shelf of its
folder, or else under its own number, so a kill may come between any two moves.
"""

from __future__ import annotations

import os
import stat
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress

from sandbox_core.confine import journal
from sandbox_core.policy.patterns import fold
from sandbox_core.undo import batch_content, companions
from sandbox_core.undo.records import ABSENT, PENDING, Batch, Entry, Record, Side

FROM_ENTRIES = 500  # fewer are back in a moment anyway
_MAX_DEPTH = 64  # a shelf is removed by recursion
_SAMPLED = 10


def save_in_batches(record: Record) -> None:
    """What has gone into a batch is no longer in its `entries`."""
    leads = _form(record)
    record.save()
    for lead in leads:
        if lead.batch and lead.before.is_folder:
            batch_content.fill(lead)


def of_undo(batch: Batch, numbers: Iterator[int]) -> Batch:
    """What the record of an undo holds for a batch that it puts back."""
    return {name: f"{row} {next(numbers)}" for name, row in batch.items()}


def loosen(lead: Entry, names: Collection[str]) -> list[Entry]:
    """Gives these, and the folders above them, entries of their own, which it returns.

    Such a folder leads whatever is left in it.
    """
    if lead.batch and not names:
        return []
    wanted: dict[str, list[str]] = defaultdict(list)
    for name in names:
        top, _, rest = name.partition("/")
        wanted[top] += [rest] if rest else []
    left: Batch = {}
    children: dict[str, Entry] = {}
    below: dict[str, Batch] = defaultdict(dict)
    for name, row in (lead.batch or {}).items():
        top, _, rest = name.partition("/")
        if top not in wanted:
            left[name] = row
        elif rest:
            below[top][rest] = row
        else:
            children[top] = entry_of(lead, top, row)
    if lead.before.is_folder:
        batch_content.take_off(lead, children, is_emptied=not left)
    lead.batch, loosened = left or None, []
    for name, child in children.items():
        lead.record.entries[child.number], child.batch = child, below.get(name)
        loosened.append(child)
        if child.before.is_folder or child.after.is_folder:
            loosened += loosen(child, wanted[name])
    return loosened


def loosen_all(record: Record) -> None:
    for lead in [*record.entries.values()]:
        if lead.batch:
            loosen(lead, lead.batch)


def entry_of(lead: Entry, name: str, row: str) -> Entry:
    record, path = lead.record, f"{lead.folder}/{name.removesuffix('/')}"
    mode, size, modified, inode, changed, time, number, *own = map(int, row.split())
    if not lead.sources:
        before = Side(mode, size, modified, inode, changed)
        return Entry(record, number, time, path, before, ABSENT, lead.state)
    source, _ = lead.sources[0]
    entry = Entry(record, own[0], lead.time, path, ABSENT, Side(mode, size, modified), lead.state)
    entry.sources = [(source, number)]
    entry.taken = f"/{journal.FILES}/{source}/{number}" if entry.after.is_file else ""
    return entry


def _form(record: Record) -> set[Entry]:
    leads: dict[str, Entry] = {}  # by folder
    for entry in _plain_removals(record):
        above, is_folder = entry.path.rpartition("/")[0], entry.before.is_folder
        lead = leads.get(above)
        if lead is None or (is_folder and lead.before.is_file):
            leads[entry.folder] = entry
            continue
        if is_folder:
            leads[entry.path] = lead
        name = entry.path[len(lead.folder) + 1 :] + "/" * is_folder
        lead.batch = lead.batch or {}
        lead.batch[name] = " ".join(map(str, (*entry.before[:5], entry.time, entry.number)))
        del record.entries[entry.number]
    return {*leads.values()}


def _plain_removals(record: Record) -> list[Entry]:
    """What only went, and what no other entry and no rule of the plan knows by name. Sorted."""
    entries = record.entries.values()
    removals = [entry for entry in entries if _only_went(entry)]
    if len(removals) < FROM_ENTRIES or not _has_originals(removals):
        return []
    # By `fold`, since the store may take two spellings for one name.
    counts, holders = Counter(fold(e.path) for e in entries), {e.moved_to for e in entries}
    plain = (
        e for e in removals
        if counts[fold(e.path)] == 1 and e.number not in holders and e.path.count("/") < _MAX_DEPTH
        and not e.path.endswith(companions.SIDE_FILES)
        and (".git/" not in e.path or companions.git_dir_of_object(e.path))
    )  # fmt: skip
    return sorted(plain, key=lambda entry: entry.path)


def _only_went(entry: Entry) -> bool:
    if entry.after.mode or entry.state != PENDING or entry.moved_to >= 0 or entry.lost:
        return False
    if entry.batch or entry.is_approved or entry.is_bystander or entry.sources is not None:
        return False
    before = entry.before
    return before.is_file or (before.is_folder and not ~before.mode & stat.S_IRWXU)


def _has_originals(removals: list[Entry]) -> bool:
    """A store on another file system has only copies, which go back one by one."""
    for entry in [each for each in removals if each.before.is_file][:_SAMPLED]:
        with suppress(FileNotFoundError):
            if os.lstat(entry.kept).st_ino == entry.before.inode:
                return True
    return False
