"""Turns a file's change into lines that may be shown to anyone, and counts them."""

from __future__ import annotations

import stat
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from sandbox_core.policy.decision import printable
from sandbox_core.report.audit.scrub import scrub_source
from sandbox_core.review.file_history import FileHistory, PathChange, Unshown
from sandbox_core.writes.held.line_diff import diff_lines, unified

_HIDDEN = "Its content is hidden, since it may hold secrets."


class Diff(NamedTuple):
    lines: list[str]  # Each is safe on a terminal.
    notes: list[str]


class Differ:
    """Compares the versions in one history.

    `may_show` says whether a path is free of secrets, and `redact` removes the known secrets.
    """

    def __init__(
        self, history: FileHistory, may_show: Callable[[str], bool], redact: Callable[[str], str]
    ) -> None:
        self._history, self._may_show, self._redact = history, may_show, redact

    def count(self, change: PathChange) -> tuple[int, int] | None:
        """Return how many lines were added and removed, if that is known.

        A line that only moved is not counted. That takes linear time, which a diff does not.
        """
        added = removed = 0
        try:
            for stretch in change.stretches:
                old, new = (data.splitlines() for data in _text(self._history.versions(stretch)))
                kept = (Counter(old) & Counter(new)).total() if old and new else 0
                added, removed = added + len(new) - kept, removed + len(old) - kept
        except Unshown:
            return None
        return None if change.is_folder else (added, removed)

    def diff(self, change: PathChange) -> Diff:
        if change.is_folder:
            return Diff([], ["This is a whole folder, whose files are not listed."])
        if not all(map(self._may_show, self._history.paths_of(change))):
            return Diff([], [_HIDDEN])
        lines, notes = [], []
        before, after = change.before.mode, change.after.mode
        if (before and after and before != after) or stat.S_ISLNK(before or after):
            notes.append(" to ".join(stat.filemode(mode) for mode in (before, after) if mode))
        for stretch in change.stretches:
            try:
                old, new = _text(self._history.versions(stretch))
            except Unshown as cause:
                notes.append(str(cause))
                continue
            found = unified(self._lines(old), self._lines(new))
            notes += ["Only what looks like a secret has changed."] * (old != new and not found)
            lines += found
        return Diff(lines, [*map(printable, dict.fromkeys(notes))])

    def _lines(self, data: bytes) -> list[str]:
        text = data.decode(errors="backslashreplace")  # Bytes that differ have to look different.
        # The whole text is scrubbed first, since a hunk may have only the middle of a private key.
        return diff_lines(scrub_source(self._redact(text)).encode())


def _text(versions: tuple[bytes, bytes]) -> tuple[bytes, bytes]:
    if b"\0" in versions[0] or b"\0" in versions[1]:
        raise Unshown("It is a binary file.")
    return versions
