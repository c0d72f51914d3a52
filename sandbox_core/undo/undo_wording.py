"""Undo in words and as JSON, for the terminal and for a session alike."""

from __future__ import annotations

import json
import shlex
import stat
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime

from sandbox_core.host.place import Place
from sandbox_core.policy.decision import printable, some
from sandbox_core.policy.patterns import inside, lineage
from sandbox_core.undo import git_terms
from sandbox_core.undo.git_terms import GitChange, is_gits
from sandbox_core.undo.old_versions import OldVersions
from sandbox_core.undo.pinned_tree import PinnedTree
from sandbox_core.undo.records import Side, UndoRecord
from sandbox_core.undo.steps import BETWEEN, CHANGED, NOT_KEPT, UNCERTAIN, Step, UndoPlan
from sandbox_core.writes.held.line_diff import diff_lines, unified
from sandbox_core.writes.held.news import short
from sandbox_core.writes.held.review import Change

VERSION = 1
_MAX_LISTED, _MAX_STAYING, _MAX_COMMAND, _MAX_DIFFED = 20, 200, 80, 1 << 20
_NEVER = "Not covered: what commands put in dependency and temp folders, and the network."
_USE_GIT = "git has been used since, so go back with git itself: see `git reflog` and `git revert`."
_REVERSES = {"added": "remove", "changed": "revert", "removed": "restore"}
_MAX_NAMED, _MAX_NAME = 100, 24  # These limit a listed call's names, and the length of one.
_MAX_MERGES_SHOWN = 2000  # This many characters leave room for the rest in Claude Code's prompt.
_MAX_FORCED = 5  # This is the most paths that a suggested command names.
OVER_THE_LIMIT = (
    "What this replaces is over pinfold.undo.maxMB, so it is kept only until the next call."
)
_HELD = "Other changes stay held: see `pinfold changes`."


@dataclass(frozen=True)
class CallSummary:
    """One call as `pinfold undo --list` shows it.

    It counts the files and links to undo, apart from git's own. `files` has the first of their
    names, with those that were asked about in front, and `git` has the names of git's changes.
    """

    id: str
    time: str
    command: str
    added: int
    changed: int
    removed: int
    session: str
    running: bool
    files: list[str]
    git: list[str]
    uncertain: bool  # Some changes came between calls, and may be the user's.

    @classmethod
    def of(cls, parts: Sequence[UndoRecord], asked: Sequence[str], place: Place) -> CallSummary:
        entries = [e for part in parts for e in part.pending() if not e.is_companion]
        ends: dict[str, tuple[bool, bool]] = {}  # Whether each counts, before and after.
        for entry in entries:
            if not is_gits(entry.path):
                was = ends.get(entry.path, (entry.before.is_leaf,))[0]
                ends[entry.path] = was, entry.after.is_leaf
        parents = {path.rpartition("/")[0] for path in ends}
        paths = sorted(ends.keys() - parents)
        paths.sort(key=lambda path: not any(inside(path, each) for each in asked))
        files = [short(path, place) for path in paths[:_MAX_NAMED]]
        in_git = git_terms.names_of(entry.path for entry in entries if entry.path not in ends)
        counts, name = Counter(ends.values()), parts[0].name
        when = datetime.fromtimestamp(name.started // 10**9).astimezone().isoformat()
        numbers = counts[False, True], counts[True, True], counts[True, False]
        is_running = any(part.is_running for part in parts)
        about = name.call, when, parts[0].about["command"]
        is_uncertain = any(entry.record.is_uncertain for entry in entries)
        names = files, in_git[:_MAX_NAMED]
        return cls(*about, *numbers, name.session, is_running, *names, is_uncertain)

    @property
    def what(self) -> str:
        """The first few names of what it changed."""
        names = [*self.files, *self.git]
        shown = [_brief(name, _MAX_NAME) for name in names[:2]]
        return ", ".join(shown + ["..."] * (len(names) > 2))

    @property
    def when(self) -> str:
        return self.time[:19].replace("T", " ")


@dataclass
class Report:
    """What an undo or a redo would do, or did. Every line is safe on a terminal."""

    verb: str
    subject: str
    counts: str  # This is empty if nothing changes.
    changes: list[str]
    staying: list[str]
    remarks: list[str]
    status: int
    news: str  # This is for the model.
    mark: str = ""
    diff: list[str] = field(default_factory=list)
    faults: tuple[str, ...] = ()  # These came after the question, so even a brief outcome has them.

    @property
    def summary(self) -> str:
        """The whole report in one line."""
        staying = f"; {len(self.staying):,} would stay" if self.staying else ""
        return f"{self.verb.title()} {self.subject}: {self.counts or 'no file changes'}{staying}."

    def as_question(self) -> str:
        return self._text(f"{self.verb.title()} {self.subject}", "These will stay as they are:")

    def as_outcome(self, in_full: bool = True) -> str:
        """The report in the past tense. Unless `in_full`, it omits what the question listed."""
        done = "Redid" if self.verb == "redo" else "Undid"
        heading = f"{done} {self.subject}" if self.counts else f"Nothing changed for {self.subject}"
        brief = self if in_full or not self.counts else replace(self, changes=[], remarks=[])
        text = replace(brief, counts=past(self.counts))._text(heading, "These stay as they are:")
        return (
            f"{text}\nTo reverse this, run: pinfold redo"
            if done == "Undid" and self.counts
            else text
        )

    def _text(self, heading: str, staying: str) -> str:
        lines = [f"{heading}: {self.counts}." if self.counts else f"{heading}."]
        lines += self.changes
        lines += ["", *self.diff] if self.diff else []
        if self.staying:
            lines += [
                staying,
                *(self.staying if self.diff else _at_most(self.staying, _MAX_STAYING)),
            ]
        return "\n".join((*lines, *self.remarks, *self.faults))


def past(counts: str) -> str:
    return (
        counts.replace("to remove", "removed")
        .replace("to restore", "restored")
        .replace("to revert", "reverted")
        .replace("to drop", "dropped")
    )


def listing(calls: Sequence[CallSummary]) -> str:
    width = max(len("FILES"), *(len(call.what) for call in calls))
    heads = f"{'ID':8}  {'TIME':19}  {'SESSION':12}  ADDED  CHANGED  REMOVED"
    rows = [f"{heads}  {'FILES':{width}}  COMMAND"]
    for call in calls:
        numbers = f"{call.added:5}  {call.changed:7}  {call.removed:7}"
        command = _brief(call.command, 200) + " (still running)" * call.running
        command += " (partly uncertain)" * call.uncertain
        start = f"{call.id}  {call.when}  {call.session:12}"
        rows.append(f"{start}  {numbers}  {call.what:{width}}  {command}")
    return "\n".join(rows)


def subject_of(chosen: Sequence[UndoRecord]) -> str:
    """The chosen calls in a few words."""
    count = len({record.name.call for record in chosen})
    room = _MAX_COMMAND // min(count, 2)
    first, last = (_brief(chosen[end].about["command"], room) for end in (0, -1))
    return f"`{last}`" if count == 1 else f"{count} calls, from `{first}` up to `{last}`"


def as_json(calls: Sequence[CallSummary], place: Place) -> str:
    listed = [*map(asdict, calls)]
    return json.dumps({"version": VERSION, "project": place.root, "calls": listed}, indent=2)


def report(
    place: Place,
    redo: bool,
    choice: str,
    paths: Sequence[str],
    chosen: Sequence[UndoRecord],
    plan: UndoPlan,
    in_git: Sequence[GitChange],
    has_held: bool,
    in_full: bool,
) -> Report:
    """`choice` is the option that chose the calls, and `paths` are those that the user named."""
    verb, subject = "redo" if redo else "undo", subject_of(chosen)
    done = [step for step in plan.active if not step.why]
    steps = {step.path: step for step in done}
    parents = {path.rpartition("/")[0] for path in steps}
    shown = [
        path for path, step in steps.items()
        if path not in parents or (step.live.mode and step.target.mode)
    ]  # fmt: skip
    of_git = [(_REVERSES[c.action], c) for c in in_git if c.path in steps]
    named_in_git = [(action, _git_name(change, place)) for action, change in of_git]
    if not of_git and any(map(is_gits, shown)):
        named_in_git = [("revert", "git's own data")]
    shown = sorted(path for path in shown if not is_gits(path))
    counts = Counter(_action(steps[path]) for path in shown)
    counts.update(action for action, _ in named_in_git)
    shown.sort(key=lambda path: not (steps[path].is_forced or steps[path].is_uncertain))
    changes = [_change(steps[path], place) for path in shown[: None if in_full else _MAX_LISTED]]
    if (more := len(shown) - len(changes)) > 0:
        changes.append(f"  and {more:,} more, which --dry-run lists")
    lines = [f"  {action:7}  {name}" for action, name in named_in_git]
    changes[:0] = lines if in_full else _at_most(lines, _MAX_LISTED)
    left = [step for step in plan.steps if step.earlier or (step.why and not step.cause)]
    left = [step for step in left if step.why != UNCERTAIN or _is_known_by_name(step.path)]
    left += (s for s in plan.steps if s.cause and s.is_fault and "/.git/" not in s.path)
    staying = [f"  {_staying_name(s, place)}: {printable(s.why or BETWEEN)}." for s in left]
    remarks = _ways_on(f"pinfold {verb}{choice} --force", paths, plan, takes_paths=not redo)
    if any(step.why == UNCERTAIN for step in plan.steps):
        remarks.append(f"To undo an uncertain change too, run: pinfold {verb}{choice} PATH")
    if (sessions := len({record.name.session for record in chosen})) > 1:
        remarks.append(f"These calls are from {sessions} sessions.")
    if any(record.is_running for record in chosen):
        remarks.append("A job of this call is still running, and may change more.")
    named = {step.path for step in left if step.why == NOT_KEPT}
    if skipped := sorted({path for r in chosen for path in r.about["skipped"]} - named):
        remarks.append(
            f"Changes in these are not undone: {some([short(p, place) for p in skipped])}."
        )
    remarks += [_NEVER] * (not redo) + [_HELD] * has_held
    totals = ", ".join(f"{number:,} to {action}" for action, number in sorted(counts.items()))
    top = f"{place.root}/"
    names = [name for _, name in named_in_git] + [path.removeprefix(top) for path in shown]
    news = (
        f"pinfold: the user has {verb}ne {subject} ({past(totals)}), which changed {some(names)}."
        " Read those files again before you rely on them, and do not reverse this unless asked."
    )
    status = int(any(step.is_fault for step in plan.steps))
    return Report(verb, subject, totals, changes, staying, remarks, status, news if done else "")


def add_dropped(report: Report, place: Place, dropped: Sequence[Change]) -> None:
    """Adds the held changes that the undo drops."""
    if dropped:
        count = f"{len(dropped):,} held change{'s' * (len(dropped) > 1)} to drop"
        report.counts = ", ".join(filter(None, (report.counts, count)))
        lines = [f"  {'drop':7}  the held change to {change.name(place)}" for change in dropped]
        report.changes += _at_most(lines, _MAX_LISTED)
        report.news = report.news or f"pinfold: the user has undone {report.subject}."


def merges(place: Place, plan: UndoPlan, may_show: Callable[[str], bool]) -> list[str]:
    """The start of the diff of the files from which only the calls' lines are taken back."""
    lines: list[str] = []
    room = _MAX_MERGES_SHOWN
    for step in plan.active:
        if step.merged and not step.why:
            old, new = map(diff_lines, step.merged)
            body = unified(old, new) if may_show(step.path) else ["(hidden)"]
            for line in (f"--- {_name(step, place)}", *body):
                if (room := room - len(line) - 1) < 0:
                    return [*lines, "(and more, which --dry-run shows)"]
                lines.append(line)
    return lines


def old_versions(place: Place, versions: OldVersions, in_full: bool) -> list[str]:
    """The lines that say where each old version goes, and why any path has none."""
    ends = ((short(v.path, place), short(v.destination, place)) for v in versions.found)
    written = [printable(f"  {path} -> {destination}") for path, destination in ends]
    missing = [printable(f"  {short(p, place)}: {why}.") for p, why in versions.missing.items()]
    if not in_full:
        written, missing = _at_most(written, _MAX_LISTED), _at_most(missing, _MAX_LISTED)
    return [*written, *["These have no old version:"] * bool(missing), *missing]


def diff(
    place: Place, plan: UndoPlan, tree: PinnedTree, may_show: Callable[[str], bool]
) -> list[str]:
    lines = []
    for step in plan.active:
        live, target = step.live, step.target
        if "/.git/" in step.path or not (live.is_leaf or target.is_leaf):
            continue
        name = _name(step, place)
        lines.append(f"--- {name} ({stat.filemode(live.mode)})" if live.mode else "--- /dev/null")
        lines.append(
            f"+++ {name} ({stat.filemode(target.mode)})" if target.mode else "+++ /dev/null"
        )
        other = step.origin or step.destination
        if other and other is not step and not (live.mode and target.mode):
            lines.append(f"(renamed {'from' if step.origin else 'to'} {_name(other, place)})")
        elif not all(may_show(each.path) for each in (step, step.origin, step.content_of) if each):
            lines.append("(hidden)")
        else:
            source = step.origin.path if step.origin else step.kept
            old, new = _lines(tree, live, step.path), _lines(tree, target, source)
            is_text = old is not None and new is not None
            lines += unified(old or [], new or []) if is_text else ["(binary, large or unreadable)"]
    return lines


def _ways_on(forcing: str, paths: Sequence[str], plan: UndoPlan, takes_paths: bool) -> list[str]:
    """What the user can do about the paths that have changed since.

    Forcing git's files would stage a reversal of later commits, or cut the reflog. Forcing a whole
    call would also reverse its uncertain changes, which may be the user's edits and commits. So in
    both cases the command names the other files alone, and one that takes no paths is not offered.
    """
    changed = [step.path for step in plan.steps if step.why == CHANGED or step.earlier]
    of_git = [step.path for step in plan.steps if step.is_fault and is_gits(step.path)]
    remarks = [_USE_GIT] if any(map(is_gits, changed)) else []
    if is_narrowed := bool(of_git) or any(step.why == UNCERTAIN for step in plan.steps):
        if not takes_paths:
            return remarks
        above_git = {*lineage(of_git[0])} if of_git else set()
        paths = changed = [path for path in changed if not (is_gits(path) or path in above_git)]
    if is_narrowed and len(changed) > _MAX_FORCED:
        remarks.append(f"To replace one of the other files too, run: {forcing} PATH")
    elif changed:
        only = "".join(f" {printable(shlex.quote(path))}" for path in paths)
        which = "the other files" if is_narrowed else "them"
        remarks.append(f"To replace {which} too, run: {forcing}{only}")
    return remarks


def _git_name(change: GitChange, place: Place) -> str:
    """What the undo does to it. That is the reverse of the change."""
    notes = []
    if change.name == "HEAD":
        notes.append(f"back to {change.old if ' ' in change.old else change.old[:12]}")
    if change.action != "changed" and (count := change.gained + change.lost):
        notes.append(git_terms.commits(count))
    else:
        notes += [f"takes back {git_terms.commits(change.gained)}"] * bool(change.gained)
        notes += [f"brings back {git_terms.commits(change.lost)}"] * bool(change.lost)
    name, top = change.name, change.git_dir.partition("/.git/worktrees/")[0].removesuffix("/.git")
    if not inside(change.git_dir, place.common_dir or f"{place.root}/.git") or "/.git/" in top:
        name += f" in {short(top, place)}"
    return printable(f"{name} ({', '.join(notes)})" if notes else name)


def _is_known_by_name(path: str) -> bool:
    return not is_gits(path) or bool(git_terms.names_of([path]))


def _staying_name(step: Step, place: Place) -> str:
    name, in_git = _name(step, place), printable(git_terms.name_of(step.path))
    return f"{in_git} ({name})" if in_git else name


def _lines(tree: PinnedTree, side: Side, content: str) -> list[str] | None:
    if not side.is_file:
        return [side.text] if side.text else []
    try:
        data = tree.read(content, _MAX_DIFFED)
    except OSError:
        return None
    if b"\0" in data:
        return None
    return diff_lines(data)


def _action(step: Step) -> str:
    return "restore" if not step.live.mode else "revert" if step.target.mode else "remove"


def _change(step: Step, place: Place) -> str:
    line = f"  {_action(step):7}  {_name(step, place)}"
    if step.is_uncertain:
        return f"{line} (uncertain{'; kept' * bool(step.live.mode)})"
    if step.merged:
        return f"{line} (the call's lines; later edits stay)"
    return line + " (changed since; kept)" * (step.is_forced and bool(step.live.mode))


def _name(step: Step, place: Place) -> str:
    is_folder = (step.target if step.target.mode else step.live).is_folder
    return printable(short(step.path, place) or ".") + "/" * is_folder


def _brief(command: str, limit: int) -> str:
    line = " ".join(command.split())
    return printable(line if len(line) <= limit else f"{line[: limit - 3]}...")


def _at_most(lines: list[str], limit: int) -> list[str]:
    more = len(lines) - limit
    return [*lines[:limit], f"  and {more:,} more, which --dry-run lists"] if more > 1 else lines
