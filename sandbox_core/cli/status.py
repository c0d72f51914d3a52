"""`pinfold status`: what is in force, and where each rule came from."""

from __future__ import annotations

import json
import os
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import click

from sandbox_core.claude.live import tell_sessions
from sandbox_core.cli.consent import say
from sandbox_core.config import mirror
from sandbox_core.config.files import SettingsError
from sandbox_core.config.listing import KINDS, Row, path_row, rows
from sandbox_core.config.loader import ENABLED, load, opted_in
from sandbox_core.config.place import Place
from sandbox_core.config.plugin import registered
from sandbox_core.policy.model import Policy
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.patterns import inside, tilde
from sandbox_core.session.environment import MARK
from sandbox_core.session.session import Session

VERSION = 1
_NETWORK = {
    "custom": "only the allowed hosts",
    "blocked": "blocked",
    "allowed": "every host but the denied ones, this machine and link-local addresses",
}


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
    place = Place.find(os.getcwd(), os.environ)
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
        for line in status.lines(in_full=in_full):
            say(line)


class Status:
    def __init__(self, place: Place, settings: Policy) -> None:
        self._place, self._policy = place, _as_a_session_has_it(place, settings)
        self._sessions = tell_sessions(place, {"hook_event_name": "PinfoldStatus"})
        self._troubled = {problem.origin for problem in self._policy.problems}
        self._mentionable: list[Row] = []
        if settings.enabled:
            with suppress(SettingsError):  # broken since it was loaded
                self._mentionable = [*map(path_row, mirror.unmirrored(place, settings))]
            files = (mask for mask in settings.credentials.masks if mask.kind == "file")
            self._mentionable += (Row("mask", mask.source, mask.origin) for mask in files)

    def as_json(self) -> dict[str, Any]:
        policy = self._policy
        return {
            "version": VERSION,
            "project": self._place.root,
            "enabled": policy.enabled,
            "enabledBy": _origin(policy.origins.get(ENABLED)),
            "lockedBy": _origin(policy.locked_on),
            "sandbox": self._in_charge(),
            "builtinForcedBy": _origin(policy.builtin_forced),
            "profile": policy.profile,
            "networkMode": policy.network.mode,
            "autoAllow": policy.auto_allow,
            "allowUnsandboxed": policy.allow_unsandboxed,
            "failIfUnavailable": policy.fail_if_unavailable,
            "warnings": [*self._warnings()],
            "rules": [*map(_row, rows(policy))],
            "problems": [
                {"message": problem.message, "fix": problem.fix, "origin": _origin(problem.origin)}
                for problem in policy.problems
            ],
            "mentionable": [*map(_row, self._mentionable)],
            "sessions": self._sessions,
        }

    def lines(self, *, in_full: bool) -> Iterator[str]:
        yield from self._summary()
        listed = rows(self._policy)
        for kind, heading in KINDS.items():
            chosen = [row for row in listed if row.kind == kind]
            if kind == "allowRead" and not in_full:
                chosen = [row for row in chosen if not _is_pinfolds(row.origin)]
            yield from self._section(heading, chosen, in_full=in_full)
        # A file that is not there shows nothing.
        there = [r for r in self._mentionable if r.origin.file or os.path.lexists(r.target)]
        heading = "An @-mention in your prompt, which no hook sees, may still show some of"
        yield from self._section(heading, there, in_full=True)
        for number, session in enumerate(self._sessions, 1):
            yield from ("", f"Running session {number}", *self._session(session))
        if problems := self._policy.problems:
            yield from ("", "Problems", *(f"  {problem}" for problem in problems))
        if not in_full:
            yield from ("", "To see the paths behind each name, run: pinfold status --all")

    def _in_charge(self) -> str:
        if self._policy.builtin_forced or self._builtin_chosen():
            return "builtin"
        return "pinfold" if self._policy.enabled else "none"

    def _builtin_chosen(self) -> bool:
        origin = self._policy.origins.get("sandbox.enabled")
        return origin is not None and origin.text == "true"

    def _summary(self) -> Iterator[str]:
        place, policy = self._place, self._policy
        root, origin = tilde(place.root, place.home), policy.origins.get(ENABLED)
        why = self._source(origin) if origin else f"no settings file sets {ENABLED}"
        yield f"pinfold is {'on' if policy.enabled else 'off'} in {root} ({why})."
        if not policy.enabled:
            locked = origin is not None and origin.scope is Scope.MANAGED
            fix = "" if locked else " To switch it on, run: pinfold enable"
            yield f"  The rules below hold only under `pinfold run`.{fix}"
        yield from (f"  Warning: {warning}" for warning in self._warnings())
        builtin = policy.builtin_forced or policy.origins.get("sandbox.enabled")
        if self._in_charge() == "builtin" and builtin:
            tools = "; pinfold judges the file tools" if policy.enabled else ""
            yield f"Sandbox    Claude Code's own ({self._source(builtin)}){tools}"
        else:
            yield f"Sandbox    {self._in_charge()}"
        yield f"Profile    {policy.profile}"
        lock = policy.network.lock
        closed = f"; no grants ({self._source(lock)})" if lock else ""
        unlisted = policy.network.mode == "custom" and not policy.network.allow
        yield f"Network    {'no host' if unlisted else _NETWORK[policy.network.mode]}{closed}"
        prompts = "run without a prompt" if policy.auto_allow else "prompt as usual"
        leaving = "may ask to leave" if policy.allow_unsandboxed else "cannot ask to leave"
        yield f"Commands   {prompts}, and {leaving} the sandbox"
        yield "Variables  those that look like tokens, keys or passwords are unset"

    def _warnings(self) -> Iterator[str]:
        """What stands between an opt-in and a protected session."""
        policy = self._policy
        if not policy.enabled:
            return
        if os.environ.get("PINFOLD") == "off":
            if policy.locked_on:
                yield f"PINFOLD=off is set, and is ignored because of {policy.locked_on}."
            else:
                yield "PINFOLD=off is set, so Claude Code started from here skips pinfold."
        if not (self._sessions or MARK in os.environ or registered(self._place.config_dir)):
            yield "Claude Code does not have the plugin yet. To add it, run: pinfold install"
        if self._builtin_chosen() and not policy.builtin_forced:
            yield "the two sandboxes cannot nest. To put pinfold in charge, run: pinfold enable"

    def _section(self, heading: str, listed: Sequence[Row], *, in_full: bool) -> Iterator[str]:
        groups: dict[str, dict[str, None]] = defaultdict(dict)
        for row in sorted(listed, key=lambda row: _is_pinfolds(row.origin)):
            origin = row.origin
            if row.kind == "setting":
                groups[self._file(origin)][f"{origin.key} = {row.target}"] = None
            elif _is_pinfolds(origin) and not in_full:
                groups[origin.scope.value][origin.text] = None
            else:
                groups[self._source(origin)][self._target(row)] = None
        if groups:
            yield from ("", heading)
        for source, targets in groups.items():
            yield from _flowed(f"  {source}:", targets)

    def _session(self, session: dict[str, Any]) -> Iterator[str]:
        home = self._place.home
        facts = [f"granted: {kind} {tilde(target, home)}" for kind, target in session["grants"]]
        facts += (f"added directory: {tilde(path, home)}" for path in session["directories"])
        if session["skipped"]:
            facts.append("NOT protected: it was started with PINFOLD=off")
        if session["builtin"]:
            facts.append(f"Claude Code's own sandbox is in charge: {session['builtin']}")
        yield from (f"  {fact}" for fact in facts or ["no grants"])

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


def _as_a_session_has_it(place: Place, settings: Policy) -> Policy:
    """With git's rules, and what only a look at the disk finds. No sandbox is started."""
    if MARK in os.environ:  # a session needs the private folder, which is hidden here
        return settings
    if not (settings.enabled or settings.credentials.masks):  # not worth a walk of any folder
        return settings
    with Session.temporary(place, os.environ) as session:
        return session.policy()


def _is_pinfolds(origin: Origin) -> bool:
    return origin.scope in (Scope.BUILTIN, Scope.DEFAULT) and not origin.file


def _flowed(head: str, items: Iterable[str]) -> Iterator[str]:
    """Breaks between items only: textwrap would break a path at its spaces."""
    width, line = min(shutil.get_terminal_size((100, 0)).columns, 120), head
    *most, last = items
    for item in (*(f"{item};" for item in most), last):
        if len(line) + len(item) >= width:
            yield line
            line = "     "
        line += f" {item}"
    yield line


def _origin(origin: Origin | None) -> dict[str, str | None] | None:
    if origin is None:
        return None
    return {
        "scope": origin.scope.value,
        "file": origin.file or None,
        "key": origin.key or None,
        "text": origin.text,
    }


def _row(row: Row) -> dict[str, Any]:
    extras = {"unless": row.unless, "injectHosts": row.hosts, "toolsOnly": row.tools_only}
    given = {name: value for name, value in extras.items() if value}
    return {"kind": row.kind, "target": row.target, **given, "origin": _origin(row.origin)}


def _print(report: dict[str, Any]) -> None:
    click.echo(json.dumps(report, indent=2))
