"""`pinfold status`: what is in force, and where each rule came from."""

from __future__ import annotations

import json
import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import click

from sandbox_core.cli.invocation import here, report, say_if_partial
from sandbox_core.cli.terminal import display
from sandbox_core.config.loader import ENABLED, load, opted_in
from sandbox_core.config.rules.rows import KINDS, Row, rows
from sandbox_core.config.settings.reader import SettingsError
from sandbox_core.confine.platforms import REMAPS
from sandbox_core.doctor.status import VERSION, Status
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.patterns import inside, tilde
from sandbox_core.writes.held import listing

_NETWORK = {
    "custom": "only the allowed hosts",
    "blocked": "blocked",
    "allowed": "every host but the denied ones, this machine and link-local addresses",
}
_MAX_QUARANTINED = 10


@report("--json", "--all")
@click.command("status")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every rule.")
@click.option("--all", "in_full", is_flag=True, help="Spell out pinfold's own rules too.")
def command(as_json: bool, in_full: bool) -> None:
    """Show what is in force, and where each rule came from.

    \b
    Examples:
      pinfold status
      pinfold status --all
      pinfold status --json | jq '.rules[] | select(.kind == "allowHost")'
    """
    place = here()
    say_if_partial("status")
    try:
        settings = load(place)
    except SettingsError as error:
        if not as_json:
            raise
        fault = {"file": error.file, "line": error.line, "message": error.cause}
        _print({"version": VERSION, "enabled": opted_in(place), "error": fault})
        sys.exit(2)
    status = Status(place, settings)
    if as_json:
        _print(status.as_json())
    else:
        StatusText(status).show(in_full=in_full)


def _print(facts: dict[str, Any]) -> None:
    click.echo(json.dumps(facts, indent=2))


class StatusText:
    """Prints a `Status` in words."""

    def __init__(self, status: Status) -> None:
        self._status, self._place, self._policy = status, status.place, status.policy
        self._troubled = {problem.origin for problem in status.policy.problems}

    def show(self, *, in_full: bool) -> None:
        self._headline()
        display.table(((name, "bold"), value) for name, value in self._summary())
        listed = rows(self._policy)
        for kind, heading in KINDS.items():
            chosen = [row for row in listed if row.kind == kind]
            if kind == "allowRead" and not in_full:
                chosen = [row for row in chosen if not _is_pinfolds(row.origin)]
            self._section(heading, chosen, in_full=in_full)
        shown = (file for file in self._policy.credentials.tool_files if file.is_shown)
        redacted = [tilde(file.path, self._place.home) for file in shown if file.is_secret]
        _list("Shown to commands without their secrets", redacted if REMAPS else [])
        # A file that is not there shows nothing.
        there = [r for r in self._status.mentionable if r.origin.file or os.path.lexists(r.target)]
        heading = "An @-mention in your prompt, which no hook sees, may still show some of"
        self._section(heading, there, in_full=True)
        for number, session in enumerate(self._status.sessions, 1):
            _list(f"Running session {number}", self._session(session))
        moved = [tilde(path, self._place.home) for path in self._status.quarantined]
        if not in_full and (earlier := len(moved[:-_MAX_QUARANTINED])):
            moved[:earlier] = [f"({earlier} earlier)"]
        _list("In quarantine, from an earlier release: see `pinfold changes`", moved)
        _list("Problems", [*map(str, self._policy.problems)], "yellow")
        if not in_full:
            display.line()
            display.line("To see the paths behind each name, run: pinfold status --all")

    def _headline(self) -> None:
        place, policy = self._place, self._policy
        root, origin = tilde(place.root, place.home), policy.origins.get(ENABLED)
        why = self._source(origin) if origin else f"no settings file sets {ENABLED}"
        state = ("on", "bold green") if policy.enabled else ("off", "bold red")
        display.line("pinfold is ", state, f" in {root} ({why}).")
        if not policy.enabled:
            locked = origin is not None and origin.scope is Scope.MANAGED
            fix = "" if locked else " To switch it on, run: pinfold enable"
            display.line(f"  The rules below hold only under `pinfold run`.{fix}")
        for warning in self._status.warnings():
            display.line(("  Warning: ", "yellow"), warning)

    def _summary(self) -> Iterator[tuple[str, str]]:
        policy = self._policy
        builtin = policy.builtin_forced or policy.origins.get("sandbox.enabled")
        if self._status.in_charge() == "builtin" and builtin:
            tools = "; pinfold judges the file tools" if policy.enabled else ""
            yield "Sandbox", f"Claude Code's own ({self._source(builtin)}){tools}"
        else:
            yield "Sandbox", self._status.in_charge()
        yield "Profile", policy.profile
        lock = policy.network.lock
        closed = f"; no grants ({self._source(lock)})" if lock else ""
        unlisted = policy.network.mode == "custom" and not policy.network.allow
        yield "Network", f"{'no host' if unlisted else _NETWORK[policy.network.mode]}{closed}"
        prompts = "run without a prompt" if policy.auto_allow else "prompt as usual"
        leaving = "may ask to leave" if policy.allow_unsandboxed else "cannot ask to leave"
        yield "Commands", f"{prompts}, and {leaving} the sandbox"
        if cause := self._status.why_no_broker:
            effect = "Protected files are read-only, and no change is held"
            if REMAPS and policy.broker:
                effect = "Nothing runs unless pinfold.broker is false: see `pinfold doctor`"
            yield "Broker", f"off: {cause}. {effect}"
        cause, kept = self._status.why_no_undo, policy.undo
        keeps = f"keeps {kept.days} days, and up to {kept.max_bytes >> 20} MB"
        yield "Undo", f"not available: {cause}" if cause else keeps
        if self._status.held:
            yield "Held", listing.reminder(self._status.held)
        yield "Variables", "those that look like tokens, keys or passwords are unset"

    def _section(self, heading: str, listed: Sequence[Row], *, in_full: bool) -> None:
        groups: dict[str, dict[str, None]] = defaultdict(dict)
        for row in sorted(listed, key=lambda row: _is_pinfolds(row.origin)):
            origin = row.origin
            if row.kind == "setting":
                groups[self._file(origin)][f"{origin.key} = {row.target}"] = None
            elif _is_pinfolds(origin) and not in_full:
                groups[origin.scope.value][origin.text] = None
            else:
                spared = ", ".join(row.commands_may_read)
                source = self._source(origin) + f" (commands may read {spared})" * bool(spared)
                groups[source][self._target(row)] = None
        if groups:
            display.heading(heading)
        for source, targets in groups.items():
            display.group(source, targets)

    def _session(self, session: dict[str, Any]) -> list[str]:
        home = self._place.home
        facts = [
            f"granted: {kind} {tilde(target, home)}".rstrip() for kind, target in session["grants"]
        ]
        facts += (f"{host} is open for reads only" for host in session.get("read_only", ()))
        facts += (f"added directory: {tilde(path, home)}" for path in session["directories"])
        if session["skipped"]:
            facts.append("NOT protected: it was started with PINFOLD=off")
        if session["builtin"]:
            facts.append(f"Claude Code's own sandbox is in charge: {session['builtin']}")
        return facts or ["no grants"]

    def _target(self, row: Row) -> str:
        home = self._place.home
        text = tilde(row.target, home)
        if row.unless:
            text += f" (but {', '.join(tilde(place, home) for place in row.unless)})"
        if row.hosts:
            text += f" (sent to {', '.join(row.hosts)})"
        if row.origin.file and row.origin in self._troubled:
            text += " (see Problems)"
        return text + " (file tools only)" * row.tools_only

    def _source(self, origin: Origin) -> str:
        return f"{origin.key} in {self._file(origin)}" if origin.file else str(origin)

    def _file(self, origin: Origin) -> str:
        if origin.file.endswith(".toml"):
            return f"the {self._policy.profile} profile"
        if origin.scope is not Scope.USER and inside(origin.file, self._place.root):
            return os.path.relpath(origin.file, self._place.root)
        return tilde(origin.file, self._place.home)


def _list(heading: str, items: Sequence[str], style: str = "") -> None:
    if items:
        display.heading(heading)
    for item in items:
        display.line("  ", (item, style))


def _is_pinfolds(origin: Origin) -> bool:
    return origin.scope in (Scope.BUILTIN, Scope.DEFAULT) and not origin.file
