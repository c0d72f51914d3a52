"""Turns a journal into a record: how each path was left, without what did not change after all."""

from __future__ import annotations

import fcntl
import json
import os
import stat
from collections import defaultdict
from contextlib import closing
from itertools import count

from sandbox_core.log import logged
from sandbox_core.policy.patterns import lineage
from sandbox_core.undo import appends, companions, journal, keeping, merging, ranks, tool_writes
from sandbox_core.undo.coverage import CACHES, TICK_NS, TOOL_CACHES
from sandbox_core.undo.pinned_tree import PinnedTree
from sandbox_core.undo.records import (
    ABSENT,
    HELD,
    SKIPPED,
    UNKNOWN,
    PathEntry,
    Side,
    UndoRecord,
    damaged,
)
from sandbox_core.undo.undo_store import CALL, VERSION, Name, UndoStore
from sandbox_core.writes.held.store import HeldStore

MAX_DIGESTS = 500  # Past this many files of one call, only size and time show a later change.
_MAX_COMPARED = 64 << 20  # A larger file that was renamed keeps its copy, since commands wait.
_HEARTBEAT_NS = 400_000_000  # A running broker touches its journal more often than this.


def read(store: UndoStore, name: Name) -> UndoRecord:
    """Reads a journal as an unsaved record. Needs the store's lock. Raises Damaged."""
    with open(store.journal(name), "rb") as file:
        record = UndoRecord(store, name, CALL, {"command": "", "roots": [], "skipped": []})
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            record.is_running = True
        fields = os.fsdecode(file.read()).split("\0")[:-1]
        heartbeat = os.fstat(file.fileno()).st_mtime_ns
    try:
        unsettled, held = _parse(record, fields)
    except (ValueError, KeyError, TypeError, IndexError):
        raise damaged(name, store.journal(name)) from None
    with closing(PinnedTree(record.about["roots"])) as tree:
        is_watched = record.is_running or "tool" in record.about
        _settle(record, tree, unsettled, 0 if is_watched else heartbeat + _HEARTBEAT_NS)
        _find_content(record, tree)
        if record.about.get("is_recalled"):
            _find_renames(record, tree)
        _check_appends(record, tree)
        if not ("tool" in record.about or record.is_uncertain):
            record.made = ranks.made_by(record)
        _drop_unchanged(record, tree)
        if "tool" in record.about:
            _check_tool_write(record, tree)
    if held and not HeldStore(store.place).is_empty():
        record.entries.update((entry.number, entry) for entry in held)
    return record


def seal(record: UndoRecord) -> None:
    """Saves a record from `read`, in place of its journal.

    A large copy that was not needed is set aside for the next call that opens the same file.
    """
    for entry in record.unneeded:
        before = entry.before
        with logged(OSError):
            if before.size >= keeping.SMALL and os.lstat(entry.kept).st_nlink == 1:
                spare = keeping.spare_name(before.inode, before.changed, before.size)
                os.link(entry.kept, f"{record.store.folder}/{keeping.SPARE}/{spare}")
                record.store.added.append(before.size)
    ranks.note_made(record.store, record.made)
    merging.keep_results(record)
    record.save()
    for entry in () if record.is_running else record.renamed:
        with logged(OSError):
            os.unlink(entry.kept)


def _parse(record: UndoRecord, fields: list[str]) -> tuple[dict[int, PathEntry], list[PathEntry]]:
    """Fills the record. A kill may have cut the last line.

    Returns the entries whose end the broker did not note, and others for what may have been held.
    """
    entries, about = record.entries, record.about
    unsettled: dict[int, PathEntry] = {}
    gone: dict[str, None] = {}
    held: list[str] = []
    if fields and fields[0] != "call":
        raise ValueError
    for head, path, text in zip(fields[::3], fields[1::3], fields[2::3], strict=False):
        tag, *words = head.split(" ")
        numbers = [*map(int, words)]
        if tag == "before":
            number, time, *state = numbers
            entry = PathEntry(record, number, time, path, _side(state, text))
            entries[number] = unsettled[number] = entry
        elif tag == "after":
            unsettled.pop(numbers[0]).after = _side(numbers[1:], text)
        elif tag == "again":
            unsettled[numbers[0]] = entries[numbers[0]]
        elif tag == "lost":
            entries[numbers[0]].lost = text
        elif tag == "prefix":
            entries[numbers[0]].prefix = text
        elif tag == "whole":
            left, came = numbers
            entries[left].moved_to, entries[came].moved_to = came, left
        elif tag == "held":
            held.append(path)
        elif tag == "call":
            about.update(json.loads(text))
            if about["version"] > VERSION:
                raise ValueError
        elif tag == "gone":
            gone[path] = None
        elif os.path.basename(path) not in CACHES or tag == "root":
            about[{"root": "roots", "skipped": "skipped"}[tag]].append(path)
    unused, began = count(len(entries)), record.name.part
    missing = [p for p in gone if not (os.path.basename(p) in CACHES or os.path.lexists(p))]
    noted = {way for e in entries.values() for way in lineage(e.path)} if missing else set()
    for path in missing:
        if path not in noted:
            entry = PathEntry(record, next(unused), began, path, Side(stat.S_IFDIR | 0o755))
            entries[entry.number], entry.lost = entry, SKIPPED
            noted.update(lineage(path))
    return unsettled, [PathEntry(record, next(unused), began, p, ABSENT, lost=HELD) for p in held]


def _side(state: list[int], text: str) -> Side:
    mode, size, modified, inode, changed = state
    return Side(mode) if stat.S_ISDIR(mode) else Side(mode, size, modified, inode, changed, text)


def _settle(
    record: UndoRecord, tree: PinnedTree, unsettled: dict[int, PathEntry], deadline: int
) -> None:
    """Takes the state in which the call left each unsettled path from the disk.

    What has changed since `deadline`, if there is one, was not the call's doing.
    """
    digests = 0
    for entry in unsettled.values():
        try:
            after = tree.look(entry.path)
        except OSError:  # It cannot be undone either, and the plan says why.
            after = Side(stat.S_IFREG, text=UNKNOWN)
        if deadline and after.changed > deadline:
            after = Side(stat.S_IFREG, text=UNKNOWN)
        elif after.is_file and not after.text:
            if digests < MAX_DIGESTS and after.size <= journal.MAX_DIGESTED:
                after, digests = after._replace(text=tree.digest(entry.path)), digests + 1
            if journal.is_index(entry.path):
                with logged(OSError), tree.reading(entry.path) as fd:
                    keeping.copy_to(fd, entry.kept + journal.AFTER)
        entry.after = after


def _find_content(record: UndoRecord, tree: PinnedTree) -> None:
    """Finds the content of each file that the call only renamed, linked or gave a mode.

    The journal made no copy of those, so it is still in the project.
    """
    kept = set(tree.names(record.files))
    for link in [name for name in kept if name.endswith(keeping.LINKED)]:
        # The broker was killed around the removal. If that did not happen, the link has to go.
        path, number = f"{record.files}/{link}", link.removesuffix(keeping.LINKED)
        if os.lstat(path).st_nlink == 1:
            os.rename(path, f"{record.files}/{number}")  # noqa: TID251
            kept.add(number)
        else:
            os.unlink(path)
    uncopied = [
        e for e in record.entries.values()
        if e.before.is_file and not e.lost and str(e.number) not in kept
    ]  # fmt: skip
    if not uncopied:
        return
    holders: dict[tuple[int, int], list[PathEntry]] = defaultdict(list)
    for entry in record.entries.values():
        if entry.after.is_file and entry.after.inode:
            if (entry.after.inode, entry.after.size) == (entry.before.inode, entry.before.size):
                entry.moved_to = -1 if entry.lost or str(entry.number) in kept else entry.number
            if entry.moved_to < 0:
                holders[entry.after.inode, entry.after.size].append(entry)
    for entry in uncopied:
        if entry.moved_to >= 0:
            continue
        if found := holders.get((entry.before.inode, entry.before.size)):
            entry.moved_to = found.pop().number
        elif not entry.prefix:
            entry.lost = keeping.UNREADABLE


def _find_renames(record: UndoRecord, tree: PinnedTree) -> None:
    """Finds the renamed files in a journal that `shadow` has written, which keeps every file.

    A rename moves the ctime, so only the content shows that no write came with it.
    """
    entries = record.entries.values()
    arrived = {
        e.after[1:4]: e for e in entries if e.after.is_file and e.after.inode != e.before.inode
    }
    for entry in entries if arrived else ():
        before = entry.before
        has_left = before.is_file and before.inode != entry.after.inode
        if has_left and entry.moved_to < 0 and (other := arrived.pop(before[1:4], None)):
            is_same = not entry.lost and (
                before.changed == other.after.changed
                or (before.size <= _MAX_COMPARED and tree.have_one_content(entry.kept, other.path))
            )
            if is_same:
                entry.moved_to = other.number
                record.renamed.append(entry)


def _check_appends(record: UndoRecord, tree: PinnedTree) -> None:
    """Finds the files that were opened to be appended to, and then were changed in another way."""
    last = {entry.path: entry for entry in record.entries.values()}
    for entry in (e for e in record.entries.values() if e.prefix and e.moved_to < 0):
        if tree.look(entry.kept).mode:
            with logged(OSError):
                appends.settle_copy(tree, entry)
        elif last[entry.path] is entry and entry.after.inode == entry.before.inode:
            is_as_left = tree.look(entry.path)[:5] == entry.after[:5]
            if is_as_left and not appends.begins_with(tree, entry.path, entry):
                entry.lost = keeping.UNREADABLE


def _drop_unchanged(record: UndoRecord, tree: PinnedTree) -> None:
    """Drops the entries whose paths ended as they began, but for a changed database's files."""
    entries = record.entries
    holders = {e.moved_to for e in entries.values() if e.moved_to != e.number}
    same = {
        number: entry for number, entry in entries.items()
        if number not in holders and _is_unchanged(entry, tree)
    }  # fmt: skip
    if "tool" not in record.about:
        same |= {n: e for n, e in entries.items() if n not in holders and _is_cache_refresh(e)}
    changed = [entry for number, entry in entries.items() if number not in same]
    if all(_is_upkeep(entry, tree) for entry in changed):
        same, changed = dict(entries), []
    side_files = (e.path for e in entries.values() if e.path.endswith(companions.SIDE_FILES))
    if databases := {*map(companions.database_of, side_files)}:
        databases &= {companions.database_of(entry.path) for entry in changed}
    for number, entry in same.items():
        if companions.database_of(entry.path) in databases:
            entry.is_companion = True
        else:
            del entries[number]
            # A file that changed in the tick of its copy could change again, and look the same.
            before, is_untouched = entry.before, entry.before[:5] == entry.after[:5]
            if before.is_file and is_untouched and before.changed < entry.time - TICK_NS:
                record.unneeded.append(entry)


def _is_unchanged(entry: PathEntry, tree: PinnedTree) -> bool:
    before, after = entry.before, entry.after
    if before.mode == after.mode and not tree.has_attributes(entry.path, entry.saved_attributes):
        return False
    if before.mode != after.mode or not before.is_file:
        return before.mode == after.mode and before.text == after.text
    if (before.size, before.modified) != (after.size, after.modified):
        return False
    if entry.moved_to >= 0:
        return entry.moved_to == entry.number
    if (before.inode, before.changed) == (after.inode, after.changed) and (
        entry.lost or before.changed < entry.time - TICK_NS
    ):
        return True
    if entry.lost:
        return False
    if after.text and after.text != tree.digest(entry.kept):
        return False
    # A command could forge the checksum, and the only copy is dropped on this answer.
    return tree.have_one_content(entry.kept, entry.path)


def _is_cache_refresh(entry: PathEntry) -> bool:
    """Whether a tool has rewritten a file of its cache, or the cache's folder has come or gone."""
    if "/." not in entry.path and "/__" not in entry.path:
        return False
    is_rewritten = entry.before.is_file and entry.after.is_file and entry.moved_to < 0
    is_folder = entry.before.is_folder and not entry.is_whole_folder
    return (is_rewritten or is_folder) and not TOOL_CACHES.isdisjoint(entry.path.split("/"))


def _is_upkeep(entry: PathEntry, tree: PinnedTree) -> bool:
    """Whether a call that only reads, such as `git status` or a query, may make this change."""
    if entry.path.endswith("-shm"):
        return tree.look(companions.database_of(entry.path)).is_file
    if entry.path.endswith(companions.LOGS):
        return not (entry.before.size or entry.after.size)
    if not (journal.is_index(entry.path) and entry.before.is_file and entry.after.is_file):
        return False
    after, temp_folder = entry.kept + journal.AFTER, entry.record.store.folder
    return companions.stage_the_same(tree, entry.kept, after, entry.path, temp_folder)


def _check_tool_write(record: UndoRecord, tree: PinnedTree) -> None:
    """Marks a file as changed since, unless it holds what the file tool was asked to write.

    No hook follows a file tool, so nobody saw what it left.
    """
    path, expected = record.about["path"], record.about["outline"]
    entry = next((each for each in record.entries.values() if each.path == path), None)
    if entry is None or (entry.after is ABSENT and not entry.before.mode):
        record.entries.clear()  # The folders on the way are someone else's doing.
        return
    entry.is_approved = record.about["is_protected"]
    written = None
    with logged(OSError):
        written = tool_writes.loose_digest(tree.read(path, tool_writes.MAX_BYTES))
    if expected is not None and expected == written:
        return
    result = record.about.get("result")
    outcome = tool_writes.outcome(entry.after.changed, *result) if result else None
    if outcome is None:
        is_its_own = expected is None
    elif outcome.has_failed and outcome.is_changed_afterwards:
        record.entries.clear()  # The user has declined the edit, and made one of their own.
        return
    else:
        is_its_own = not (outcome.has_failed or outcome.is_changed_afterwards)
    if not (is_its_own and entry.after.is_file):
        entry.after = Side(stat.S_IFREG, text=UNKNOWN)
