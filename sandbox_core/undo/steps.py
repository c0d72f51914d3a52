"""Decides, path by path, what reversing some entries would do, and what has to stay."""

from __future__ import annotations

import errno
import hashlib
import os
import stat
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from sandbox_core.policy.patterns import inside, lineage
from sandbox_core.undo import appends, companions, journal, keeping
from sandbox_core.undo.pinned_tree import PinnedTree
from sandbox_core.undo.records import (
    ABSENT,
    EVICTED,
    HELD,
    SKIPPED,
    UNKNOWN,
    PathEntry,
    Side,
    damaged,
)

CHANGED = "it has been changed since"
BETWEEN = "it was changed between two calls, and goes back only as far as that"
NOT_EMPTY = "it holds other files"
NOT_KEPT = "what commands install or cache there is not kept"
UNCERTAIN = "it is uncertain whether a background job changed it, or you"
CONTESTED = "another program is changing it"
_WRITTEN = "a running program is writing it"
_OPEN = "a running program has this database open"
_LOST = {
    keeping.TOO_LARGE: "it was too large to copy, and was not kept",
    keeping.FULL: "a copy would have passed pinfold.undo.maxMB, and it was not kept",
    keeping.NO_SPACE: "the disk was nearly full, and it was not kept",
    keeping.UNREADABLE: "its earlier content could not be kept",
    keeping.NO_COPY: "it changed before undo had a copy of it",
    SKIPPED: NOT_KEPT,
    EVICTED: "git has it or a call wrote it, so it made way in a full store",
}
_OUT_OF_SPACE = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT))
_RESTORABLE = (0, stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK, stat.S_IFIFO)


@dataclass(eq=False, repr=False, slots=True)
class Step:
    """What an undo does to one path: it turns the state `live` into the state `target`."""

    path: str
    live: Side
    target: Side
    entries: list[PathEntry]
    # If this is set, the path stays as it is, for this reason.
    why: str = ""
    is_idle: bool = False  # There is nothing to do.
    is_forced: bool = False  # It replaces what someone else has made.
    # Older entries, which are not undone since someone else's change came after them.
    earlier: Sequence[PathEntry] = ()
    kept: str = ""  # This is where the store has the file's content.
    found: os.stat_result | None = None  # This is the status of `kept`.
    # The entry that kept the content, if the file had been renamed by then.
    content_of: PathEntry | None = None
    # If the content is still in the project, the step at whose path it is. That may be this step.
    origin: Step | None = None
    destination: Step | None = None  # This is the step whose `origin` this one is.
    # If only the calls' lines are taken back, this is the file's text before and after that.
    merged: tuple[bytes, bytes] | None = None
    cause: Step | None = None  # This path stays only because that step's does.

    @property
    def is_active(self) -> bool:
        return not (self.why or self.is_idle)

    @property
    def moves_whole_folder(self) -> bool:
        return bool(self.entries) and self.entries[0].is_whole_folder

    @property
    def attributes(self) -> bytes | None:
        """The extended attributes that the path is to get, if any were saved."""
        entries = (*self.entries, self.content_of) if self.content_of else self.entries
        same = (e for e in entries if e.before.mode and e.before.inode == self.target.inode)
        return next((saved for e in same if (saved := e.saved_attributes) is not None), None)

    @property
    def is_out_of_space(self) -> bool:
        return self.why in _OUT_OF_SPACE

    @property
    def may_pass_later(self) -> bool:
        """Whether it stays only for as long as some program runs."""
        step = self
        while step.cause and step.cause is not step:
            step = step.cause
        return step.why in (CONTESTED, _WRITTEN, _OPEN)

    @property
    def is_approved(self) -> bool:
        entries = self.entries
        return bool(entries) and entries[0].is_approved and all(e.is_approved for e in entries)

    @property
    def is_uncertain(self) -> bool:
        """Whether it reverses a change that came between calls, and may be the user's."""
        return any(entry.record.is_uncertain for entry in self.entries)

    @property
    def is_fault(self) -> bool:
        """Whether the undo falls short of what was asked."""
        is_routine = self.why in (NOT_KEPT, UNCERTAIN) or (
            self.why == NOT_EMPTY and not self.target.mode
        )
        return bool(self.earlier) or (bool(self.why) and not is_routine)


class UndoPlan:
    """The steps that reverse some entries, each with the reason if its path has to stay.

    `paths` narrows it, and with `force` it also replaces what was changed since. Without either, an
    uncertain change counts as the user's. `objection` says why a rule forbids a step, and `merge`
    may take one around later edits. Raises Damaged.
    """

    def __init__(
        self,
        tree: PinnedTree,
        entries: Iterable[PathEntry],
        paths: Sequence[str],
        force: bool,
        objection: Callable[[Step], str],
        merge: Callable[[PinnedTree, Step], None],
    ) -> None:
        self._tree, self._force, self._objection = tree, force, objection
        self._chains: dict[str, list[PathEntry]] = defaultdict(list)
        uncertain: dict[str, list[PathEntry]] = defaultdict(list)
        for entry in sorted(entries, key=lambda each: each.time):
            if entry.record.is_uncertain and not (force or paths):
                uncertain[entry.path].append(entry)
            elif entry.lost != HELD:
                self._chains[entry.path].append(entry)
        self._steps = {path: self._step(path, self._chains[path]) for path in sorted(self._chains)}
        for step in self._steps.values():
            if not step.why:
                self._find_source(step)
        self._pair_links()
        for step in self._steps.values():
            self._decide(step)
        self._databases = self._find_databases()
        if paths:
            self._narrow(paths)
        for step in self._steps.values():
            merge(tree, step)
        self._protect_git()
        self._add_folders()
        for step in sorted(self._steps.values(), key=lambda each: bool(each.target.mode)):
            if step.is_active:
                step.why = objection(step)
        while self._leave_dependants():
            continue
        left = (
            Step(p, its[-1].after, its[0].before, its, UNCERTAIN) for p, its in uncertain.items()
        )
        self.steps = sorted((*self._steps.values(), *left), key=lambda step: step.path)
        self.active = [step for step in self.steps if step.is_active]

    @property
    def mark(self) -> str:
        """A digest that differs if anything that the user was shown does."""
        shown = [
            (step.path, step.merged or step.target, step.why, step.is_forced and step.live)
            for step in self.steps
            if not step.is_idle
        ]
        return hashlib.sha256(ascii(shown).encode()).hexdigest()

    def _step(self, path: str, chain: list[PathEntry]) -> Step:
        """The step for one path. It goes back through `chain` until someone came in between."""
        start = 0
        for number in () if self._force else range(len(chain) - 1, 0, -1):
            if not self._follows(chain[number - 1], chain[number]):
                start = number
                break
        target = chain[start].before
        target = target if target.kind in _RESTORABLE else ABSENT
        try:
            live = self._tree.look(path)
        except OSError as error:
            return Step(path, ABSENT, target, chain, f"it cannot be read: {error.strerror}")
        step = Step(path, live, target, chain)
        if start:
            step.entries, step.earlier = chain[start:], chain[:start]
        last = chain[-1]
        step.is_forced = live is not last.after and not self._was_left_so(last, live, path)
        return step

    def _follows(self, first: PathEntry, second: PathEntry) -> bool:
        """Whether the second call found the path as the first had left it."""
        if first.after.text == UNKNOWN and first.before[:5] == second.before[:5]:
            return True  # The first call never came to write it.
        content = ""
        if second.before.is_file:
            holder, is_live = self._holder(second)
            content = holder.path if is_live else "" if holder.lost else holder.kept
        return self._was_left_so(first, second.before, content)

    def _was_left_so(self, entry: PathEntry, now: Side, content: str) -> bool:
        if self._tree.is_still(entry.after, now, content):
            return True
        if not (journal.is_index(entry.path) and entry.after.is_file and now.is_file):
            return False
        left, temp_folder = entry.kept + journal.AFTER, entry.record.store.folder
        return companions.stage_the_same(self._tree, left, content, entry.path, temp_folder)

    def _holder(self, entry: PathEntry) -> tuple[PathEntry, bool]:
        """The entry that has kept a file's content, or else the one at whose path it still is."""
        while entry.moved_to >= 0 and not os.path.lexists(entry.kept):
            if (at := entry.record.entries.get(entry.moved_to)) is None:
                break
            chain = self._chains.get(at.path, ())
            later = next((e for e in chain if e.time > at.time and e.before.is_file), None)
            if later is None:
                return at, True
            entry = later
        return entry, False

    def _find_source(self, step: Step) -> None:
        """Finds the content that a file is to get, in the store or under another name."""
        first = step.entries[0]
        if first.is_whole_folder and step.target.is_folder:
            self._find_folder(step)
        if first.lost or not step.target.is_file:
            return
        holder, is_live = self._holder(first) if first.moved_to >= 0 else (first, False)
        if holder.prefix and not is_live and not holder.lost and not self._recover(step, holder):
            return
        other = self._steps.get(holder.path)
        if is_live:
            if other and other.live.is_file and not other.destination:
                step.origin, other.destination, step.kept = other, step, first.kept
                step.target = step.target._replace(size=other.live.size)
                if other.is_forced:  # It is the user's content, so it keeps their time.
                    step.target = step.target._replace(modified=other.live.modified)
        elif holder is first or not (holder.lost or (other and holder is other.entries[0])):
            try:
                step.found = self._tree.status(kept := holder.kept)
                size = step.found.st_size
            except FileNotFoundError:
                size = -1
            if size == holder.before.size or (size >= 0 and holder.moved_to >= 0):
                step.kept = kept
                if holder is not first:
                    step.content_of = holder
            elif holder.moved_to < 0:
                raise damaged(holder.record.name, holder.kept)

    def _find_folder(self, step: Step) -> None:
        """Finds the folder that was renamed whole from this step's path."""
        first = step.entries[0]
        came = first.record.entries.get(first.moved_to)
        if came and (other := self._steps.get(came.path)) and other.live.is_folder:
            step.origin, other.destination = other, step

    def _recover(self, step: Step, holder: PathEntry) -> bool:
        """Takes an appended file's content from the longer one, or says why the path stays."""
        entries = (entry for chain in self._chains.values() for entry in chain)
        try:
            if not appends.recover(self._tree, holder, entries):
                step.why = "the call appended to it, and what came before that has changed since"
        except OSError as error:
            step.why = str(error.strerror)
        return not step.why

    def _pair_links(self) -> None:
        """A link that was renamed must not go from one place unless it may come to the other."""
        steps = self._steps.values()
        links = {s.live[3::2]: s for s in steps if s.live.kind == stat.S_IFLNK and not s.is_forced}
        for step in steps if links else ():
            other = links.pop(step.target[3::2], step)  # The key is its inode and its target.
            if other is not step:
                step.origin, other.destination = other, step

    def _decide(self, step: Step) -> None:
        """Marks the step as idle, or says why its path has to stay, if either applies."""
        if step.why:
            return
        first, live, target = step.entries[0], step.live, step.target
        if step.kept and not (live.mode or step.is_forced):  # This is the usual case.
            return
        if self._is_there_already(step):
            step.is_idle = True
            if step.origin:
                step.origin.destination, step.origin = None, None
        elif first.lost:
            step.why = _LOST[first.lost]
        elif step.is_forced and not self._force:
            step.why = CHANGED
        elif (target.is_file and not step.kept) or self._has_lost_its_folder(step):
            moved = first.record.entries.get(first.moved_to)
            where = os.path.basename(moved.path) if moved else "another name"
            step.why = f"it was renamed to {where}, which has been changed or removed since"
        elif live.is_file and first.record.is_running and self._tree.has_writer(step.path):
            step.why = _WRITTEN

    def _has_lost_its_folder(self, step: Step) -> bool:
        return step.moves_whole_folder and step.target.is_folder and not step.origin

    def _is_there_already(self, step: Step) -> bool:
        live, target = step.live, step.target
        if step.entries[0].lost == SKIPPED:
            return bool(live.mode)
        if step.destination not in (None, step) or live.mode != target.mode:
            return False
        if not self._tree.has_attributes(step.path, step.attributes):
            return False
        if not live.is_file:
            return live.text == target.text
        is_as_old = live.modified == target.modified
        if live.size != target.size or not (is_as_old or step.is_forced):
            return False
        if step.origin is step or not step.kept:
            return step.origin is step or (is_as_old and live.inode == target.inode)
        return self._tree.have_one_content(
            step.origin.path if step.origin else step.kept, step.path
        )

    def _find_databases(self) -> list[list[Step]]:
        """Groups the steps of each SQLite database's files, to be undone together or not at all.

        A log that came later would be applied to the older database, and ruin it.
        """
        steps = self._steps
        names = {companions.database_of(p) for p in steps if p.endswith(companions.SIDE_FILES)}
        for path, step in steps.items():
            if step.live.is_file and step.is_active and self._tree.look(f"{path}-wal").is_file:
                names.add(path)
        groups = []
        for name in sorted(names):
            paths = [name, *(name + suffix for suffix in companions.SIDE_FILES)]
            if not any(steps[path].is_active for path in paths if path in steps):
                continue
            for path in paths[1:]:
                if path not in steps and name in steps and (live := self._tree.look(path)).is_file:
                    steps[path] = Step(path, live, ABSENT, [], is_forced=bool(live.size))
                    steps[path].why = CHANGED if live.size and not self._force else ""
            groups.append([steps[path] for path in paths if path in steps])
            for step in groups[-1]:
                if step.path.endswith("-shm") and step.why == CHANGED:  # Any reader changes it.
                    step.why = "" if step.kept or not step.target.mode else CHANGED
            if not self._force and self._tree.look(name).is_file and self._tree.has_writer(name):
                groups[-1][0].why = _OPEN
        return groups

    def _narrow(self, paths: Sequence[str]) -> None:
        """Keeps only the steps within `paths`, and those that they need.

        Those are the other end of each rename, the rest of a database, and the folders above.
        """
        steps = self._steps
        mates = {step: group for group in self._databases for step in group}
        pending = [step for path, step in steps.items() if any(inside(path, p) for p in paths)]
        chosen = set(pending)
        while pending:
            step = pending.pop()
            above = steps.get(step.path.rpartition("/")[0])
            needed = above and step.target.mode and not above.live.is_folder
            for other in (
                step.origin,
                step.destination,
                above if needed else None,
                *mates.get(step, ()),
            ):
                if other and other not in chosen:
                    chosen.add(other)
                    pending.append(other)
        self._steps = {path: step for path, step in steps.items() if step in chosen}

    def _protect_git(self) -> None:
        """Leaves what the user's later work in git may rest on.

        A later commit may use any object, so objects go only with their whole repository.
        """
        steps, going = self._steps, set()
        for path, head in steps.items():
            git_dir = path.removesuffix("/HEAD")
            if git_dir == path or head.target.mode or not self._is_git_dir(git_dir):
                continue
            if self._force or not (other := self._foreign_in(git_dir)):
                going.add(git_dir)
                continue
            head.why = f"the repository has been changed since ({other})"
            # A renamed repository stays in one piece, with its work tree.
            ends = (head, head.destination) if head.destination else ()
            tops = [end.path.removesuffix("/HEAD").removesuffix("/.git") for end in ends]
            within = tops or [git_dir]
            self._leave((s for p, s in steps.items() if any(inside(p, t) for t in within)), head)
        for path, step in steps.items():
            git_dir = (
                "" if step.target.mode or step.destination else companions.git_dir_of_object(path)
            )
            if git_dir and git_dir not in going and self._is_git_dir(git_dir):
                step.why, step.is_idle = "", True
            elif git_dir and step.why == CHANGED and git_dir in going:  # git only touched it.
                step.why = ""
        for path, step in steps.items():
            if ".git/refs/" in path and step.entries and not (step.target.mode or step.why):
                self._protect_new_ref(step)
            if step.why == CHANGED and ".git/" in path:
                self._leave(self._resting_on(path), step)
            if journal.is_index(path) and step.is_active and self._has_head_moved_since(step):
                step.why = "HEAD has moved since, and this would stage a reversal of that"

    def _has_head_moved_since(self, index: Step) -> bool:
        """Whether a later commit rests on the index. A commit leaves its entries as they were."""
        if self._force or not (index.entries and index.target.mode):
            return False
        reflog, last = f"{index.path.removesuffix('index')}logs/HEAD", index.entries[-1]
        if step := self._steps.get(reflog):
            return bool(step.why)
        return self._tree.look(reflog).modified > max(last.time, last.after.modified)

    def _protect_new_ref(self, step: Step) -> None:
        """Leaves a ref that the call made, if the user's git has packed it or checked it out."""
        top, _, name = step.path.partition(".git/refs/")
        git_dir, ref, tree = f"{top}.git", os.fsencode(f"refs/{name}"), self._tree
        if step.is_idle:
            if step.is_forced and companions.is_packed(tree, git_dir, ref):
                step.why, step.is_idle = "git has packed it since", False
        elif not self._force and companions.is_checked_out(tree, git_dir, ref):
            head = self._steps.get(f"{git_dir}/HEAD")
            if head is None and tree.look(f"{git_dir}/HEAD").modified > step.entries[0].time:
                step.why = "you have switched to this branch since"
        if step.why:
            self._leave((s for p, s in self._steps.items() if inside(p, git_dir)), step)

    def _resting_on(self, path: str) -> Iterator[Step]:
        """The steps that have to stay if git's file at `path` does.

        An old loose ref would hide a packed one, and an old HEAD would leave the user's branch.
        An old reflog would lack the commit that its ref still names.
        """
        # A folder above the repository may have one of git's names too.
        start = path.index(".git/")
        above, within = path[:start], path[start:]
        top, _, ref = within.partition("/refs/")
        if reflog := self._steps.get(f"{above}{top}/logs/refs/{ref}"):
            yield reflog
        for mark, parts in (
            ("/packed-refs", ("/refs/", "/logs/")),
            ("/reftable/", ("/reftable/",)),
            ("/refs/heads/", ("/HEAD", "/logs/HEAD")),
            ("/logs/HEAD", ("/HEAD",)),
        ):
            git_dir, found, _ = within.partition(mark)
            if found:
                starts = tuple(above + git_dir + part for part in parts)
                yield from (s for p, s in self._steps.items() if p.startswith(starts))

    def _is_git_dir(self, folder: str) -> bool:
        look = self._tree.look
        return look(f"{folder}/HEAD").is_file and look(f"{folder}/objects").is_folder

    def _foreign_in(self, git_dir: str) -> str:
        """The first name among the repository's refs and objects that the plan would not remove."""
        pending = ["HEAD", "packed-refs", "refs", "reftable", "objects"]
        for name in pending:
            path = f"{git_dir}/{name}"
            live, step = self._tree.look(path), self._steps.get(path)
            if live.is_folder:
                pending += (f"{name}/{each}" for each in self._tree.names(path))
            elif live.mode and (step is None or (step.why and not name.startswith("objects/"))):
                return name
        return ""

    def _add_folders(self) -> None:
        """Adds a step for each missing folder that a restored path needs."""
        steps = self._steps
        above = {p.rpartition("/")[0] for p, s in steps.items() if s.is_active and s.target.mode}
        for folder in above:
            for path in lineage(folder):
                step = steps.get(path)
                if (step and step.is_active) or self._tree.look(path).mode:
                    break
                if not self._tree.covers(path):
                    break
                if step and step.target.is_folder and step.why == CHANGED:
                    step.why = ""
                else:
                    steps[path] = Step(path, ABSENT, Side(stat.S_IFDIR | 0o755), [])

    def _leave_dependants(self) -> bool:
        """Leaves each step that depends on one which stays. Returns whether there were any."""
        steps, tree = self._steps, self._tree
        active = [step for step in steps.values() if step.is_active]
        for group in self._databases:
            if cause := next((step for step in group if step.why), None):
                self._leave(group, cause)
        filled = set()
        for step in sorted(active, key=lambda each: each.path):
            for other in (step.origin, step.destination):
                if other and other.why:
                    self._leave([step], other)
            if step.target.mode and not step.why:
                folder = step.path.rpartition("/")[0]
                above = steps.get(folder)
                if above and above.is_active and above.target.is_folder:
                    continue
                if folder not in filled and tree.folder(folder) is None:
                    step.why, step.cause = (
                        "its folder is gone",
                        above if above and above.why else None,
                    )
                else:
                    filled.add(folder)
        emptied = (
            step for step in active
            if step.live.is_folder and not (step.target.is_folder or step.destination)
        )  # fmt: skip
        for step in sorted(emptied, key=lambda each: each.path, reverse=True):
            inner = [steps.get(f"{step.path}/{name}") for name in tree.names(step.path)]
            staying = [each for each in inner if not (each and each.is_active)]
            if not step.why and (staying or step.path in filled):
                step.why = NOT_EMPTY
                if not step.target.mode and all(staying):
                    step.cause = next(iter(staying), step)
        return any(step.why for step in active)

    def _leave(self, steps: Iterable[Step], cause: Step) -> None:
        for step in steps:
            if step.is_active:
                step.why = f"it belongs with {os.path.basename(cause.path)}, which stays"
                step.cause = cause
