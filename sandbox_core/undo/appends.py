"""Finds the earlier content of a file that a call appended to, at the start of a longer file.

The journal has only its length and a checksum, so that a line in a large log costs no copy.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator

from sandbox_core.log import logged
from sandbox_core.undo import keeping
from sandbox_core.undo.pinned_tree import PinnedTree
from sandbox_core.undo.records import PathEntry


def begins_with(tree: PinnedTree, path: str, entry: PathEntry) -> bool:
    """Whether the file at `path` begins with what the entry's file had."""
    with logged(OSError), tree.reading(path) as fd:
        size = entry.before.size
        return os.fstat(fd).st_size >= size and keeping.prefix_digest(fd, size) == entry.prefix
    return False


def settle_copy(tree: PinnedTree, entry: PathEntry) -> None:
    """Decides on the copy that the journal has made of an appended file. Raises OSError.

    If the file still begins with all of it, a large one is not needed. Otherwise it is the only
    copy, and the entry becomes an ordinary one.
    """
    if not recover(tree, entry, [entry]):
        return
    size, is_intact = entry.before.size, False
    with logged(OSError), tree.reading(entry.kept) as kept, tree.reading(entry.path) as live:
        is_intact = os.fstat(live).st_ino == entry.before.inode and all(
            (chunk := os.pread(kept, keeping.SMALL, at)) == os.pread(live, len(chunk), at)
            for at in range(0, size, keeping.SMALL)
        )
    if not is_intact:
        entry.prefix = ""
    elif size > keeping.SMALL and entry.after.size > size and not entry.record.is_running:
        os.unlink(entry.kept)


def recover(tree: PinnedTree, entry: PathEntry, others: Iterable[PathEntry]) -> bool:
    """Puts the entry's content into the store, if it is not there. Raises OSError.

    `others` are entries that may have kept the longer file. Returns False if nothing has it.
    """
    if (kept := tree.look(entry.kept)).mode and kept.size == entry.before.size:
        return True
    for path in _places(entry, others):
        if begins_with(tree, path, entry):
            with tree.reading(path) as fd:
                keeping.copy_to(fd, entry.kept, length=entry.before.size)
            return True
    return False


def _places(entry: PathEntry, others: Iterable[PathEntry]) -> Iterator[str]:
    """Where the longer file may be. The earliest version comes first, as the least changed."""
    inode = entry.before.inode
    entries = sorted(others, key=lambda each: each.time)
    later = (e for e in entries if e.time >= entry.time)
    yield from (e.kept for e in later if e.path == entry.path or e.before.inode == inode)
    yield entry.path
    yield from (e.path for e in entries if e.after.inode == inode)
