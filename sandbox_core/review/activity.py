"""What the audit log says of one session, or of all since some time."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from sandbox_core.egress.traffic import Traffic
from sandbox_core.host.place import Place
from sandbox_core.policy.decision import PinfoldError, printable
from sandbox_core.policy.hosts import parse_authority
from sandbox_core.report.audit.audit_log import History, Record
from sandbox_core.report.audit.selection import find_session
from sandbox_core.writes.held.news import short

_DECISIONS = ("accept", "reject", "undo", "redo")  # These are the user's, and have no session.
# A handshake and a request's head take a few thousand bytes, and a download has many requests.
_UPLOAD_BYTES, _UPLOAD_SHARE = 8192, 0.25


class LoggedRefusal(NamedTuple):
    action: str
    subject: str
    reason: str


@dataclass
class Event:
    """One row of the timeline: a call, or something that happened between calls."""

    time: str
    kind: str  # This is the kind of the log's entry, such as "command" or "edit".
    text: str
    call: str = ""
    sandboxed: bool = True
    status: int = 0
    refusals: list[LoggedRefusal] = field(default_factory=list)
    hosts: dict[str, Traffic] = field(default_factory=dict)
    held: list[str] = field(default_factory=list)

    @property
    def is_call(self) -> bool:
        return self.kind in ("command", "edit")

    @property
    def uploads(self) -> bool:
        """Whether it sent some host more than it takes to ask for something."""
        return any(
            each.sent >= max(_UPLOAD_BYTES, each.received * _UPLOAD_SHARE)
            for each in self.hosts.values()
        )


class Activity:
    """The chosen entries of a project's log, gathered by call, by host and by refusal.

    With neither `session` nor `since`, it has the session that made the latest call.
    """

    def __init__(self, place: Place, session: str | None, since: str | None) -> None:
        self._place = place
        self.events: list[Event] = []
        self.hosts: dict[str, Traffic] = defaultdict(Traffic)
        self.refusals: Counter[LoggedRefusal] = Counter()
        self.omitted = 0  # The log had no room for this many connections.
        self._calls: dict[str, Event] = {}

        history = History(place.folders.project_state(place.root))
        # Each entry comes with the number of damaged lines before it.
        read = [(entry, history.unreadable) for entry in history.unread()]
        entries = [entry for entry, _ in read]
        if session is not None:
            session = find_session(entries, session)
        elif since is None:
            session = next((str(e.get("session")) for e in reversed(entries) if _is_work(e)), "")
        self.session, self.since = session, since
        chosen = [
            number for number, entry in enumerate(entries)
            if entry["time"] >= (since or "")
            and (session is None or (session and entry.get("session") == session))
        ]  # fmt: skip
        first, last = (chosen[0], chosen[-1]) if chosen else (0, -1)
        self.began, self.ended = (entries[n]["time"] if chosen else "" for n in (first, last))
        # A damaged line counts if it lies where one of the chosen entries could have been.
        self.damaged = history.unreadable + history.unfinished
        self.damaged -= read[first - 1][1] if first else 0
        numbers = set(chosen)
        for number, entry in enumerate(entries[first : last + 1], first):
            if number in numbers or entry["kind"] in _DECISIONS:
                self._add(entry)
        if self.damaged and not chosen and session == "":
            raise PinfoldError(self.damage)

    @property
    def calls(self) -> list[Event]:
        return [event for event in self.events if event.is_call]

    @property
    def damage(self) -> str:
        """The error about the damaged lines, if there are any."""
        folder = self._place.folders.project_state(self._place.root) / "audit"
        lines = f"{self.damaged:,} line{'s' * (self.damaged != 1)}"
        text = f"the audit log in {folder} is damaged, or from a newer pinfold: {lines} could not"
        return printable(f"{text} be read, so calls may be missing.") if self.damaged else ""

    def _add(self, entry: Record) -> None:
        time, kind = entry["time"], entry["kind"]
        match entry:
            case {"kind": "command", "command": str(text)}:
                is_inside = entry.get("sandboxed") is not False
                self._begin(
                    Event(time, "hook" if "by" in entry else kind, text, "", is_inside), entry
                )
            case {"kind": "edit", "tool": str(tool), "path": str(path)}:
                self._begin(Event(time, kind, f"{tool} {short(path, self._place)}"), entry)
            case {"kind": "exit", "call": str(call), "status": int(status)}:
                if call in self._calls:
                    self._calls[call].status = status
            case {"kind": "refusal", "action": str(verb), "subject": str(what), "reason": str(why)}:
                count, refusal = entry.get("count"), LoggedRefusal(verb, what, why)
                self.refusals[refusal] += count if isinstance(count, int) else 1
                text = str(entry.get("command") or f"{verb} {what}")
                self._event_of(entry, text).refusals.append(refusal)
            case {"kind": "connection", "subject": str(subject)}:
                self.hosts.setdefault(_host_of(subject), Traffic())
            case {"kind": "traffic", "host": str(host), "sent": int(sent), "received": int(got)}:
                names = entry.get("secrets")
                secrets = frozenset(map(str, names if isinstance(names, list) else ()))
                of_event = self._event_of(entry, "A background job's traffic").hosts
                for total in (self.hosts[host], of_event.setdefault(host, Traffic())):
                    total.add(Traffic(sent, got, secrets))
            case {"kind": "held", "paths": [*paths]}:
                self._event_of(entry, "Changes were held").held += map(str, paths)
            case {"kind": "accept" | "reject", "paths": [*paths]}:
                self.events.append(Event(time, kind, f"{kind} {', '.join(map(str, paths))}"))
            case {"kind": "undo" | "redo", "subject": str(subject)}:
                self.events.append(Event(time, kind, f"{kind} {subject}"))
            case {"kind": "grant" | "revocation", "grant": str(grant), "target": str(target)}:
                verb = "allow" if kind == "grant" else "revoke"
                self.events.append(Event(time, kind, f"{verb} {grant} {target}"))
            case {"kind": "container", "name": str(name), "image": str(image)}:
                self.events.append(Event(time, kind, f"container {name} ({image})"))
            case {"kind": "omitted", "count": int(count)}:
                self.omitted += count
            case _:
                self.damaged += 1

    def _begin(self, event: Event, entry: Record) -> None:
        self.events.append(event)
        if call := entry.get("call"):  # Earlier releases logged no id.
            event.call = str(call)
            self._calls[event.call] = event

    def _event_of(self, entry: Record, text: str) -> Event:
        """The call that an entry belongs to, or else a new row that says `text`."""
        if (event := self._calls.get(str(entry.get("call")))) is None:
            self.events.append(event := Event(entry["time"], entry["kind"], text))
        return event


def _is_work(entry: Record) -> bool:
    """Whether the entry is of a call, and not of a hook, a server or pinfold's own check."""
    if entry["kind"] == "command":
        return "by" not in entry and entry.get("command") != "pinfold doctor"
    # A refusal that names no call is that of a tool's call which never ran.
    return entry["kind"] == "edit" or (entry["kind"] == "refusal" and "call" not in entry)


def _host_of(subject: str) -> str:
    """The host in `example.com:8443`, or in `GET example.com/path`."""
    named = subject.partition("/")[0].rpartition(" ")[2]
    try:
        return parse_authority(named)[0]
    except ValueError:
        return named
