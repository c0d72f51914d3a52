"""Puts together all that a review tells, for the screen and for the page alike."""

from __future__ import annotations

import calendar
import os
import shlex
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sandbox_core.host.place import Place
from sandbox_core.jobs.job_list import ListedJob
from sandbox_core.policy.decision import printable
from sandbox_core.policy.model import Policy
from sandbox_core.report.audit.audit_log import DAY
from sandbox_core.report.audit.scrub import scrub_source
from sandbox_core.report.waiting import WaitingList
from sandbox_core.review.activity import Activity, LoggedRefusal
from sandbox_core.review.commits import Commit, git_changes
from sandbox_core.review.diffs import Differ
from sandbox_core.review.file_history import FileHistory, PathChange
from sandbox_core.undo.recording import why_unavailable
from sandbox_core.writes.held import proposals
from sandbox_core.writes.held.news import short
from sandbox_core.writes.held.review import HELD

_MAX_COUNTED = 2000  # The lines of no more files than this are counted, to keep a review quick.
_MAX_NAMED = 3


class Unsettled(NamedTuple):
    """Something that waits for the user, with the `pinfold` commands that could settle it."""

    what: str
    choices: tuple[tuple[str, ...], ...]
    fields: dict[str, object]  # The JSON has these too.

    @property
    def commands(self) -> list[str]:
        return [printable(shlex.join(("pinfold", *words))) for words in self.choices]


class FileSummary(NamedTuple):
    name: str
    change: PathChange
    lines: tuple[int, int] | None  # These are the numbers added and removed, where they are known.


@dataclass
class Overview:
    """One review. `cwd` is the folder in which its commands are to be typed."""

    place: Place
    cwd: str
    policy: Policy
    activity: Activity
    history: FileHistory
    jobs: Sequence[ListedJob]
    may_show: Callable[[str], bool]
    redact: Callable[[str], str]

    def __post_init__(self) -> None:
        self.differ = Differ(self.history, self.may_show, self.redact)
        self.files = []
        for number, change in enumerate(self.history.files()):
            lines = self.differ.count(change) if number < _MAX_COUNTED else None
            self.files.append(FileSummary(self.name_of(change), change, lines))
        commits, self.branches, self._uncertain_in_git = git_changes(self.history)
        self.commits = [
            Commit(each.id, scrub_source(self.redact(each.subject))) for each in commits
        ]
        self.hosts = sorted(self.activity.hosts.items(), key=lambda each: (-each[1].sent, each[0]))
        self.outside = [event for event in self.activity.events if not event.sandboxed]
        self.grants = [event.text for event in self.activity.events if event.kind == "grant"]
        started = (event.text for event in self.activity.events if event.kind == "container")
        self.containers = [text.removeprefix("container ") for text in dict.fromkeys(started)]
        # Each key is that of the JSON.
        self.unsettled = {
            "waiting": self._waiting(),
            "held": self._held(),
            "jobs": [*map(_job, self.jobs)],
            "removals": self._removals(),
        }

    def name_of(self, change: PathChange) -> str:
        return short(change.path, self.place) + "/" * change.is_folder

    @property
    def secrets(self) -> dict[str, list[str]]:
        """The hosts that got each masked secret."""
        found: dict[str, list[str]] = {}
        for host, traffic in self.hosts:
            for name in sorted(traffic.secrets):
                found.setdefault(short(name, self.place), []).append(host)
        return found

    @property
    def refusal_groups(self) -> dict[tuple[str, str], list[tuple[LoggedRefusal, int]]]:
        """The refusals with their counts, by action and reason. Reads come first."""
        groups: dict[tuple[str, str], list[tuple[LoggedRefusal, int]]] = {}
        ordered = sorted(self.activity.refusals.most_common(), key=lambda r: r[0].action != "read")
        for refusal, count in ordered:
            groups.setdefault((refusal.action, refusal.reason), []).append((refusal, count))
        return groups

    @property
    def notes(self) -> list[str]:
        """Why something may be missing."""
        activity, calls = self.activity, self.activity.calls
        notes: list[str] = []
        if not calls:
            return notes
        if cause := why_unavailable(self.policy):
            notes.append(f"Changes to files and commits are not recorded without undo: {cause}.")
        elif seconds_of(activity.began) < time.time() - self.policy.undo.days * DAY:
            notes.append("Undo may have dropped the oldest changes to files and commits by now.")
        elif activity.session and not calls[0].call:
            notes.append("An earlier release logged this session. To see its files, use --since.")
        if lost := [each.name for each in self.files if each.change.is_lost]:
            notes.append(printable(f"Undo has no copy of these removed files: {a_few(lost)}."))
        doubtful = [each.name for each in self.files if each.change.is_uncertain]
        for names in filter(None, (doubtful, self._uncertain_in_git)):
            shown = printable(a_few(names))
            notes.append(
                f"It is uncertain whether a background job changed these, or you: {shown}."
            )
        if scratch := self.history.scratch:
            where = printable(a_few([short(folder, self.place) for folder in scratch]))
            notes.append(f"Not listed: {scratch.total():,} changed or removed in {where}.")
        if self.outside:
            notes.append("What commands did outside the sandbox is not recorded.")
        if activity.omitted:
            notes.append(f"The log had no room for {activity.omitted:,} more connections.")
        return notes

    @property
    def faults(self) -> list[str]:
        """What is damaged, in the log or in undo's records."""
        return [*filter(None, (self.activity.damage, *self.history.faults))]

    def _waiting(self) -> list[Unsettled]:
        return [
            Unsettled(
                each.what,
                tuple(dict.fromkeys((each.arguments, ("dismiss", each.id)))),
                {"id": each.id, "time": each.time},
            )
            for each in WaitingList(self.place).requests(self.policy)
        ]

    def _held(self) -> list[Unsettled]:
        changes = proposals.find(self.place, lambda _: True)  # Only their names are shown.
        found, folder = [], "\0"
        for change in changes:
            if change.path.startswith(folder):  # Its folder's command settles it too.
                continue
            folder, typed = f"{change.path}/", self._typed(change.path)
            state = change.action if change.state == HELD else change.state
            name = short(change.path, self.place)
            fields: dict[str, object] = {
                "path": name,
                "change": change.action,
                "state": change.state,
            }
            found.append(
                Unsettled(f"{name} ({state})", (("accept", typed), ("reject", typed)), fields)
            )
        return found

    def _removals(self) -> list[Unsettled]:
        by_call: dict[str, list[PathChange]] = {}
        for change in self.history.beyond_git(each.change for each in self.files):
            if not os.path.lexists(change.path):
                by_call.setdefault(change.call, []).append(change)
        found = []
        for call, changes in by_call.items():
            names = [*map(self.name_of, changes)]
            paths = [change.path for change in changes]
            if len(paths) > _MAX_NAMED:
                # Naming a folder would also undo the uncertain changes in it, such as the user's.
                is_certain = not any(change.is_uncertain for change in changes)
                spares = is_certain and call in self.history.uncertain
                paths = [] if spares else [os.path.commonpath(paths)]
            words = ("undo", "--id", call, *map(self._typed, paths))
            found.append(Unsettled(a_few(names), (words,), {"call": call, "paths": names}))
        return found

    def _typed(self, path: str) -> str:
        relative = os.path.relpath(path, self.cwd)
        return f"./{relative}" if relative.startswith(("-", "~")) else relative


def _job(job: ListedJob) -> Unsettled:
    fields: dict[str, object] = {"id": job.id, "ageSeconds": job.age, "ports": job.usage.ports}
    return Unsettled(job.command, (("jobs", "stop", job.id),), fields)


def a_few(names: Sequence[str]) -> str:
    more = len(names) - _MAX_NAMED
    return ", ".join(names[:_MAX_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def seconds_of(logged_time: str) -> int:
    """Turn a time of the log into seconds of the epoch. One that is no time gives 0."""
    try:
        return calendar.timegm(time.strptime(logged_time, "%Y-%m-%dT%H:%M:%SZ"))
    except ValueError:
        return 0
