"""A review as lines for a terminal or a session, as a diff, and as JSON."""

from __future__ import annotations

import json
import time
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from sandbox_core.egress.traffic import Traffic
from sandbox_core.policy.decision import printable
from sandbox_core.policy.patterns import tilde
from sandbox_core.review.overview import FileSummary, Overview, a_few, seconds_of

VERSION = 1
TITLES = {
    "waiting": "Requests that wait",
    "held": "Held changes",
    "jobs": "Jobs that still run",
    "removals": "Removed, and git cannot restore it",
}
_HEIGHT, _WIDTH, _MAX_ROWS = 40, 100, 20
_BAR = 20


class ScreenLine(NamedTuple):
    """A line that is safe on a terminal, and the colour that it has there."""

    text: str
    colour: str | None = None
    is_heading: bool = False


class _Part(NamedTuple):
    title: str
    rows: list[list[str]]  # Each has the lines of one item. Only the first `_MAX_ROWS` are here.
    total: int
    colour: str | None = None


def summary(overview: Overview) -> list[ScreenLine]:
    """The review on one screen. Each list is cut to the same length, the longest that fits."""
    parts = [part for part in _parts(overview) if part.total]
    for room in range(_MAX_ROWS, 0, -1):
        lines = [ScreenLine(_cut(headline(overview)), is_heading=True)]
        for part in parts:
            more = part.total - room
            title = part.title + (f" (first {room} of {part.total:,})" if more > 0 else "")
            lines += [ScreenLine("")] * (room > 1) + [
                ScreenLine(title, part.colour, is_heading=True)
            ]
            lines += (ScreenLine(f"  {text}") for row in part.rows[:room] for text in row)
        notes = overview.notes
        if any(part.total > room for part in parts):
            notes.append("For the rest, run `pinfold review --html FILE` or `--json`.")
        lines += [ScreenLine("")] * bool(notes) + [*map(ScreenLine, notes)]
        if len(lines) <= _HEIGHT:
            break
    return lines


def headline(overview: Overview) -> str:
    activity, calls = overview.activity, overview.activity.calls
    if not activity.began:
        where = tilde(overview.place.root, overview.place.home)
        return f"Nothing is logged for {where}{' in that time' * bool(activity.since)}."
    which = f"Session {activity.session[:8]}" if activity.session else "All sessions"
    failed = sum(bool(call.status) for call in calls)
    counts = counted(len(calls), "call") + (f", {failed:,} failed" if failed else "")
    return f"{which}, {period(overview)}: {counts}"


def period(overview: Overview) -> str:
    """From the first entry to the last, in local time."""
    first, last = (
        time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds_of(each)))
        for each in (overview.activity.began, overview.activity.ended)
    )
    return first if first == last else f"{first} to {last.removeprefix(first[:11])}"


def file_totals(files: list[FileSummary]) -> str:
    kinds = Counter(each.change.change for each in files)
    words = ", ".join(f"{kinds[k]:,} {k}" for k in ("added", "changed", "removed") if kinds[k])
    known = [each.lines for each in files if each.lines]
    if not known:
        return words
    at_least = "at least " * (len(known) < len(files))
    return f"{words} ({at_least}+{sum(n for n, _ in known):,} -{sum(n for _, n in known):,} lines)"


def both_ways(traffic: Traffic) -> str:
    if not (traffic.sent or traffic.received):
        return "no bytes were counted"
    return f"{size(traffic.sent)} sent, {size(traffic.received)} received"


def size(count: int) -> str:
    unit, scale = next(
        each for each in (("GB", 10**9), ("MB", 10**6), ("kB", 1000), ("B", 0)) if count >= each[1]
    )
    return f"{count / scale:,.1f} {unit}" if scale else f"{count} B"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def whole_diff(overview: Overview) -> Iterator[ScreenLine]:
    colours = {"+": "green", "-": "red", "@": "cyan"}
    for name, change, _ in overview.files:
        shown, diff = printable(name), overview.differ.diff(change)
        for sign, side, absent in (("---", "a", "added"), ("+++", "b", "removed")):
            label = "/dev/null" if change.change == absent else f"{side}/{shown}"
            yield ScreenLine(f"{sign} {label}", is_heading=True)
        yield from (ScreenLine(f"({note})", "yellow") for note in diff.notes)
        yield from (ScreenLine(text, colours.get(text[:1])) for text in diff.lines)
    yield from map(ScreenLine, overview.notes)
    if not overview.files:
        yield ScreenLine("No change to a file is recorded.")


def as_json(overview: Overview) -> str:
    activity = overview.activity
    content = {
        "version": VERSION,
        "project": overview.place.root,
        "session": activity.session or None,
        "began": activity.began or None,
        "ended": activity.ended or None,
        "calls": len(activity.calls),
        **{
            key: [{"what": each.what, **each.fields, "settle": each.commands} for each in items]
            for key, items in overview.unsettled.items()
        },
        "files": [
            {"path": name, "change": change.change, "lines": lines and _line_counts(*lines)}
            for name, change, lines in overview.files
        ],
        "commits": [each._asdict() for each in overview.commits],
        "branches": [each._asdict() for each in overview.branches],
        "hosts": [
            {"host": host, "sent": each.sent, "received": each.received}
            for host, each in overview.hosts
        ],
        "secrets": [{"name": name, "hosts": hosts} for name, hosts in overview.secrets.items()],
        "refusals": [{**r._asdict(), "count": n} for r, n in activity.refusals.most_common()],
        "outside": [
            {"time": e.time, "command": e.text, "status": e.status} for e in overview.outside
        ],
        "grants": overview.grants,
        "containers": overview.containers,
        "notes": overview.notes,
    }
    return json.dumps(content, indent=2)


def _line_counts(added: int, removed: int) -> dict[str, int]:
    return {"added": added, "removed": removed}


def _parts(overview: Overview) -> Iterator[_Part]:
    def part(title: str, rows: list[str], colour: str | None = None) -> _Part:
        return _Part(title, [[_cut(row)] for row in rows[:_MAX_ROWS]], len(rows), colour)

    for key, items in overview.unsettled.items():
        # A command is never cut, so that it can be copied.
        rows = [[_cut(i.what), f"  {'   or: '.join(i.commands)}"] for i in items[:_MAX_ROWS]]
        yield _Part(TITLES[key], rows, len(items), "yellow")
    files = overview.files
    yield _Part(f"Files: {file_totals(files)}", _diffstat(files), len(files))
    yield part("Commits", [f"{each.id[:8]}  {each.subject}" for each in overview.commits[::-1]])
    yield part("Branches", [f"{each.name} ({each.change})" for each in overview.branches])
    yield part("Containers", overview.containers)
    yield part("Hosts", [f"{host}: {both_ways(traffic)}" for host, traffic in overview.hosts])
    used = overview.secrets.items()
    yield part("Masked secrets", [f"{name} went to {a_few(hosts)}" for name, hosts in used])
    groups = []
    for (action, reason), members in overview.refusal_groups.items():
        times = sum(count for _, count in members)
        subjects = _cut(a_few([refusal.subject for refusal, _ in members]), _WIDTH - 20)
        repeats = f" ({times:,} times)" if times > len(members) else ""
        groups.append(f"{action} {subjects}{repeats}: {reason}")
    yield part("Refused", groups, "red")
    outside = Counter(event.text for event in overview.outside).items()
    rows_outside = [f"({count:,} times) " * (count > 1) + text for text, count in outside]
    yield part("Ran outside the sandbox", rows_outside, "red")
    yield part("Allowed", overview.grants)


def _diffstat(files: list[FileSummary]) -> list[list[str]]:
    """The largest changes first, each with a bar of its added and removed lines."""
    shown = sorted(files, key=lambda each: -sum(each.lines or ()))[:_MAX_ROWS]
    names = [printable(each.name) for each in shown]
    names = [name if len(name) <= _WIDTH - 45 else f"…{name[46 - _WIDTH :]}" for name in names]
    width, most = max(map(len, names), default=0), sum(shown[0].lines or ()) if shown else 0
    rows = []
    for name, (_, change, lines) in zip(names, shown, strict=True):
        added, removed = (-(-n * _BAR // max(most, _BAR)) for n in lines or (0, 0))
        bar = f"{sum(lines):>{len(str(most))}} {'+' * added}{'-' * removed}" if lines else ""
        rows.append([f"{change.change:7}  {name:{width}}  {bar}".rstrip()])
    return rows


def _cut(text: str, width: int = _WIDTH - 2) -> str:
    line = printable(" ".join(text.split()))
    return line if len(line) <= width else f"{line[: width - 1]}…"
