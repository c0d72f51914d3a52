"""`pinfold import`: take over another tool's sandbox settings."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from typing import Any

import click

from sandbox_core.cli.enable import enable_and_report
from sandbox_core.cli.terminal.consent import confirm_if_attended, say, yes_option
from sandbox_core.config.loader import load
from sandbox_core.config.settings.reader import container_at, read_settings, value_at
from sandbox_core.config.settings.record import Record, users_own
from sandbox_core.host.place import Place
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.policy.patterns import tilde
from sandbox_core.session.reachable import make_folders
from sandbox_core.setup import enabling, personal
from sandbox_core.setup.foreign import Conversion, joined
from sandbox_core.setup.writer import editing

VERSION = 1


@click.command("import")
@click.argument("file", type=click.Path(exists=True, dir_okay=False))
@click.option("--only", metavar="KEY", multiple=True, help="Take only this key, or this section.")
@click.option("--user", "for_user", is_flag=True, help="For all your projects.")
@click.option("--dry-run", is_flag=True, help="Show the change, and write nothing.")
@click.option("--json", "as_json", is_flag=True, help="Report as JSON.")
@yes_option
def command(
    file: str, only: tuple[str, ...], for_user: bool, dry_run: bool, as_json: bool, yes: bool
) -> None:
    """Convert Happy's or sandbox-runtime's settings.

    It shows the change, and what it cannot carry over, before it adds to your local settings.
    From a repository's settings, it copies what only you may set.

    \b
    Examples:
      pinfold import ~/.happy/settings.json
      pinfold import ~/.srt-settings.json --user --dry-run
      pinfold import .claude/settings.json --only sandbox.credentials.envVars
    """
    place = Place.find(os.getcwd(), os.environ)
    found = Conversion(read_settings(file), file, only, for_user=for_user)
    if only and not (found.values or found.left or found.enables):
        raise PinfoldError(f"{file} has nothing under {' or '.join(only)}.")
    policy = load(place)
    enables = found.enables and (for_user or not policy.enabled)
    if enables:
        enabling.refuse_against_a_lock(policy, wanted=True)
    target = place.user_settings if for_user else place.local_settings
    before = users_own(read_settings(target))
    changes = dict(_changes(before, found.values))
    if not as_json:
        _show(found, tilde(target, place.home), before, changes, enables=enables)
    writes = bool(changes or enables) and not dry_run
    if writes:
        confirm_if_attended("Write this?", yes=yes)
        _save(place, target, changes)
        for folder in make_folders(load(place).files, target, changes):
            if not as_json:
                say(f"Made the folder {tilde(folder, place.home)}.")
        if enables and for_user:
            personal.enable_for_user(place)
        elif enables:
            (enabling.enable if as_json else enable_and_report)(place)
    policy = load(place)
    if writes and policy.enabled:
        enabling.sync(place, policy)
    if as_json:
        report = {
            "version": VERSION,
            "file": target,
            "changes": changes,
            "enables": enables,
            "written": writes,
            "notCarriedOver": [{"what": what, "why": why} for what, why in found.left],
            "notes": found.notes,
            "problems": [str(problem) for problem in policy.problems],
        }
        click.echo(json.dumps(report, indent=2))
    elif writes and (for_user or not enables):
        say("Written." + " To switch pinfold on here, run: pinfold enable" * (not policy.enabled))
        for problem in policy.problems:
            say(f"  Note: {problem}")


def _changes(before: dict[str, Any], values: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """New values, and the items that each list lacks."""
    for key, value in values.items():
        old = value_at(before, key)
        if (new := joined(old, value)) != old:
            yield key, new[len(old or ()) :] if isinstance(new, list) else new


def _save(place: Place, target: str, changes: dict[str, Any]) -> None:
    is_local = target == place.local_settings
    with enabling.editing_local(place) if is_local else editing(target, place.folders) as settings:
        for key, value in changes.items():
            if isinstance(value, list):  # an item that pinfold derived becomes the user's
                record = Record(settings)
                record.put_items(key, [item for item in record.items(key) if item not in value])
            section, _, name = key.rpartition(".")
            parent = container_at(settings, section, dict)
            parent[name] = joined(parent.get(name), value)


def _show(
    found: Conversion, target: str, before: dict[str, Any], changes: dict[str, Any], enables: bool
) -> None:
    say(f"From {found.format}, in {target}:")
    for key, value in changes.items():
        adds, old = isinstance(value, list), value_at(before, key)
        was = "" if adds or old is None else f"   (was {json.dumps(old, ensure_ascii=False)})"
        say(f"  {key} {'+=' if adds else '='} {json.dumps(value, ensure_ascii=False)}{was}")
    if enables:
        say("  pinfold.enabled = true, with what `pinfold enable` adds")
    elif not changes:
        say("  no change")
    if found.left:
        say("Not carried over:")
    for what, why in found.left:
        say(f"  {what}: {why}.")
    for note in found.notes:
        say(f"Note: {note}")
