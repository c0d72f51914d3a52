"""Notices a change by noting each look at the disk, and repeating those looks later.

A result is kept for as long as the looks that went into it give the same answers. Only whole trees
are too large for that, and `tree` has the kernel report their changes.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Hashable
from typing import TypeVar

from sandbox_core.fs import disk
from sandbox_core.fs.stamps import Stamp, in_doubt, stamp

T = TypeVar("T")
_UNSURE = object()  # It equals no later stamp, so the path counts as changed.


class Observations:
    """The looks at the disk that one result depends on."""

    def __init__(self, *paths: str) -> None:
        self._seen: dict[tuple[Callable[..., object], tuple[Hashable, ...]], object] = {}
        self._stamps: dict[str, object] = {}
        # Nothing can appear in these folders without a noted stamp changing.
        self._covered: set[str] = set()
        # Only the type of these matters, and that certain names in them are still absent.
        self._kinds: dict[str, tuple[Stamp, set[str]]] = {}
        for path in paths:
            self.add(path)

    def see(self, look: Callable[..., T], *args: Hashable) -> T:
        """Call `look`, and note its answer. The same question later gets the noted answer."""
        if (look, args) not in self._seen:
            self._seen[look, args] = look(*args)
        return self._seen[look, args]  # type: ignore[return-value]

    def add(self, path: str) -> str:
        """Note the stamp of `path`, and return `path`. Call it before reading the file."""
        if path in self._kinds:
            if self._kinds.pop(path)[0].kind == stat.S_IFDIR:
                self._covered.add(path)
        elif path not in self._stamps and path not in self._covered:
            found = self._note(path)
            if path not in self._stamps or (found and found.kind == stat.S_IFDIR):
                self._covered.add(path)
        return path

    def kind(self, path: str) -> int:
        """Note and return the type of `path`. Work inside a folder then counts as no change."""
        if path in self._kinds:
            return self._kinds[path][0].kind
        if path in self._stamps or path in self._covered:
            return disk.kind(path)
        if found := self._note(path):
            self._kinds[path] = found, set()
        return found.kind if found else 0

    def changed(self) -> bool:
        """Whether any look now gives another answer, or came too soon after a change to tell."""
        return any(look(*args) != seen for (look, args), seen in self._seen.items()) or any(
            map(self._differs, in_doubt(self._stamps))
        )

    def _note(self, path: str) -> Stamp | None:
        """Note a stamp. An absent name needs none of its own, if its folder's can stand for it."""
        found, folder = stamp(path), os.path.dirname(path)
        if not found and folder in self._kinds and self._kinds[folder][0].kind == stat.S_IFDIR:
            self._kinds[folder][1].add(path)
        elif found or folder not in self._covered:
            self._stamps[path] = _settled(found)
        return found

    def _differs(self, path: str) -> bool:
        found = stamp(path)
        if path not in self._kinds:
            return found != self._stamps[path]
        first, absent = self._kinds[path]
        if not found or found.kind != first.kind or any(map(disk.lexists, absent)):
            return True
        if found.kind == stat.S_IFDIR and found.inode != first.inode:
            return True
        self._stamps[path] = _settled(found)
        return False


def _settled(found: Stamp | None) -> object:
    return _UNSURE if found and found.is_recent() else found


def names_in(folder: str) -> tuple[str, ...]:
    return tuple(sorted(entry.name for entry in disk.entries(folder)))
