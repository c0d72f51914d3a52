"""Tells the ordinary names, which the broker writes at once, from those that it must ask about."""

from __future__ import annotations

import re

from sandbox_core.policy.tool_names import NameFields, ToolNames

_MAX_FOLDERS = 20_000

# The fields of a Screen, as they cross to the broker.
Fields = tuple[
    dict[str, bool], list[tuple[str, str]], str, str, frozenset[str], dict[str, str], NameFields
]
# Whether a folder is writable, the names to doubt in it (None stands for all), the table of the
# nearest folder around it that has one, the length of that folder's path, and whether tools' names
# count in it.
_Folder = tuple[bool, list[re.Pattern[str]] | None, re.Pattern[str] | None, int, bool]


class Screen:
    """A quick test of a name, which may doubt an ordinary one but never passes a protected one.

    `confine.screening` makes its fields from a plan. They are these, in order:

    anchors     whether each of these paths, and all below it down to the next, is writable
    wildcards   a folder, and a regular expression for the names to doubt at any depth below it
    names       a regular expression for the names to doubt anywhere
    folders     the same for the folders in which to doubt everything
    paths       single paths to doubt, to which a verdict can add. One that ends in a slash
                stands for a git folder with a name other than `.git`
    tables      for a folder's name or path, a regular expression for all that may pass below it
    tool names  the arguments of the `ToolNames` whose paths are to be doubted
    """

    def __init__(self, fields: Fields) -> None:
        self._anchors, wildcards, names, folders, paths, self._tables, tool_names = fields
        self._tool_names = ToolNames(*tool_names)
        self.doubted = set(paths)
        self._wildcards = [(f"{base.rstrip('/')}/", re.compile(name)) for base, name in wildcards]
        self._is_watched = re.compile(names, re.IGNORECASE).fullmatch
        self._holds_watched = re.compile(f"/(?:{folders})/", re.IGNORECASE).search
        self._folders: dict[str, _Folder] = {}
        self._doubts_examined = 0

    def passes(self, folder: str, name: str) -> bool:
        """Whether `name` in the real `folder` may be written without asking the judge."""
        if len(self.doubted) != self._doubts_examined:  # A folder may have become git's.
            self._doubts_examined = len(self.doubted)
            self._folders.clear()
        writable, doubted, table, start, is_loaded = self._folders.get(folder) or self._examine(
            folder
        )
        if doubted is None or self._is_watched(name):
            return False
        if doubted and any(each.match(name) for each in doubted):
            return False
        path = f"{folder}/{name}"
        if table and not table.fullmatch(path, start):
            return False
        if is_loaded and self._tool_names.root_of(path):
            return False
        return path not in self.doubted and self._anchors.get(path, writable)

    def is_opened_by_name(self, path: str) -> bool:
        """Whether a rule makes this very path writable, and not only a folder around it."""
        return self._anchors.get(path, False)

    def _examine(self, folder: str) -> _Folder:
        """Work out what holds for every name in `folder`, and remember it."""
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
            *self._table_around(folder),
            self._tool_names.reaches(folder),
        )
        self._folders[folder] = found
        return found

    def _table_around(self, folder: str) -> tuple[re.Pattern[str] | None, int]:
        while folder:
            above, _, name = folder.rpartition("/")
            key = ".git" if f"{folder}/" in self.doubted else name.lower()
            if table := self._tables.get(key) or self._tables.get(folder):
                return re.compile(table, re.IGNORECASE | re.DOTALL), len(folder)
            folder = above
        return None, 0
