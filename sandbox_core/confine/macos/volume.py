"""Finds how the names in a path are spelled on disk."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable

from sandbox_core.policy.patterns import fold, inside, join

_Listing = dict[str, list[os.DirEntry[str]]]


def as_written(path: str) -> tuple[str, tuple[str, ...]]:
    """For a volume where each name has one spelling."""
    return path, ()


class Volume:
    """A snapshot, read as it is needed. Calling a name unsettled is always safe, only longer.

    `writable` are the folders in which commands can make names.
    """

    def __init__(self, writable: Iterable[str] = ("/",)) -> None:
        self._writable = [fold(folder) for folder in writable]
        self._listings: dict[str, _Listing | None] = {}

    def locate(self, path: str) -> tuple[str, tuple[str, ...]]:
        """The part of `path` whose spelling is settled, and the names after it. Follows no link.

        An absent name is settled too, unless a command could make it. Should the user make it in
        another spelling, the plan changes, and the next command gets a new profile.
        """
        names = tuple(filter(None, path.split("/")))
        found = "/"
        for at, name in enumerate(names):
            listing = self._listing(found)
            entries = listing.get(fold(name), []) if listing else []
            if listing is not None and not entries and not self._may_be_made(join(found, name)):
                return join(found, "/".join(names[at:])), ()
            if len(entries) != 1:
                return found, names[at:]
            found = join(found, entries[0].name)
            if not entries[0].is_dir(follow_symlinks=False):
                return found, names[at + 1 :]
        return found, ()

    def _may_be_made(self, path: str) -> bool:
        path = fold(path)
        return any(inside(path, folder) or inside(folder, path) for folder in self._writable)

    def _listing(self, folder: str) -> _Listing | None:
        if folder not in self._listings:
            listing = self._listings[folder] = defaultdict(list)
            try:
                with os.scandir(folder) as entries:
                    for entry in entries:
                        listing[fold(entry.name)].append(entry)
            except OSError:
                self._listings[folder] = None
        return self._listings[folder]
