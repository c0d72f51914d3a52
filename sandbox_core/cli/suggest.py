"""`pinfold suggest`: the settings that would have allowed what was refused."""

from __future__ import annotations

import json
import os
from typing import Any

import click

from sandbox_core.cli.invocation import ALONE, outside_the_sandbox, report
from sandbox_core.cli.terminal.consent import say
from sandbox_core.config.loader import load
from sandbox_core.host.place import Place
from sandbox_core.host.ways_out import runs_outside
from sandbox_core.policy.patterns import tilde
from sandbox_core.report.audit.audit_log import History
from sandbox_core.report.explain.suggestions import Suggestions, suggest

VERSION = 1
MOST_SHOWN = 30


@report("--json")
@click.command("suggest")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every entry.")
def command(as_json: bool) -> None:
    """Turn the audit log's refusals into the smallest settings change.

    It changes nothing, and never suggests opening a credential or undoing a denial.

    \b
    Examples:
      pinfold suggest
      pinfold suggest --json | jq .settings
    """
    place = outside_the_sandbox("suggest", ALONE)
    records = History(place.folders.project_state(place.root)).unread()
    found = suggest(records, load(place), place, lambda path: runs_outside(path, place, os.environ))
    if as_json:
        click.echo(json.dumps(_as_json(found, place), indent=2))
        return
    additions = found.additions.most_common(MOST_SHOWN)
    if additions:
        say("Commands chose these names. Keep only those that you expect:")
        for (key, value), count in additions:
            say(f"  {count:>5} refused  {key.rpartition('.')[2]:<14}  {value}")
        say(f"Merge this into {tilde(place.local_settings, place.home)}:")
        settings = _settings([entry for entry, _ in additions])
        click.echo(json.dumps(settings, indent=2))
    else:
        say("Nothing to suggest.")
    if found.left_shut:
        say("Left shut:")
        for (what, why), count in found.left_shut.most_common(MOST_SHOWN):
            say(f"  {count:>5} refused  {what}: {why}")
    if max(len(found.additions), len(found.left_shut)) > MOST_SHOWN:
        say(f"These are the {MOST_SHOWN} most frequent. For all, add --json.")


def _settings(entries: list[tuple[str, str]]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for key, value in sorted(entries):
        top, block, name = key.split(".")
        settings.setdefault(top, {}).setdefault(block, {}).setdefault(name, []).append(value)
    return settings


def _as_json(found: Suggestions, place: Place) -> dict[str, Any]:
    return {
        "version": VERSION,
        "file": place.local_settings,
        "settings": _settings(list(found.additions)),
        "additions": [
            {"key": key, "value": value, "refusals": count}
            for (key, value), count in found.additions.most_common()
        ],
        "leftShut": [
            {"what": what, "why": why, "refusals": count}
            for (what, why), count in found.left_shut.most_common()
        ],
    }
