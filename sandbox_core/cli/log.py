"""`pinfold log`: what ran in this project, what was refused and granted, and what was reached."""

from __future__ import annotations

import json
import os
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import get_args

import click

from sandbox_core.cli.invocation import ALONE, outside_the_sandbox, report
from sandbox_core.policy.decision import printable
from sandbox_core.policy.patterns import tilde
from sandbox_core.report.audit.audit_log import History, Kind, Record
from sandbox_core.report.audit.selection import find_session, parse_since

POLL_SECONDS = 0.25
_COLOURS = {"refusal": "red", "grant": "yellow", "omitted": "yellow"}

_ID_SHOWN = 8

session_option = click.option("--session", metavar="ID", help="Only this session.")
since_option = click.option(
    "--since", type=parse_since, metavar="TIME", help="From an age such as 2h, or a date or time."
)


@report("--json", "--last", "--kind", "--session", "--since")
@click.command("log")
@click.option("-f", "--follow", is_flag=True, help="Keep printing entries as they are added.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
@click.option("-n", "--last", type=click.IntRange(0), metavar="N", help="Only the last N entries.")
@click.option(
    "--kind", "kinds", type=click.Choice(get_args(Kind)), multiple=True, help="Only this kind."
)
@session_option
@since_option
def command(
    follow: bool,
    as_json: bool,
    last: int | None,
    kinds: tuple[str, ...],
    session: str | None,
    since: str | None,
) -> None:
    """Show this project's audit log, oldest first: the time in UTC, the session and the entry.

    Entries are kept for 30 days, or pinfold.auditDays. Text that looks like a secret is removed
    before it is stored.

    \b
    Examples:
      pinfold log -n 20
      pinfold log --session 3f9c02ab --since 2h
      pinfold log --follow --kind refusal
      pinfold log --json | jq -r 'select(.kind == "connection") | .subject'
    """
    place = outside_the_sandbox("log", ALONE)
    folder = place.folders.project_state(place.root)
    history = History(folder)
    if session is not None:
        session = find_session(History(folder).unread(), session)

    def unread() -> Iterator[Record]:
        for entry in history.unread():
            is_chosen = entry["time"] >= (since or "") and session in (None, entry.get("session"))
            if is_chosen and (not kinds or entry["kind"] in kinds):
                yield entry

    if not _show(unread() if last is None else deque(unread(), last), as_json) and not follow:
        click.echo(printable(f"No entries for {tilde(place.root, place.home)}."), err=True)
    if history.unreadable:
        skipped = f"skipped {history.unreadable} line(s): cut short, or from another version."
        click.echo(f"pinfold: {skipped}", err=True)
    with suppress(KeyboardInterrupt):  # Ctrl-C is the usual way to end --follow.
        while follow:
            time.sleep(POLL_SECONDS)
            _show(unread(), as_json)


def _show(entries: Iterable[Record], as_json: bool) -> bool:
    """Print the entries, and return whether there were any."""
    shown, colour = False, False if os.environ.get("NO_COLOR") else None
    for entry in entries:
        click.echo(json.dumps(entry) if as_json else _line(entry), color=colour)
        shown = True
    return shown


def _line(entry: Record) -> str:
    kind = click.style(printable(f"{entry['kind']:<10}"), fg=_COLOURS.get(entry["kind"]))
    times = f" ({count} times)" if (count := entry.get("count", 1)) != 1 else ""
    session = printable(f"{str(entry.get('session') or '-')[:_ID_SHOWN]:{_ID_SHOWN}}")
    return f"{printable(entry['time'])}  {session}  {kind}  {printable(_summary(entry) + times)}"


def _summary(entry: Record) -> str:
    match entry:
        case {"kind": "command", "command": text, "sandboxed": False}:
            return f"[outside the sandbox] {text}"
        case {"kind": "command", "command": text}:
            return str(text)
        case {"kind": "exit", "status": status, "command": text}:
            return f"status {status}: {text}"
        case {"kind": "edit", "tool": tool, "path": path}:
            return f"{tool} {path}"
        case {"kind": "container", "name": name, "image": image}:
            return f"{name} ({image})"
        case {"kind": "traffic", "host": host, "sent": sent, "received": got, "secrets": [*names]}:
            secrets = f", with {', '.join(map(str, names))}" if names else ""
            return f"{host}: {sent} bytes sent, {got} received{secrets}"
        case {"kind": "held" | "accept" | "reject", "paths": [*paths]}:
            return ", ".join(map(str, paths)) + " (not all)" * (entry.get("complete") is False)
        case {"kind": "connection" | "undo" | "redo", "subject": subject}:
            return str(subject)
        case {"kind": "refusal", "action": action, "subject": subject, "reason": reason}:
            named = entry.get("command", subject)
            return f"{action} {subject}: {reason}" + (f" (in: {named})" if named != subject else "")
        case {"kind": "grant" | "revocation", "grant": grant, "target": target}:
            marks = {"readOnly": " (read-only)", "saved": " (saved)"}
            return f"{grant} {target}" + "".join(marks[name] for name in marks if entry.get(name))
    rest = (item for item in entry.items() if item[0] not in ("v", "time", "session", "kind"))
    return " ".join(f"{name}={value}" for name, value in rest if name != "count")
