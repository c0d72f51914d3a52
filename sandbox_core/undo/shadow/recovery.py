"""Notes the changes of a call whose session was killed before it could."""

from __future__ import annotations

import time
from collections.abc import Sequence

from sandbox_core.fs.stamps import stamp
from sandbox_core.policy.patterns import lineage
from sandbox_core.undo.shadow import index_file
from sandbox_core.undo.shadow.copies import Copies
from sandbox_core.undo.shadow.noting import SpanJournal
from sandbox_core.undo.shadow.stamp_index import PathStates
from sandbox_core.undo.undo_store import UndoStore

# A living session compares twice a second, so its commands ended this soon after the last time.
_LAST_ROUND_NS = 750_000_000


def recover(store: UndoStore) -> None:
    """Writes a journal for each such call. Needs the store's lock. Raises OSError.

    What has changed since the kill is not told apart from the rest for sure, so it is uncertain.
    """
    for index, span, noted, compared in index_file.abandoned(store):
        index.walk_next_time()
        changes = [each for each in index.changes() if each.is_news and each.path not in noted]
        late = _late_paths(changes, compared + _LAST_ROUND_NS)
        for is_late in (False, True):
            its_span = span._replace(is_uncertain=span.is_uncertain or is_late)
            journal = SpanJournal(store, Copies(store), index.tops, its_span)
            its_changes = [each for each in changes if (each.path in late) == is_late]
            journal.note(its_changes, compared, now := time.time_ns())
            journal.close(now)


def _late_paths(changes: Sequence[PathStates], killed: int) -> set[str]:
    """The paths whose changes may have come after the time `killed`, or go with one that may."""
    late = {each.path for each in changes if _time_of(each) > killed}
    # Undoing only the arrival of a renamed file would leave it under neither name.
    departed = {each.old.inode for each in changes if each.path in late and each.old.mode}
    late |= {each.path for each in changes if each.new.inode in departed}
    # A folder's rename leaves the stamps in it as they were, so they go by the folder's time.
    return {each.path for each in changes if not late.isdisjoint(lineage(each.path))}


def _time_of(change: PathStates) -> int:
    """The latest time at which it can have come. A removal shows in the folder above."""
    stamps = filter(None, map(stamp, lineage(change.path)))
    return change.new.changed or next(stamps).changed
