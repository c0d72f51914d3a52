"""Takes back a call's lines from a text file that has been edited since, with `git merge-file`.

That takes three versions: what the call found, what it left, and what is there now.
"""

from __future__ import annotations

import os
import stat
import tempfile
from collections.abc import Sequence
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path

from sandbox_core.fs import atomic
from sandbox_core.git.process import GitError, git
from sandbox_core.host.linux.files import set_attributes
from sandbox_core.log import logged
from sandbox_core.undo import journal
from sandbox_core.undo.git_terms import is_gits
from sandbox_core.undo.pinned_tree import PinnedTree
from sandbox_core.undo.records import UNKNOWN, PathEntry, UndoRecord
from sandbox_core.undo.steps import CHANGED, Step

MAX_TEXT = journal.MAX_DIGESTED
# The next command waits while a call's results are kept, so these limit that for each call.
_MAX_FILES, _MAX_BYTES = 500, 8 << 20
_MERGED = ".merged"


def keep_results(record: UndoRecord) -> None:
    """Keeps the text files that a call has changed, as it left them."""
    room = _MAX_BYTES
    with closing(PinnedTree()) as tree:
        for entry in islice(filter(_is_edit, record.entries.values()), _MAX_FILES):
            if 0 < entry.after.size <= min(room, MAX_TEXT):
                room -= entry.after.size
                with logged(OSError):
                    if _is_result(entry, data := tree.read(entry.path, MAX_TEXT)):
                        keep_result(entry.kept, data)


def keep_result(kept: str, data: bytes) -> None:
    """Keeps `data`, if it is text, as the result of the entry whose earlier content is `kept`."""
    if len(data) <= MAX_TEXT and b"\0" not in data:
        atomic.replace(kept + journal.AFTER, data, 0o600, draft=f"{kept}.draft")


def kept_result(tree: PinnedTree, entry: PathEntry) -> bytes | None:
    """The text that the call left, if that was kept."""
    if _is_edit(entry):
        with suppress(OSError):
            data = tree.read(entry.kept + journal.AFTER, MAX_TEXT)
            return data if _is_result(entry, data) else None
    return None


def merge(tree: PinnedTree, step: Step) -> None:
    """Has a step go around other people's edits to its file, unless those overlap the calls'."""
    is_blocked = step.why == CHANGED or (step.earlier and not step.why)
    if not (is_blocked and step.live.is_file) or step.origin or step.destination:
        return
    if tree.has_writer(step.path):  # It would go on writing to the file that was replaced.
        return
    with suppress(OSError, GitError):  # The file then stays, as one with a conflict does.
        live = tree.read(step.path, MAX_TEXT)
        entries = [*step.earlier, *step.entries]
        merged = _without(tree, live, entries)
        if merged is None and step.why and step.earlier:
            merged = _without(tree, live, entries := step.entries)
        if merged is not None:
            _aim(tree, step, entries, live, merged)


def discard(step: Step) -> None:
    """Removes the merged file of a step that was only shown."""
    if step.merged:
        os.unlink(step.kept)


def _is_edit(entry: PathEntry) -> bool:
    are_files = entry.before.is_file and entry.after.is_file
    return are_files and not (entry.lost or entry.moved_to >= 0 or is_gits(entry.path))


def _is_result(entry: PathEntry, data: bytes) -> bool:
    return (len(data), journal.checksum(data)) == (entry.after.size, entry.after.text)


def _without(tree: PinnedTree, text: bytes, entries: Sequence[PathEntry]) -> bytes | None:
    """`text` without the changes of `entries`, or None if that cannot be had."""
    for entry in reversed(entries):
        if not _is_edit(entry):
            return None
        try:
            found = tree.read(entry.kept, MAX_TEXT)
            is_as_left = _is_result(entry, text)
            left = text if is_as_left else tree.read(entry.kept + journal.AFTER, MAX_TEXT)
        except FileNotFoundError:
            return None
        # Where nobody saw what a file tool left, the store has what it was asked to write.
        is_known = entry.after.text == UNKNOWN or _is_result(entry, left)
        if not is_known or len(found) != entry.before.size or b"\0" in found + text:
            return None
        merged = found if is_as_left else _merge_file(text, left, found, entry.record.store.folder)
        if merged is None:
            return None
        text = merged
    return text


def _merge_file(ours: bytes, base: bytes, theirs: bytes, temp_folder: str) -> bytes | None:
    with tempfile.TemporaryDirectory(dir=temp_folder) as folder:
        names = [f"{folder}/{number}" for number in range(3)]
        for name, data in zip(names, (ours, base, theirs), strict=True):
            Path(name).write_bytes(data)
        done = git(["merge-file", "--stdout", "--quiet", *names], "/", check=False)
    return None if done.returncode else done.stdout


def _aim(
    tree: PinnedTree, step: Step, entries: list[PathEntry], live: bytes, merged: bytes
) -> None:
    """Makes `merged` the step's target. A mode that the user has set since stays, as theirs."""
    is_mode_ours = step.live.mode == entries[-1].after.mode
    mode = entries[0].before.mode if is_mode_ours else step.live.mode
    is_idle = (merged, mode) == (live, step.live.mode)
    if not is_idle:
        atomic.replace(kept := entries[0].kept + _MERGED, merged, 0o600)
        set_attributes(kept, tree.attributes(step.path))
        os.chmod(kept, stat.S_IMODE(mode))
        step.target, step.found = tree.look(kept), os.lstat(kept)
        step.kept, step.merged, step.is_forced = kept, (live, merged), True
    if len(entries) > len(step.entries):
        step.entries, step.earlier = entries, ()
    step.why, step.is_idle = "", is_idle
