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
MAX_LINES = 40
_MAX_PROBLEMS = 5
_URGENT = 3  # This is the weight of what should be cut last.
_MENTIONS = "An @-mention in your prompt, which no hook sees, may still show some of"
_REDACTED = "Shown to commands without their secrets"
_QUARANTINE = "In quarantine, from an earlier release: see `pinfold changes`"


@report("--json", "--all")
@click.command("status")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every rule.")
@click.option("--all", "in_full", is_flag=True, help="Show every rule, and not only one screen.")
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
        if in_full:
            self._show_all()
        else:
            ending = "For every rule in full, with its key, run: pinfold status --all"
            display.screen([*self._overview()], MAX_LINES, ending)

    def _show_all(self) -> None:
        for parts in self._headline():
            display.line(*parts)
        display.table(((name, "bold"), value) for name, value in self._summary())
        for heading, listed in self._sections():
            self._section(heading, listed)
        for heading, items in (*self._sessions(), *self._files()):
            _list(heading, items)
        _list("Problems", [*map(str, self._policy.problems)], "yellow")

    def _overview(self) -> Iterator[display.Paragraph]:
        """Yield the most urgent first, since a screen that is full drops the last."""

        def paragraph(
            label: str, text: str, weight: int = 1, style: str = "bold"
        ) -> display.Paragraph:
            return display.Paragraph(((f"{label}: ", style), text), weight)

        yield from (display.Paragraph(parts, _URGENT) for parts in self._headline())
        problems = self._policy.problems
        for problem in problems[:_MAX_PROBLEMS]:
            yield paragraph("Problem", str(problem), _URGENT, "yellow")
        if more := problems[_MAX_PROBLEMS:]:
            yield paragraph("Problems", f"{len(more)} more", style="yellow")
        yield from (paragraph(*pair, _URGENT) for pair in self._summary())
        yield from (
            paragraph(label, "; ".join(facts), _URGENT) for label, facts in self._sessions()
        )
        for heading, listed in self._sections():
            if text := self._briefly(listed):
                yield paragraph(heading, text)
        yield from (paragraph(label, ", ".join(names)) for label, names in self._files() if names)

    def _sections(self) -> Iterator[tuple[str, list[Row]]]:
        """Yield each heading with its rules, the user's own first."""
        listed = sorted(rows(self._policy), key=lambda row: _is_pinfolds(row.origin))
        for kind, heading in KINDS.items():
            yield heading, [row for row in listed if row.kind == kind]
        # A file that is not there shows nothing.
        mentionable = self._status.mentionable
        yield _MENTIONS, [r for r in mentionable if r.origin.file or os.path.lexists(r.target)]

    def _sessions(self) -> Iterator[tuple[str, list[str]]]:
        for number, session in enumerate(self._status.sessions, 1):
            yield f"Running session {number}", self._session(session)

    def _files(self) -> Iterator[tuple[str, list[str]]]:
        home = self._place.home
        shown = (file for file in self._policy.credentials.tool_files if file.is_shown)
        yield _REDACTED, [tilde(file.path, home) for file in shown if file.is_secret and REMAPS]
        yield _QUARANTINE, [tilde(path, home) for path in self._status.quarantined]

    def _headline(self) -> Iterator[tuple[display.Part, ...]]:
        place, policy = self._place, self._policy
        root, origin = tilde(place.root, place.home), policy.origins.get(ENABLED)
        why = self._source(origin) if origin else f"no settings file sets {ENABLED}"
        state = ("on", "bold green") if policy.enabled else ("off", "bold red")
        yield "pinfold is ", state, f" in {root} ({why})."
        if not policy.enabled:
            locked = origin is not None and origin.scope is Scope.MANAGED
            fix = "" if locked else " To switch it on, run: pinfold enable"
            yield (f"  The rules below hold only under `pinfold run`.{fix}",)
        for warning in self._status.warnings():
            yield ("  Warning: ", "yellow"), warning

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

    def _briefly(self, listed: Sequence[Row]) -> str:
        """Return the user's entries by file, and then the names of pinfold's own rules."""
        groups: dict[str, dict[str, None]] = defaultdict(dict)
        for row in listed:
            origin = row.origin
            if not _is_pinfolds(origin):
                text = (
                    f"{origin.key} = {row.target}" if row.kind == "setting" else self._target(row)
                )
                groups[f" ({self._file(origin) if origin.file else origin.text})"][text] = None
            elif row.kind != "allowRead":
                is_a_tools = origin.text.startswith("project files of ")  # There are dozens.
                name = "editors' and agents' project files" if is_a_tools else origin.text
                groups[""][name] = None
        return "; ".join(
            (", " if file else "; ").join(texts) + file for file, texts in groups.items()
        )

    def _section(self, heading: str, listed: Sequence[Row]) -> None:
        groups: dict[str, dict[str, None]] = defaultdict(dict)
        for row in listed:
            origin = row.origin
            if row.kind == "setting":
                groups[self._file(origin)][f"{origin.key} = {row.target}"] = None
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
