"""Decides what leaves the store: what is past its days, and then what matters least."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import suppress

from sandbox_core.fs import nofollow
from sandbox_core.log import logged
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.policy.model import Undo
from sandbox_core.undo.journal import FILES, OPEN
from sandbox_core.undo.keeping import IS_FULL, SPARE
from sandbox_core.undo.undo_store import DAY_NS, RECORDS, Listed, UndoStore

_SLACK = 0.01  # The store may grow by this share between two prunings.
_FOR_BARE_RECORDS = 0.1  # Records that hold no content may take this share of a full store.


class Pruner:
    """Holds one store to its limits. Pruning needs the store's lock."""

    def __init__(self, store: UndoStore) -> None:
        self._store = store
        self._pruned_to: Undo | None = None
        self._count = 0  # There were so many records at the last pruning.
        self._total = 0

    def has_expired(self, limits: Undo) -> bool:
        """Whether any record is past its days. It needs no lock."""
        if not (files := self._store.names(RECORDS)):
            return False
        is_expired = self._expiry(limits)
        return any(is_expired(each.name.part) for each in self._store.described(files))

    def prune_if_grown(self, limits: Undo) -> None:
        """Prunes once the store has grown by a hundredth, as pruning reads every record's name."""
        added, many, much = self._store.added, _SLACK * self._count, _SLACK * limits.max_bytes
        has_grown = len(added) >= many or sum(added) >= much
        if has_grown or limits != self._pruned_to or self._store.is_disk_nearly_full():
            self.prune(limits)

    def prune(self, limits: Undo) -> None:
        """Removes what has expired, and what can be had again if the store or the disk is full."""
        store, is_expired = self._store, self._expiry(limits)
        unclaimed, files = set(store.names(FILES)), store.names(RECORDS)
        store.added, self._pruned_to, self._count, self._total = [], limits, len(files), 0
        for each in store.described(files):
            unclaimed.discard(str(each.name))
            if is_expired(each.name.part):
                store.remove(each.name, each.file)
            else:
                self._total += each.size
        for name in unclaimed.difference(store.names(OPEN)):  # A kill has left it.
            store.remove_files(name)
        spares = {name: int(name.rpartition(".")[2]) for name in store.names(SPARE)}
        self._total += sum(spares.values())
        for name, size in spares.items():
            path = f"{store.folder}/{SPARE}/{name}"
            if self._is_over(limits) or is_expired(os.lstat(path).st_ctime_ns):
                os.unlink(path)
                self._total -= size
        with suppress(FileNotFoundError):
            os.unlink(f"{store.folder}/{IS_FULL}")
        if self._is_over(limits):
            self._evict(limits)

    def _is_over(self, limits: Undo) -> bool:
        return self._total > limits.max_bytes or self._store.is_disk_nearly_full()

    def _expiry(self, limits: Undo) -> Callable[[int], bool]:
        """Returns a test of whether what was kept at some time is past its days.

        Only days on which the store was used count, so a jump of the clock is one day at most.
        """
        now = time.time_ns()
        days = self._store.note_day(now)[-limits.days - 1 :]
        return lambda then: (
            abs(now - then) > limits.days * DAY_NS
            and not any(0 <= then - day < DAY_NS for day in days)
        )

    def _evict(self, limits: Undo) -> None:
        """Drops content rank by rank, oldest first. The user's only copy of a file never goes."""
        from sandbox_core.undo import ranks

        store, ranking = self._store, ranks.Ranking(self._store, limits)
        listed = store.listed()

        def recount(number: int, evicted: int | None = None) -> None:
            with logged(OSError, PinfoldError):  # A damaged record stays until it expires.
                before, listed[number] = listed[number], ranking.count(listed[number], evicted)
                self._total += listed[number].size - before.size

        for number, each in enumerate(listed):
            if not each.ranked:
                recount(number)
        # The newest record is the likeliest to be wanted, so only the disk's need takes from it.
        # What it will have to give up later pushes nothing else out now.
        spared = 0 if store.is_disk_nearly_full() else 1
        self._total -= sum(sum(each.ranked[: ranks.ONLY_COPY]) for each in listed[-1:]) * spared
        for rank in (ranks.REBUILT, ranks.RESTORABLE):
            for number, each in enumerate(listed[: len(listed) - spared]):
                if each.ranked and each.ranked[rank] and self._is_over(limits):
                    recount(number, rank)
        bare = [each for each in listed[:-1] if each.ranked and not any(each.ranked)]
        self._drop_bare(bare, limits)
        # A copy of what the user alone had cannot make way, so no more of them may come.
        if self._total > limits.max_bytes:
            with logged(OSError):
                nofollow.create(f"{store.folder}/{IS_FULL}")

    def _drop_bare(self, bare: list[Listed], limits: Undo) -> None:
        """Removes the oldest records that hold no content. They link the calls around them."""
        left = sum(each.size for each in bare)
        for each in bare:
            if left > limits.max_bytes * _FOR_BARE_RECORDS and self._total > limits.max_bytes:
                self._store.remove(each.name, each.file)
                left, self._total = left - each.size, self._total - each.size
