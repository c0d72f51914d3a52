"""Tells the ordinary names, which the broker writes at once, from those that it must ask about."""

from __future__ import annotations

import re

_MAX_FOLDERS = 20_000

# The fields of a Screen, as they cross to the broker.
Fields = tuple[dict[str, bool], list[tuple[str, str]], str, str, frozenset[str]]


class Screen:
    """It may doubt an ordinary name, and never passes a protected one.

    anchors     whether each of these paths, and all below it down to the next, is writable
    wildcards   a folder, and a regular expression for the names to doubt at any depth below it
    names       a regular expression for the names to doubt anywhere
    folders     the same for the folders in which to doubt everything
    paths       single paths to doubt, to which a verdict can add
    """

    def __init__(self, fields: Fields) -> None:
        self._anchors, wildcards, names, folders, paths = fields
        self.doubted = set(paths)
        self._wildcards = [(f"{base.rstrip('/')}/", re.compile(name)) for base, name in wildcards]
        self._is_watched = re.compile(names, re.IGNORECASE).fullmatch
        self._holds_watched = re.compile(f"/(?:{folders})/", re.IGNORECASE).search
        self._folders: dict[str, tuple[bool, list[re.Pattern[str]] | None]] = {}

    def passes(self, folder: str, name: str) -> bool:
        writable, doubted = self._folders.get(folder) or self._examine(folder)
        if doubted is None or self._is_watched(name):
            return False
        if doubted and any(each.match(name) for each in doubted):
            return False
        path = f"{folder}/{name}"
        return path not in self.doubted and self._anchors.get(path, writable)

    def _examine(self, folder: str) -> tuple[bool, list[re.Pattern[str]] | None]:
        """Whether it is writable, and the names to doubt in it. None stands for all."""
        anchor, within = folder, f"{folder}/"
        while anchor and anchor not in self._anchors:
            anchor = anchor.rpartition("/")[0]
        reaching = [(base, name) for base, name in self._wildcards if within.startswith(base)]
        wholly = self._holds_watched(within) or any(
            any(map(name.match, within[len(base) :].split("/")[:-1])) for base, name in reaching
        )
        if len(self._folders) >= _MAX_FOLDERS:
            self._folders.clear()
        found = (
            self._anchors.get(anchor or "/", False),
            None if wholly else [n for _, n in reaching],
        )
        self._folders[folder] = found
        return found
