"""What a session's calls did to files, from undo's records. No other module here reads those.

A record has what each path held before a call. Of what the call left it has a checksum, and a copy
only if that is an edited text. Other content is looked for in the record of the path's next change,
or else on the disk. If the checksum shows that someone else has changed it since, it is unknown.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from sandbox_core.host.place import Place
from sandbox_core.policy.files import FileRules
from sandbox_core.policy.patterns import inside
from sandbox_core.undo import journal, merging, removals
from sandbox_core.undo.coverage import IN_TEMP, OUTSIDE, Coverage
from sandbox_core.undo.git_terms import is_gits
from sandbox_core.undo.pinned_tree import PinnedTree
from sandbox_core.undo.recording import roots_of
from sandbox_core.undo.records import UNDONE, PathEntry, Side, UndoRecord
from sandbox_core.undo.timeline import Timeline

MAX_BYTES = 1 << 20  # No larger file is read.


class Unshown(Exception):
    """A version of a file cannot be shown, and this says why."""


_CHANGED_SINCE = "It was changed outside the session afterwards, so these lines are not known."
_TOO_LARGE = f"It is larger than {MAX_BYTES >> 20} MiB."
_NOT_KEPT = "Its earlier content was not kept."


class Stretch(NamedTuple):
    """Changes to one path, from `first` to `last`, with nobody else's in between.

    Either all of them are uncertain, or none is.
    """

    first: PathEntry
    last: PathEntry

    @property
    def is_uncertain(self) -> bool:
        return self.last.record.is_uncertain

    def goes_on_with(self, entry: PathEntry) -> bool:
        is_as_left = self.last.after[:3] == entry.before[:3]
        return is_as_left and self.is_uncertain == entry.record.is_uncertain


@dataclass
class PathChange:
    """The net change to one path, by one call or by many."""

    path: str
    stretches: list[Stretch]

    @property
    def before(self) -> Side:
        return self.stretches[0].first.before

    @property
    def after(self) -> Side:
        return self.stretches[-1].last.after

    @property
    def is_folder(self) -> bool:
        return not (self.before.is_leaf or self.after.is_leaf)

    @property
    def change(self) -> str:
        was, now = (s.mode if self.is_folder else s.is_leaf for s in (self.before, self.after))
        return "added" if not was else "changed" if now else "removed"

    @property
    def is_lost(self) -> bool:
        """Whether it removed a file that undo could not keep."""
        last = self.stretches[-1].last
        return bool(last.lost) and last.before.is_file and not last.after.mode

    @property
    def is_uncertain(self) -> bool:
        """Whether the user may have made some of it, while a job ran."""
        return any(stretch.is_uncertain for stretch in self.stretches)

    @property
    def call(self) -> str:
        """The id of the last call that changed it."""
        return self.stretches[-1].last.record.name.call


class FileHistory:
    """The records of one `session`, or with None of any, from `since` seconds of the epoch on.

    The store is locked only while they are read, so that commands do not wait for a review.
    """

    def __init__(
        self,
        place: Place,
        rules: FileRules,
        timeline: Timeline,
        session: str | None,
        since: int,
        tree: PinnedTree,
    ) -> None:
        self._place, self._tree = place, tree
        records, self.faults = timeline.records_since(since * 10**9)
        self._chosen = [each for each in records if session in (None, each.name.session)]
        self.undone = {
            each.name.call for each in self._chosen
            if all(entry.state == UNDONE for entry in each.entries.values())
        }  # fmt: skip
        self._entries = _in_order(self._chosen)
        # Each of these calls has changes that may be the user's.
        self.uncertain = {e.record.name.call for e in self._entries if e.record.is_uncertain}
        # What calls did in temp, dependency and cache folders is only counted, by folder.
        self.scratch: Counter[str] = Counter()
        self._listed = [*self._outside_scratch(rules)]
        self._next: dict[PathEntry, PathEntry] = {}  # A path's next change, in any session.
        self._renames: list[tuple[int, str, str]] = []  # When a folder went, from and to where.
        self._sources: dict[PathEntry, tuple[str, Side | None]] = {}
        self._origins: dict[str, set[str]] = {}  # Files were renamed from these to each path.
        latest: dict[str, PathEntry] = {}
        for entry in _in_order(records):
            if earlier := latest.get(entry.path):
                self._next[earlier] = entry
            latest[entry.path] = entry
            if target := entry.record.entries.get(entry.moved_to):
                if entry.before.is_folder:
                    self._renames.append((entry.time, entry.path, target.path))
                elif target is not entry:
                    self._origins.setdefault(target.path, set()).add(entry.path)

    def files(self) -> list[PathChange]:
        """The net changes, without git's own files, or any that came and went or were put back."""
        changes = [change for change in self._net(self._listed) if not self._is_void(change)]
        for change in (each for each in changes if each.after.mode):
            change.path = self._now_at(change.stretches[-1].last)
        return sorted(changes, key=lambda change: change.path)

    def by_call(self) -> dict[str, list[PathChange]]:
        """Each call's changes, unless they have been undone."""
        entries: dict[str, list[PathEntry]] = {}
        for entry in self._listed:
            entries.setdefault(entry.record.name.call, []).append(entry)
        return {call: self._net(its) for call, its in entries.items()}

    def reflogs(self) -> Iterator[tuple[str, PathChange]]:
        """Each of the repository's reflogs that the calls changed, with the name of its ref."""
        folders = [
            f"{each}/logs/" for each in (self._place.git_dir, self._place.common_dir) if each
        ]
        entries = (e for e in self._entries if e.path.startswith(tuple(folders)))
        for change in self._net(entries):
            folder = next(each for each in folders if change.path.startswith(each))
            yield change.path.removeprefix(folder), change

    def beyond_git(self, changes: Iterable[PathChange]) -> list[PathChange]:
        """The removals among `changes` whose files git cannot restore."""
        removed = {c.stretches[-1].last: c for c in changes if c.change == "removed"}
        if not removed:
            return []
        # They are asked about as if one call had removed them all, so that git's index is read
        # once. git's files are those from before the first call that changed each.
        of_git = {entry.path: entry for entry in reversed(self._entries) if is_gits(entry.path)}
        earliest = [entry for entry in of_git.values() if entry not in removed]
        as_one = replace(next(iter(removed)).record, entries=dict(enumerate((*earliest, *removed))))
        found = removals.beyond_git(as_one)
        return [removed[entry] for entry in found if entry in removed]

    def paths_of(self, change: PathChange) -> set[str]:
        """Its path, and those from which renames may have brought its content, or took it."""
        paths: set[str] = set()
        found = {change.path, change.stretches[0].first.path}
        while found:
            paths |= found
            found = {origin for path in found for origin in self._origins.get(path, ())} - paths
        for first, last in change.stretches:
            if target := first.record.entries.get(first.moved_to):
                paths.add(target.path)
            paths.add(self._source(last)[0])
        return {path for path in paths if not inside(path, self._chosen[0].store.folder)}

    def versions(self, stretch: Stretch) -> tuple[bytes, bytes]:
        """The content before and after. A link's is its target. Raises Unshown."""
        return self._before(stretch.first), self._after(stretch.last)

    def appended(self, stretch: Stretch) -> bytes:
        """What was added at the end of a file that only ever grows, whatever its size."""
        start, end = stretch.first.before.size, stretch.last.after.size
        try:
            with self._tree.reading(self._source(stretch.last)[0]) as fd:
                return os.pread(fd, min(max(end - start, 0), MAX_BYTES), start)
        except OSError:
            return b""

    def _net(self, entries: Iterable[PathEntry]) -> list[PathChange]:
        changes: dict[str, PathChange] = {}
        for entry in entries:
            if (change := changes.get(entry.path)) is None:
                changes[entry.path] = PathChange(entry.path, [Stretch(entry, entry)])
            elif change.stretches[-1].goes_on_with(entry):
                change.stretches[-1] = Stretch(change.stretches[-1].first, entry)
            else:
                change.stretches.append(Stretch(entry, entry))
        return [changes[path] for path in sorted(changes) if _is_news(changes[path])]

    def _outside_scratch(self, rules: FileRules) -> Iterator[PathEntry]:
        """Yields the entries that are neither git's own nor of scratch, and counts the scratch."""
        gits = tuple(f"{each}/" for each in (self._place.git_dir, self._place.common_dir) if each)
        top = os.open("/", os.O_RDONLY)
        try:
            coverage = Coverage(roots_of(self._place, rules), top)
            for entry in self._entries:
                path = entry.path
                if is_gits(path) or path.startswith(gits):
                    continue
                is_folder = entry.before.is_folder or entry.after.is_folder
                area = coverage.of_file(path if is_folder else path.rpartition("/")[0], path)
                if area in ("", OUTSIDE):  # A grant that has ended may have opened the latter.
                    yield entry
                elif entry.before.is_file:
                    self.scratch["temp folders" if area == IN_TEMP else area] += 1
        finally:
            os.close(top)

    def _is_void(self, change: PathChange) -> bool:
        """Whether the path has ended as it began, or was added and is gone by now."""
        try:
            if not change.before.mode:
                return not self._tree.look(self._now_at(change.stretches[-1].last)).mode
            if change.before[:2] != change.after[:2] or change.is_folder:
                return False
            return self._before(change.stretches[0].first) == self._after(change.stretches[-1].last)
        except (OSError, Unshown):
            return False

    def _before(self, entry: PathEntry) -> bytes:
        if not entry.before.is_file:
            return os.fsencode(entry.before.text)
        if entry.before.size > MAX_BYTES:
            raise Unshown(_TOO_LARGE)
        if target := entry.record.entries.get(entry.moved_to):
            return self._after(target)
        try:
            with open(entry.kept, "rb") as file:
                return file.read(entry.before.size)
        except OSError:
            if entry.prefix and not entry.lost:  # The call only appended, so no copy was made.
                return self._after(entry)[: entry.before.size]
            raise Unshown(_NOT_KEPT) from None

    def _after(self, entry: PathEntry) -> bytes:
        after = entry.after
        if not after.is_file:
            return os.fsencode(after.text)
        if after.size > MAX_BYTES:
            raise Unshown(_TOO_LARGE)
        if (result := merging.kept_result(self._tree, entry)) is not None:
            return result
        source, state = self._source(entry)
        try:
            with self._tree.reading(source) as fd:
                data = os.pread(fd, after.size, 0)  # Whatever was appended later is left out.
                modified = state.modified if state else os.fstat(fd).st_mtime_ns
        except OSError:
            raise Unshown(_CHANGED_SINCE) from None
        # A call that writes very many files leaves the later ones without a checksum.
        if journal.checksum(data) == after.text if after.text else after.modified == modified:
            return data
        raise Unshown(_CHANGED_SINCE)

    def _source(self, entry: PathEntry) -> tuple[str, Side | None]:
        """The file that should begin with what `entry` left, and its state if it is a kept copy."""
        way: dict[PathEntry, None] = {}
        while entry not in self._sources:
            way[entry], later = None, self._next.get(entry)
            onward = later and later.record.entries.get(later.moved_to, later)
            if later and later.moved_to < 0 and os.path.exists(later.kept):
                self._sources[entry] = later.kept, later.before
            elif onward is None or onward in way:
                self._sources[entry] = self._now_at(entry), None
            else:  # The next call renamed the file or appended to it, so the content went on.
                entry = onward
        self._sources.update(dict.fromkeys(way, self._sources[entry]))
        return self._sources[entry]

    def _now_at(self, entry: PathEntry) -> str:
        """The entry's path, after any later rename of a whole folder above it."""
        path = entry.path
        for time, old, new in self._renames:
            if time > entry.time and path.startswith(f"{old}/"):
                path = new + path[len(old) :]
        return path


def _in_order(records: Sequence[UndoRecord]) -> list[PathEntry]:
    entries = (e for record in records for e in record.pending() if not e.is_companion)
    return sorted((e for e in entries if e.before.mode or e.after.mode), key=lambda e: e.time)


def _is_news(change: PathChange) -> bool:
    """A folder is listed only where it stands for its files, which then have no entries."""
    if not change.is_folder:
        return True
    ends = change.stretches[0].first, change.stretches[-1].last
    is_whole = any(entry.is_whole_folder for entry in ends)
    return is_whole and bool(change.before.mode) != bool(change.after.mode)
