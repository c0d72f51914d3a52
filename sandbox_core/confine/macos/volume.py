"""Finds how the names in a path are spelled on disk."""

from __future__ import annotations

import os
from collections import defaultdict

from sandbox_core.policy.patterns import fold, join


def as_written(path: str) -> tuple[str, tuple[str, ...]]:
    """For a volume where each name has one spelling."""
    return path, ()


class Volume:
    """A snapshot, read as it is needed. Calling a name absent is always safe, only longer."""

    def __init__(self) -> None:
        self._listings: dict[str, dict[str, list[os.DirEntry[str]]]] = {}

    def locate(self, path: str) -> tuple[str, tuple[str, ...]]:
        """The part of `path` that exists, and the names after it. Follows no link."""
        names = tuple(filter(None, path.split("/")))
        found = "/"
        for at, name in enumerate(names):
            entries = self._listing(found).get(fold(name), [])
            if len(entries) != 1:
                return found, names[at:]
            found = join(found, entries[0].name)
            if not entries[0].is_dir(follow_symlinks=False):
                return found, names[at + 1 :]
        return found, ()

    def _listing(self, folder: str) -> dict[str, list[os.DirEntry[str]]]:
        if folder not in self._listings:
            listing = self._listings[folder] = defaultdict(list)
            try:
                with os.scandir(folder) as entries:
                    for entry in entries:
                        listing[fold(entry.name)].append(entry)
            except OSError:
                listing.clear()
        return self._listings[folder]
