"""The facts that `pinfold status` reports, and their JSON form."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

from sandbox_core import migrations
from sandbox_core.claude.protocol import STATUS
from sandbox_core.claude.supervisor.session_folder import live_walks, tell_sessions
from sandbox_core.config.loader import ENABLED
from sandbox_core.config.rules.rows import Row, path_row, rows
from sandbox_core.config.settings.reader import SettingsError
from sandbox_core.confine.platforms import REMAPS, why_no_broker
from sandbox_core.host.place import Place
from sandbox_core.log import logged
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.policy.model import Policy
from sandbox_core.policy.origin import Origin
from sandbox_core.report.audit.export.exporter import last_problem
from sandbox_core.session.environment import MARK
from sandbox_core.session.session import Session
from sandbox_core.setup import handover, mirror
from sandbox_core.setup.plugin import registered
from sandbox_core.undo.recording import why_unavailable
from sandbox_core.writes.held import news

VERSION = 1


class Status:
    """What is in force in a project, from its settings, its disk and its running sessions."""

    def __init__(self, place: Place, settings: Policy) -> None:
        self.why_no_broker = why_no_broker(settings, sandboxed=MARK in os.environ)
        self.place, self.policy = place, _as_a_session_has_it(place, settings)
        self.sessions = tell_sessions(place, {"hook_event_name": STATUS})
        self.quarantined = [*map(str, migrations.quarantined(place))]
        self.held = 0
        with logged(OSError, PinfoldError):  # In the sandbox, the store is hidden.
            self.held = news.waiting(place)
        self.why_no_undo = why_unavailable(settings)
        # These are the hidden or masked files that an @-mention could still show.
        self.mentionable: list[Row] = []
        if settings.enabled:
            with logged(SettingsError):  # The file may have broken since it was loaded.
                self.mentionable = [*map(path_row, mirror.unmirrored(place, settings))]
            denied: list[str] = []
            with logged(SettingsError):
                denied = mirror.denied_dotenvs(place, settings)
            masks = settings.credentials.masks
            files = (mask for mask in masks if mask.kind == "file" and mask.source not in denied)
            self.mentionable += (Row("mask", mask.source, mask.origin) for mask in files)

    def as_json(self) -> dict[str, Any]:
        policy = self.policy
        return {
            "version": VERSION,
            "project": self.place.root,
            "enabled": policy.enabled,
            "enabledBy": _origin(policy.origins.get(ENABLED)),
            "lockedBy": _origin(policy.locked_on),
            "sandbox": self.in_charge(),
            "builtinForcedBy": _origin(policy.builtin_forced),
            "profile": policy.profile,
            "networkMode": policy.network.mode,
            "autoAllow": policy.auto_allow,
            "allowUnsandboxed": policy.allow_unsandboxed,
            "failIfUnavailable": policy.fail_if_unavailable,
            "broker": {"available": not self.why_no_broker, "why": self.why_no_broker or None},
            "undo": {"available": not self.why_no_undo, "why": self.why_no_undo or None},
            "warnings": [*self.warnings()],
            "rules": [*map(_row, rows(policy))],
            "problems": [
                {"message": problem.message, "fix": problem.fix, "origin": _origin(problem.origin)}
                for problem in policy.problems
            ],
            "mentionable": [*map(_row, self.mentionable)],
            "withoutSecrets": [
                file.path
                for file in policy.credentials.tool_files
                if REMAPS and file.is_shown and file.is_secret
            ],
            "heldChanges": self.held,
            "quarantine": self.quarantined,
            "sessions": self.sessions,
        }

    def in_charge(self) -> str:
        if self.policy.builtin_forced or handover.chosen(self.policy):
            return "builtin"
        return "pinfold" if self.policy.enabled else "none"

    def warnings(self) -> Iterator[str]:
        """Yield what stands between an opt-in and a protected session."""
        policy = self.policy
        state = self.place.folders.project_state(self.place.root)
        yield from (problem.message for problem in last_problem(state, policy.collector))
        if not policy.enabled:
            return
        if os.environ.get("PINFOLD") == "off":
            if policy.locked_on:
                yield f"PINFOLD=off is set, and is ignored because of {policy.locked_on}."
            else:
                yield "PINFOLD=off is set, so Claude Code started from here skips pinfold."
        if not (self.sessions or MARK in os.environ or registered(self.place.config_dir)):
            yield "Claude Code does not have the plugin yet. To add it, run: pinfold install"
        chosen, given = handover.chosen(policy), self.place.given
        if chosen and not policy.builtin_forced and not (given and chosen.file == given.name):
            yield "the two sandboxes cannot nest. To put pinfold in charge, run: pinfold enable"


def _as_a_session_has_it(place: Place, settings: Policy) -> Policy:
    """Add git's rules, and what only a look at the disk finds. No sandbox is started."""
    if MARK in os.environ:  # A session needs the private folder, which is hidden here.
        return settings
    if not (settings.enabled or settings.credentials.masks):  # That is not worth a walk.
        return settings
    with Session.temporary(place, os.environ) as session:
        session.borrow(live_walks(place))
        return session.policy()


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
    extras["commandsMayRead"] = row.commands_may_read
    given = {name: value for name, value in extras.items() if value}
    return {"kind": row.kind, "target": row.target, **given, "origin": _origin(row.origin)}
