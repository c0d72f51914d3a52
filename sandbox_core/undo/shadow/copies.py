"""Keeps a copy of each file as it is now, so that there is one when a call has changed it.

A copy is named by the file's stamp, so a project's sessions share them, and a later one need not
make them again. None is a hard link to the user's file, since a write would then change both.
"""

from __future__ import annotations

import errno
import heapq
import os
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from sandbox_core.fs import nofollow
from sandbox_core.fs.stamps import Stamp, stamp
from sandbox_core.host.linux.files import packed_attributes
from sandbox_core.undo import keeping
from sandbox_core.undo.keeping import FULL, NO_COPY, NO_SPACE, SAVED_ATTRIBUTES, UNREADABLE
from sandbox_core.undo.pinned_tree import PinnedTree
from sandbox_core.undo.ranks import ONLY_COPY, REBUILT
from sandbox_core.undo.records import Side
from sandbox_core.undo.undo_store import UndoStore

_CLONES, _COPIES = "clones", "copies"
_TRIES = 3  # After so many failures and no success, a file system is taken to have no reflinks.
_HIDDEN = "hidden"  # No command can change it, and it is a secret, so it gets no copy.


class Original(NamedTuple):
    """A file of the user's, with its rank in `ranks`."""

    path: str
    side: Side
    rank: int


class Copies:
    """The copies in one store, and those that one session still has to make.

    Those that are not reflinks keep to a limit, within which the highest ranks come first.
    """

    def __init__(self, store: UndoStore) -> None:
        self._store = store
        self._originals: dict[str, Original] = {}  # Here and below, the key is a copy's name.
        self._present: dict[str, str] = {}  # This has the folder that each copy is in.
        self._counted: list[dict[str, int]] = [{} for _ in range(ONLY_COPY + 1)]  # Costs, by rank.
        self._totals = [0] * (ONLY_COPY + 1)
        self._queue: list[tuple[int, int, str, str]] = []
        self._left: dict[str, str] = {}  # This says why each has not been made.
        self._retired: dict[str, int] = {}  # This says since when each has had no original.
        self._stamps: list[Stamp | None] = []
        self._failures: Counter[int] = Counter()  # These are of reflinks, by device.
        self._limit = self._room = 0
        self._retry_below = self._retry_above = 0  # These are a total, and the room on the disk.
        self._is_hidden: Callable[[str], bool] = lambda _: False
        self.ever_left: set[str] = set()  # These paths have been left out at some time.
        self.outdated: list[str] = []  # These had changed again when their turn came.

    def follow(self, limit: int, is_hidden: Callable[[str], bool]) -> None:
        """Takes the limit in bytes, and a test of whether a path is hidden from commands."""
        self._retry(_HIDDEN, *[FULL] * (limit > self._limit))
        self._limit, self._is_hidden = limit, is_hidden

    def add(self, original: Original) -> None:
        if not original.side.size:  # An empty file can be made anew.
            return
        name = _name(original.side)
        self._uncount(name)
        self._originals[name] = original
        self._retired.pop(name, None)
        self._want(name)

    def drop(self, path: str, side: Side) -> None:
        """Takes note that a file is no longer so. Its copy stays until `sweep`."""
        if (known := self._originals.get(name := _name(side))) and known.path == path:
            self._uncount(name)
            del self._originals[name]
            self._left.pop(name, None)
            self._retired[name] = time.time_ns()

    def retire_unclaimed(self) -> None:
        """Has `sweep` remove what earlier sessions left of files that have changed since."""
        self._retired |= dict.fromkeys(
            self._present.keys() - self._originals.keys(), time.time_ns()
        )

    def hand_over(self, side: Side, kept: str) -> str:
        """Gives the copy of a file the further name `kept`. Returns why there is none, if so."""
        if not side.size:
            nofollow.create(kept)
            return ""
        for folder in (_COPIES, _CLONES):
            with suppress(FileNotFoundError):
                os.link(copy := f"{self._store.shadow}/{folder}/{_name(side)}", kept)
                with suppress(FileNotFoundError):
                    os.link(copy + SAVED_ATTRIBUTES, kept + SAVED_ATTRIBUTES)
                return ""
        why = self._left.get(_name(side), NO_COPY)
        return NO_COPY if why == _HIDDEN else why

    def is_due(self, rank: int = REBUILT) -> bool:
        """Whether a copy of that rank or a higher one is still to be made."""
        return bool(self._queue) and -self._queue[0][0] >= rank

    def left_out(self) -> list[tuple[Original, str]]:
        """The files that have no copy, with the reason. Those that matter most come first."""
        left = ((self._originals[n], why) for n, why in self._left.items() if why != _HIDDEN)
        return sorted(left, key=lambda each: (-each[0].rank, -each[0].side.size))

    def refresh(self) -> None:
        """Takes in what other sessions have made or removed, and retries what may fit by now."""
        if self._stamps != self._look():
            before, self._present = self._present, {}
            for folder in (_COPIES, _CLONES):
                self._store.place.folders.make_private(Path(self._store.shadow, folder))
            self._stamps = self._look()
            for folder in (_COPIES, _CLONES):
                names = os.listdir(f"{self._store.shadow}/{folder}")
                self._present |= {n: folder for n in names if not n.endswith(SAVED_ATTRIBUTES)}
            for name in (before.keys() - self._present.keys()) & self._originals.keys():
                self._uncount(name)
                self._want(name)
        if sum(self._totals) < self._retry_below:
            self._retry_below = 0
            self._retry(FULL)
        if self._retry_above and keeping.room(self._store.shadow) > self._retry_above:
            self._retry_above = 0
            self._retry(NO_SPACE)

    def fill(self, draft: str, deadline: float, rank: int = REBUILT) -> None:
        """Makes the copies that are due, down to `rank`, until a time of the monotonic clock."""
        if not (self.is_due(rank) or sum(self._totals) > self._limit):
            return
        self.refresh()
        self._make_room(0, ONLY_COPY + 1)  # The limit may have been lowered.
        self._room = 0
        with closing(PinnedTree()) as tree:
            while self.is_due(rank) and time.monotonic() < deadline:
                if (name := heapq.heappop(self._queue)[-1]) not in self._originals:
                    continue
                if name not in self._present and (why := self._make(tree, name, draft)):
                    self._leave(name, why)
                elif name in self._present:
                    self._count(name)
        self._stamps = self._look()

    def sweep(self, before: Callable[[], int]) -> None:
        """Removes the copies that were retired `before` a time, which is asked only if need be."""
        if self._retired:
            self.refresh()
            limit = before()
            for name in [name for name, when in self._retired.items() if when < limit]:
                del self._retired[name]
                self._remove(name)
            self._stamps = self._look()

    def _want(self, name: str) -> None:
        if name in self._present:
            self._count(name)
        else:
            # Small files come first, and among those the order of paths keeps a folder open.
            path, side, rank = self._originals[name]
            heapq.heappush(self._queue, (-rank, (side.size >> 16).bit_length(), path, name))

    def _make(self, tree: PinnedTree, name: str, draft: str) -> str:
        """Makes one copy, or returns why not. A file that has changed meanwhile gets none."""
        original = self._originals[name]
        if self._is_hidden(original.path):
            return _HIDDEN
        try:
            with tree.reading(original.path) as fd:
                folder = _CLONES if self._clone(fd, draft) else _COPIES
                if folder == _COPIES:
                    if why := self._why_no_copy(
                        _cost(keeping.space_of(os.fstat(fd))), original.rank
                    ):
                        return why
                    keeping.copy_to(fd, draft, length=original.side.size)
                found = os.fstat(fd)
                if keeping.spare_name(found.st_ino, found.st_ctime_ns, found.st_size) != name:
                    os.unlink(draft)
                    self.outdated.append(original.path)
                    return ""
                copy = f"{self._store.shadow}/{folder}/{name}"
                if attributes := packed_attributes(fd):
                    Path(copy + SAVED_ATTRIBUTES).write_bytes(attributes)
                os.rename(draft, copy)  # noqa: TID251
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                return NO_SPACE
            return "" if isinstance(error, FileNotFoundError) else UNREADABLE
        self._present[name] = folder
        return ""

    def _clone(self, fd: int, draft: str) -> bool:
        if self._failures[device := os.fstat(fd).st_dev] >= _TRIES:
            return False
        if is_cloned := keeping.share_blocks(fd, draft):
            self._failures[device] = -1
        elif self._failures[device] >= 0:
            self._failures[device] += 1
        return is_cloned

    def _why_no_copy(self, cost: int, rank: int) -> str:
        is_small = cost <= keeping.SMALL and rank == ONLY_COPY
        if cost > self._room or not is_small:  # As under the broker, those may use the reserve.
            self._room = min(keeping.room(self._store.shadow, 1 / 16 if is_small else 1), cost << 8)
        if cost > self._room:
            return NO_SPACE
        self._room -= cost
        return "" if self._make_room(cost, rank) else FULL

    def _make_room(self, cost: int, rank: int) -> bool:
        """Removes copies of lower ranks until `cost` more bytes fit, if they then would."""
        if sum(self._totals[rank:]) + cost > self._limit:
            return False
        for counted in self._counted[:rank]:
            while counted and sum(self._totals) + cost > self._limit:
                self._uncount(name := next(reversed(counted)))
                self._remove(name)
                self._leave(name, FULL)
        return True

    def _leave(self, name: str, why: str) -> None:
        self._left[name] = why
        if why != _HIDDEN:
            self.ever_left.add(self._originals[name].path)
        if why == FULL:
            self._retry_below = sum(self._totals) * 9 // 10
        elif why == NO_SPACE:
            self._retry_above = max(keeping.room(self._store.shadow), 0) + keeping.SMALL

    def _retry(self, *reasons: str) -> None:
        for name in [name for name, why in self._left.items() if why in reasons]:
            del self._left[name]
            self._want(name)

    def _count(self, name: str) -> None:
        original = self._originals[name]
        self._left.pop(name, None)
        if self._present[name] == _COPIES and name not in self._counted[original.rank]:
            if (space := original.side.size) > keeping.SMALL:  # It may have holes.
                with suppress(FileNotFoundError):
                    space = keeping.space_of(os.lstat(f"{self._store.shadow}/{_COPIES}/{name}"))
            self._counted[original.rank][name] = _cost(space)
            self._totals[original.rank] += _cost(space)

    def _uncount(self, name: str) -> None:
        if original := self._originals.get(name):
            self._totals[original.rank] -= self._counted[original.rank].pop(name, 0)

    def _remove(self, name: str) -> None:
        if folder := self._present.pop(name, None):
            for suffix in ("", SAVED_ATTRIBUTES):
                with suppress(FileNotFoundError):
                    os.unlink(f"{self._store.shadow}/{folder}/{name}{suffix}")

    def _look(self) -> list[Stamp | None]:
        return [stamp(f"{self._store.shadow}/{folder}") for folder in (_COPIES, _CLONES)]


def _cost(size: int) -> int:
    return size + -size % keeping.BLOCK


def _name(side: Side) -> str:
    return keeping.spare_name(side.inode, side.changed, side.size)
