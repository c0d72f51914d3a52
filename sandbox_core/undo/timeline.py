"""One project's calls, as the user sees them: listing, choosing, showing and reversing."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from itertools import islice

from sandbox_core.config.loader import LivePolicy
from sandbox_core.fs.links import real_path
from sandbox_core.host.place import Place
from sandbox_core.log import logged
from sandbox_core.policy.decision import PinfoldError, printable
from sandbox_core.policy.model import Policy
from sandbox_core.policy.patterns import inside
from sandbox_core.report.audit.audit_log import Kind, record_decided
from sandbox_core.undo import (
    companions,
    git_terms,
    merging,
    records,
    renamed_folders,
    sealing,
    undo_wording,
)
from sandbox_core.undo.completion import Completion
from sandbox_core.undo.held_changes import CallsHeldChanges
from sandbox_core.undo.old_versions import OldVersions, SessionLimits
from sandbox_core.undo.pinned_tree import PinnedTree
from sandbox_core.undo.pruning import Pruner
from sandbox_core.undo.recording import why_unavailable
from sandbox_core.undo.records import HELD, PASSED, UNDONE, Damaged, PathEntry, UndoRecord
from sandbox_core.undo.reversal import Reversal
from sandbox_core.undo.shadow import index_file, recovery
from sandbox_core.undo.step_checks import JudgeSource, StepChecks
from sandbox_core.undo.steps import UndoPlan
from sandbox_core.undo.undo_store import BEGUN, CALL, UNDO, Latest, Listed, Name, UndoStore
from sandbox_core.undo.undo_wording import CallSummary, Report
from sandbox_core.writes.held.review import Change, Review

NOT_AS_SHOWN = (
    "nothing was changed: the files or the calls are no longer as they were shown.\n  Run it again."
)


@dataclass(frozen=True)
class UndoRequest:
    """What the user asks to have reversed. By default it is the latest call."""

    redo: bool = False
    call: str = ""
    session: bool = False
    paths: tuple[str, ...] = ()
    force: bool = False
    and_later: bool = False  # Every call after `call` is reversed too.

    def choice(self, chosen: Sequence[UndoRecord]) -> str:
        """The option that chooses the same calls again, with a space before it."""
        if self.redo:
            return ""
        if self.and_later:
            return f" --to {self.call}"
        return " --session" if self.session else f" --id {chosen[0].name.call}"


def named_paths(names: Sequence[str], cwd: str) -> tuple[str, ...]:
    """The paths on a command line, made absolute. One that is itself a link names the link."""
    if any(not name or "\0" in name for name in names):
        raise PinfoldError("a path cannot be empty.")
    split = (os.path.split(os.path.normpath(os.path.join(cwd, name))) for name in names)
    return tuple(os.path.join(real_path(folder), name) for folder, name in split)


class Timeline:
    """Lists and reverses one project's calls. Each method locks the store, and reads it anew."""

    def __init__(self, place: Place, judge_for: JudgeSource) -> None:
        self._place, self._store, self._judge_for = place, UndoStore(place), judge_for
        self._settings = LivePolicy(place)
        self._in_git: list[git_terms.GitChange] = []  # What the plan reverses, in git's terms.
        self._listed: dict[str, Listed] = {}
        self._read: dict[str, UndoRecord | None] = {}
        self._itemised: set[UndoRecord] = set()  # The plan has added entries to these.
        self._held: CallsHeldChanges
        self._held_entries: list[PathEntry] = []  # The plan's entries for held changes.
        self._dropped: list[Change] = []  # The held changes that the plan drops.

    def calls(self, paths: Sequence[str] = ()) -> tuple[list[CallSummary], list[str]]:
        """The calls that can be undone, newest first, and what is wrong with any other record.

        With `paths`, they are only those that changed something there.
        """
        found, faults = [], []
        with self._opened():
            for names in self._by_call(CALL):
                try:
                    parts = self._records(names)
                except PinfoldError as error:
                    faults.append(str(error))
                else:
                    if _any_concerns((e for part in parts for e in part.pending()), paths):
                        found.append(CallSummary.of(parts, paths, self._place))
        return found, faults

    def records_since(self, started: int) -> tuple[list[UndoRecord], list[str]]:
        """The records of the calls that began at `started` or later, and what is wrong with any."""
        found: list[UndoRecord] = []
        faults = []
        with self._opened():
            for names in reversed(self._by_call(CALL)):
                try:
                    found += self._records(names) if names[0].started >= started else ()
                except PinfoldError as error:
                    faults.append(str(error))
        return found, faults

    def preview(
        self, request: UndoRequest, may_show: Callable[[str], bool], in_full: bool = False
    ) -> Report | None:
        """What `carry_out` would do, or None if nothing. `in_full`, it has each file's diff.

        `may_show` says whether a path's content may be shown.
        """
        with self._planned(request) as planned:
            if planned is None:
                return None
            chosen, plan, tree, _ = planned
            report = self._report(request, chosen, plan, may_show, in_full, marked=True)
            report.diff = undo_wording.diff(self._place, plan, tree, may_show) if in_full else []
            for step in plan.steps:
                merging.discard(step)
            return report

    @contextmanager
    def old_versions(
        self, request: UndoRequest, folder: str, session: tuple[Policy, Policy] | None
    ) -> Iterator[tuple[str, OldVersions]]:
        """Yields the chosen calls in words, and what they found at the request's paths.

        `session` has the settings and the policy that bind a session, if it is one that asks.
        """
        with self._opened(), closing(PinnedTree()) as tree, ExitStack() as stack:
            chosen, limits = self._choose(request), None
            if session:
                judge = stack.enter_context(self._judge_for(self._place, session[0]))
                limits = SessionLimits(session[1].files, StepChecks(judge, ["/"]))
            renamed_folders.itemise_where_needed(tree, chosen, request.paths, lambda *_: False)
            entries = [entry for record in chosen for entry in record.pending()]
            paths = [*map(companions.database_of, request.paths), *request.paths]
            plan = UndoPlan(tree, entries, paths, True, lambda _: "", lambda *_: None)
            versions = OldVersions(self._place, tree, plan, request.paths, folder, limits)
            yield undo_wording.subject_of(chosen[:1]), versions

    def carry_out(self, request: UndoRequest, mark: str | None = None) -> Report | None:
        """Reverses what is asked. With a preview's `mark`, it refuses to do anything but that.

        Without one, nobody has been shown the lines that it takes back, so the report has those.
        """
        report = self._carry_out(request, mark)
        if report and self._dropped:  # Rejecting takes the locks for itself.
            failures = Review(self._place).reject(self._dropped)
            report.staying += (f"  {failure}" for failure in failures)
            report.status |= bool(failures)
        return report

    def _carry_out(self, request: UndoRequest, mark: str | None) -> Report | None:
        with self._planned(request) as planned:
            if mark is not None and mark != (self._mark(planned[1]) if planned else ""):
                raise PinfoldError(NOT_AS_SHOWN)
            if planned is None:
                return None
            chosen, plan, tree, checks = planned
            for record in chosen:
                if not record.file:
                    sealing.seal(record)
                elif record in self._itemised:
                    record.save()
            completion = Completion(self._find)
            completion.mark(self._held_entries, UNDONE)
            idle = [entry for step in plan.steps if step.is_idle for entry in step.entries]
            if plan.active:
                record = self._new_record(request, chosen, idle)
                reversal = Reversal(record, plan, tree, checks)
                index_file.note_reversed(self._store, (step.path for step in plan.active))
                failed = reversal.carry_out()
                tree.close()
                self._pass(completion, plan)
                with logged(OSError):  # The files are back, and the next run completes the records.
                    completion.conclude(record, failed, not reversal.is_as_planned)
            else:
                self._pass(completion, plan)
                completion.mark(idle, UNDONE)
                completion.save()
            may_show = None if mark else lambda _: True
            report = self._report(request, chosen, plan, may_show, in_full=False, marked=False)
            calls = [record.name.call for record in chosen]
            with logged(OSError):  # On a full disk, the user still has to learn what was done.
                Latest.read(self._store).follow_with(self._store, calls, report.news)
            if plan.active or self._dropped:
                kind: Kind = "redo" if request.redo else "undo"
                report.faults = record_decided(
                    self._place, kind, calls=calls, subject=report.subject
                )
            return report

    def forget(self) -> None:
        with self._store.locked():
            self._store.forget()

    def why_nothing(self, redo: bool) -> str:
        cause = why_unavailable(self._settings.current())
        nothing = f"There is nothing to {'redo' if redo else 'undo'}."
        return f"{nothing} Undo is off here: {cause}." if cause else nothing

    @contextmanager
    def _opened(self) -> Iterator[None]:
        """Takes the lock, completes any undo that a kill cut short, and drops expired records."""
        store, limits = self._store, self._settings.current().undo
        self._held = CallsHeldChanges(self._place)
        with store.locked():
            with logged(OSError):  # On a full disk it stays, and the next run tries again.
                recovery.recover(store)
            self._list()
            for name in store.begun():
                if record := self._find(str(name)):
                    record.about["is_cut_short"] = True
                    doubtful = [*record.entries.values()]
                    Completion(self._find).conclude(record, doubtful, True)
                else:
                    os.unlink(store.journal(name) + BEGUN)
                self._list()
            if (pruner := Pruner(store)).has_expired(limits):
                pruner.prune(limits)
                self._list()
            yield

    def _list(self) -> None:
        store = self._store
        self._listed = {str(name): Listed(name, CALL, 0, "") for name in store.journals()}
        for each in store.listed():
            if str(each.name) in self._listed:  # A kill came before its journal was removed.
                os.unlink(store.journal(each.name))
            self._listed[str(each.name)] = each
        self._read = {}

    def _find(self, name: str) -> UndoRecord | None:
        if name not in self._read:
            listed, record = self._listed.get(name), None
            if listed and listed.file:
                record = records.load(self._store, listed)
            elif listed:
                record = sealing.read(self._store, listed.name)
                if record.entries and not record.is_running:
                    sealing.seal(record)
            if record:
                self._held.pass_over_decided(record)
            self._read[name] = record
        return self._read[name]

    def _records(self, names: Sequence[Name]) -> list[UndoRecord]:
        return [record for name in names if (record := self._find(str(name))) and record.entries]

    def _by_call(self, kind: str) -> list[list[Name]]:
        """The names of each call's records, with the newest call first."""
        calls: dict[str, list[Name]] = {}
        for listed in sorted(self._listed.values(), reverse=True):
            if listed.kind == kind:
                calls.setdefault(listed.name.call, []).insert(0, listed.name)
        return [*calls.values()]

    def _choose(self, request: UndoRequest) -> list[UndoRecord]:
        """The records that the request is about, oldest first."""
        calls = self._by_call(UNDO if request.redo else CALL)

        def applies(names: Sequence[Name], passed_too: bool) -> bool:
            entries = (e for record in self._records(names) for e in record.pending(passed_too))
            return _any_concerns(entries, request.paths)

        if request.call:
            named = next((names for names in calls if names[0].call == request.call), None)
            if named is None:
                unknown = f"no call has the id {printable(request.call[:80])}."
                raise PinfoldError(f"{unknown} Nothing was changed. See `pinfold undo --list`.")
            span = calls[: calls.index(named) + 1] if request.and_later else [named]
            if not any(record.pending() for names in span for record in self._records(names)):
                raise PinfoldError(f"{request.call} has been undone already.")
            chosen = span if any(applies(names, True) for names in span) else []
        else:
            chosen = []
            latest = Latest.read(self._store)
            if request.force and not (calls and calls[0][0].started > latest.time):
                chosen = [n for n in calls if n[0].call in latest.calls and applies(n, True)]
            is_named = bool(request.paths)
            chosen = chosen or [*islice((n for n in calls if applies(n, is_named)), 1)]
        if request.session and chosen:
            chosen = [names for names in calls if names[0].session == chosen[0][0].session]
        if request.paths and not chosen:
            shown = printable(", ".join(request.paths))
            raise PinfoldError(f"there is no change to undo at {shown}.")
        return [r for names in reversed(chosen) for r in self._records(names) if r.pending()]

    @contextmanager
    def _planned(
        self, request: UndoRequest
    ) -> Iterator[tuple[list[UndoRecord], UndoPlan, PinnedTree, StepChecks] | None]:
        with self._opened():
            if not (chosen := self._choose(request)):
                yield None
                return
            roots = {root for record in chosen for root in record.about["roots"]}
            self._choose_held(chosen, request.paths)
            checking = StepChecks.of(self._place, self._settings, roots, self._judge_for)
            with closing(PinnedTree(roots)) as tree, checking as checks:
                self._itemised = renamed_folders.itemise_where_needed(
                    tree, chosen, request.paths, checks.may_rename
                )
                entries = [entry for record in chosen for entry in record.pending()]
                plan = UndoPlan(
                    tree, entries, request.paths, request.force, checks.objection, merging.merge
                )
                planned = [*(s.path for s in plan.steps), *(e.path for e in self._held_entries)]
                for path in request.paths:
                    if not any(inside(each, path) for each in planned):
                        raise PinfoldError(printable(f"that call did not change {path}."))
                self._in_git = git_terms.reversed_by(plan, tree, self._store.folder)
                yield chosen, plan, tree, checks

    def _choose_held(self, chosen: list[UndoRecord], paths: Sequence[str]) -> None:
        """Finds the held changes that go with the chosen calls."""
        held = (entry for record in chosen for entry in record.pending() if entry.lost == HELD)
        self._held_entries = [e for e in held if not paths or any(map(e.concerns, paths))]

        def others() -> Iterator[UndoRecord]:
            for names in self._by_call(CALL):
                with logged(PinfoldError):  # The user is told of damage when it matters.
                    yield from (each for each in self._records(names) if each not in chosen)

        self._dropped = self._held.to_drop(self._held_entries, others())

    def _mark(self, plan: UndoPlan) -> str:
        return plan.mark + "".join(change.mark for change in self._dropped)

    def _new_record(
        self, request: UndoRequest, chosen: list[UndoRecord], idle: list[PathEntry]
    ) -> UndoRecord:
        """An empty record for this undo or redo.

        An undo that resumes one which was cut short becomes a part of it, so one redo reverses
        both.
        """
        calls = [*dict.fromkeys(record.name.call for record in chosen)]
        name = Name.new(chosen[-1].name.session)
        undos = [] if request.redo else self._by_call(UNDO)
        if undos and undos[0][-1].part > Latest.read(self._store).time:
            try:
                last = self._find(str(undos[0][-1]))
            except Damaged:
                last = None
            if last and last.about.get("is_cut_short") and {*calls} & {*last.about["of"]}:
                name = last.name._replace(part=time.time_ns())
        what = chosen[-1].about["command"] if len(calls) == 1 else f"{len(calls)} calls"
        about = {
            "command": f"pinfold redo: {what}" if request.redo else what,
            "roots": sorted({root for record in chosen for root in record.about["roots"]}),
            "skipped": [],
            "of": calls,
            "idle": [(str(entry.record.name), entry.number) for entry in idle],
            "forced": [],
            "halves": [],
        }
        return UndoRecord(self._store, name, CALL if request.redo else UNDO, about)

    def _pass(self, completion: Completion, plan: UndoPlan) -> None:
        """Marks the entries that have to stay, so that the next undo goes on to an older call."""
        if any(step.is_out_of_space for step in plan.steps):
            return  # Any other failure may follow from that, and the next undo tries them all.
        for step in plan.steps:
            is_final = step.why and not step.may_pass_later  # Any other is tried again.
            completion.mark((*step.earlier, *(step.entries if is_final else ())), PASSED)
            # The entry that has the content may be undone without this one, so this gets a link.
            if step.why and step.content_of:
                with logged(OSError):
                    os.link(step.kept, step.entries[0].kept)

    def _report(
        self,
        request: UndoRequest,
        chosen: list[UndoRecord],
        plan: UndoPlan,
        may_show: Callable[[str], bool] | None,
        in_full: bool,
        marked: bool,
    ) -> Report:
        has_held = self._held.has_others(self._dropped)
        report = undo_wording.report(
            self._place, request.redo, request.choice(chosen), request.paths, chosen, plan,
            self._in_git, has_held, in_full,
        )  # fmt: skip
        limit = self._settings.current().undo.max_bytes if marked else 0
        if limit and sum(step.live.size for step in plan.active if step.live.is_file) > limit:
            report.remarks.append(undo_wording.OVER_THE_LIMIT)
        undo_wording.add_dropped(report, self._place, self._dropped)
        report.mark = self._mark(plan) if marked else ""
        if may_show and not in_full:
            report.changes += undo_wording.merges(self._place, plan, may_show)
        return report


def _any_concerns(entries: Iterable[PathEntry], paths: Sequence[str]) -> bool:
    """Whether any of the entries has changed something at one of `paths`, or at all if none."""
    return any(not paths or any(map(entry.concerns, paths)) for entry in entries)
