"""Writes the changes that were found during a span to a journal, as the broker would have."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from sandbox_core.host.linux.files import attribute_names
from sandbox_core.policy.patterns import fold
from sandbox_core.undo import keeping
from sandbox_core.undo.journal import FILES, Journal
from sandbox_core.undo.records import ABSENT, Side
from sandbox_core.undo.shadow.copies import Copies
from sandbox_core.undo.shadow.index_file import Span
from sandbox_core.undo.shadow.stamp_index import PathStates, is_stub
from sandbox_core.undo.undo_store import UndoStore


class SpanJournal:
    """One span's journal, which begins with its first entry. Writing it needs the store's lock."""

    def __init__(self, store: UndoStore, copies: Copies, roots: list[str], span: Span) -> None:
        self._store, self._copies, self._roots, self.span = store, copies, roots, span
        self._journal: Journal | None = None
        self._noted: set[str] = set()
        self._mentions: set[tuple[str, str]] = set()

    def is_taken(self) -> bool:
        """Whether an undo has sealed it, so that further changes need another."""
        return self._journal is not None and self._journal.is_taken()

    def note(self, changes: Sequence[PathStates], since: int, compared: int) -> None:
        """Notes changes that came between two times. After an OSError, it can be repeated."""
        changes = [each for each in map(_without_stubs, changes) if _matters(each)]
        respelled = _respelled(changes)
        # Sealing finds a file that was only renamed or given a mode, even if it has no copy.
        arrived = {each.new[1:4]: each for each in changes if each.new.is_file}
        try:
            for each in changes:
                if each.path not in self._noted and each.path not in respelled:
                    other = arrived.get(each.old[1:4])
                    is_live = other and (other.path, other.new.mode) != (each.path, each.old.mode)
                    keep = partial(self._keep, each, bool(is_live))
                    self._opened().recall(each.path, since, each.old[:5], each.old.text, keep)
                    self._noted.add(each.path)
            if self._journal:
                while self._mentions:
                    self._journal.write(*self._mentions.pop())
                self._journal.heartbeat(compared)
        except OSError:  # Its last line may be cut, so nothing may follow that.
            self.close(compared)
            raise

    def skip(self, folder: str, is_gone: bool) -> None:
        """Mentions a generated folder in which commands' own files have changed."""
        self._mentions.add(("gone" if is_gone else "skipped", folder))
        if is_gone:
            self._opened()

    def close(self, compared: int) -> bool:
        """Returns whether there is a journal to seal. No change after `compared` is the span's."""
        journal, self._journal = self._journal, None
        if journal:
            try:
                journal.heartbeat(compared)
            finally:
                journal.close()
        return journal is not None

    def _opened(self) -> Journal:
        if self._journal is None:
            prefix, _, about = self.span.call.partition(" ")
            more = {"is_recalled": True, "is_uncertain": self.span.is_uncertain}
            about = json.dumps(json.loads(about) | more)
            self._journal = self._store.begin_journal(f"{prefix} {about}", self._roots, 0)
        return self._journal

    def _keep(self, change: PathStates, is_live: bool, number: int) -> str:
        """Keeps an entry's content, and returns why it could not."""
        path, old, new, _ = change
        if not old.is_file:
            return ""
        # A job's log would otherwise leave another copy of itself with every call.
        is_rewritten = old.size > keeping.SMALL and new.is_file and self.span.is_uncertain
        if is_rewritten and os.path.lexists(f"{self._store.folder}/{keeping.IS_FULL}"):
            return "" if is_live else keeping.FULL
        kept = f"{self._store.folder}/{FILES}/{self._opened().name}/{number}"
        if why := self._copies.hand_over(old, kept):
            return "" if is_live else why
        if old[:4] == new[:4] and attribute_names(path):  # It may have had none until now.
            Path(kept + keeping.SAVED_ATTRIBUTES).touch(0o600)
        return ""


def _without_stubs(change: PathStates) -> PathStates:
    def real(side: Side) -> Side:
        return ABSENT if is_stub(side) else side

    if change.old.text or change.new.text:
        return change._replace(old=real(change.old), new=real(change.new))
    return change


def _matters(change: PathStates) -> bool:
    """Of a folder, only the mode counts."""
    old, new = change.old, change.new
    return old.mode != new.mode or (bool(old.mode) and not old.is_folder)


def _respelled(changes: Sequence[PathStates]) -> set[str]:
    """The new spellings of older names, on a volume that ignores case.

    Both lead to one file, which undo would remove if it took the new one for an addition.
    """
    removed = {fold(each.path): each.path for each in changes if not each.new.mode}
    added = (each.path for each in changes if removed and not each.old.mode)
    return {path for path in added if os.path.lexists(removed.get(fold(path), ""))}
