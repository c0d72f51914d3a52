"""Ranks the project's files for the first copy, and words what that has left out."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import closing

from sandbox_core.git.formats import index
from sandbox_core.host.place import Place
from sandbox_core.log import logged
from sandbox_core.policy.decision import some
from sandbox_core.undo import companions, keeping
from sandbox_core.undo.pinned_tree import PinnedTree
from sandbox_core.undo.ranks import ONLY_COPY, REBUILT, RESTORABLE
from sandbox_core.undo.records import Side
from sandbox_core.undo.shadow.copies import Original
from sandbox_core.undo.undo_store import UndoStore
from sandbox_core.writes.held.news import short

_CAUSES = {
    keeping.FULL: "pinfold.undo.maxMB is reached",
    keeping.NO_SPACE: "the disk is nearly full",
    keeping.UNREADABLE: "some cannot be read",
}


class FileRanks:
    """Ranks files by git's index as it is now, or without a `store` as if git had none of them."""

    def __init__(self, store: UndoStore | None = None) -> None:
        self._staged: index.IndexEntries = {}
        self._top, self._written = "", 0
        if store and store.place.git_dir:
            self._top, path = f"{store.place.root}/", f"{store.place.git_dir}/index"
            with logged(OSError), closing(PinnedTree()) as tree:
                self._written = tree.look(path).modified
                self._staged = companions.staged(tree, path, path, store.folder) or {}

    def original(self, path: str, side: Side, is_generated: bool) -> Original:
        packed = self._staged.get(os.fsencode(path.removeprefix(self._top)))
        is_staged = packed and companions.looks_staged(index.entry(packed), side, self._written)
        # git's objects seldom go and never change, so the user's own files come before them.
        if is_staged or companions.git_dir_of_object(path):
            return Original(path, side, RESTORABLE)
        return Original(path, side, REBUILT if is_generated else ONLY_COPY)


def describe_left_out(place: Place, left: Sequence[tuple[Original, str]]) -> str:
    """One sentence on the files that have no copy, or an empty string if there are none."""
    if not left:
        return ""
    causes = " and ".join(sorted({_CAUSES[why] for _, why in left}))
    size = sum(original.side.size for original, _ in left)
    names = some([short(original.path, place) for original, _ in left])
    count = f"{len(left):,} file{'s' * (len(left) > 1)} ({-(-size >> 20):,} MB)"
    return f"Undo leaves out {count}, since {causes}: {names}."
