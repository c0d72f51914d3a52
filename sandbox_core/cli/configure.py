"""`pinfold configure` and `import`: change settings by questions, by flags, or from a file."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Collection
from dataclasses import asdict
from typing import Any

import click

from sandbox_core.cli.enable import enable_and_report, enable_for_user_and_report
from sandbox_core.cli.invocation import here
from sandbox_core.cli.terminal.consent import confirm, confirm_if_attended, say, yes_option
from sandbox_core.config.loader import load, opted_in
from sandbox_core.config.settings.reader import read_settings, value_at
from sandbox_core.config.settings.record import users_own
from sandbox_core.host.place import Place
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.policy.hosts import parse_authority
from sandbox_core.policy.patterns import tilde
from sandbox_core.report.explain.resources import decide_containers
from sandbox_core.session.reachable import make_folders
from sandbox_core.setup import answers as keys
from sandbox_core.setup import enabling
from sandbox_core.setup.foreign import Conversion
from sandbox_core.setup.local_file import editing_either
from sandbox_core.setup.local_services import dev_server
from sandbox_core.setup.project_files import ProjectFiles
from sandbox_core.setup.project_hosts import local_offers, offers
from sandbox_core.setup.writer import add_values

IMPORT_VERSION = 1

_user_option = click.option("--user", "for_user", is_flag=True, help="For all your projects.")
_dry_run_option = click.option(
    "--dry-run", is_flag=True, help="Show the change, and write nothing."
)


@click.command("configure")
@click.option(
    "--isolation", type=click.Choice([*keys.ISOLATIONS]), help="Where commands may write."
)
@click.option("--workspace-root", metavar="FOLDER", help="The folder that holds your projects.")
@click.option("--write", metavar="PATH", multiple=True, help="One more place to write to.")
@click.option("--network", type=click.Choice([*keys.NETWORKS]), help="Which hosts may be reached.")
@click.option("--host", metavar="HOST", multiple=True, help="One more host to allow.")
@click.option("--registries", is_flag=True, help="Allow installs from your package registries.")
@click.option("--publish/--read-only", default=None, help="With --registries: allow uploads too.")
@click.option("--local-binding/--no-local-binding", default=None, help="Open servers to a browser.")
@click.option("--auto-allow/--prompt", default=None, help="Skip prompts for sandboxed commands.")
@click.option("--unsandboxed/--no-unsandboxed", default=None, help="Let a command ask to leave.")
@click.option("--containers/--no-containers", default=None, help="Run Docker in the sandbox.")
@click.option("--confine-hooks/--no-confine-hooks", default=None, help="Sandbox hooks (default).")
@click.option("--confine-server", metavar="NAME", multiple=True, help="Sandbox an MCP server.")
@_user_option
@_dry_run_option
@click.option("--json", "as_json", is_flag=True, help="Ask nothing, and report as JSON.")
@yes_option
def configure(for_user: bool, dry_run: bool, as_json: bool, yes: bool, **flags: Any) -> None:
    """Choose the main settings, and switch pinfold on.

    In a terminal it asks what the flags leave open. It shows the change before it writes.

    \b
    Examples:
      pinfold configure
      pinfold configure --registries --host api.example.com --yes
      pinfold configure --user --isolation workspace --workspace-root ~/Developer --yes
    """
    if flags["publish"] is not None and not flags["registries"]:
        raise click.UsageError("--publish and --read-only go with --registries.")
    answered = flags["registries"] or bool(_given(flags, []))
    yes = yes or (answered and not sys.stdin.isatty())
    if as_json and not (yes or dry_run):
        raise click.UsageError("--json asks nothing, so it needs --yes or --dry-run.")
    place = here()
    policy = load(place)
    enabling.refuse_against_a_lock(policy, wanted=True)
    asks = sys.stdin.isatty() and sys.stdout.isatty() and not (yes or as_json)
    files = ProjectFiles(place.root)
    local = [] if for_user else local_offers(files)
    local = [o for o in local if policy.network.decide(*parse_authority(o.host)).grantable]
    offered = [*(offers(place, files) if asks or as_json or flags["registries"] else ()), *local]
    server = (
        None if for_user or keys.LOCAL_BINDING in policy.origins else dev_server(place.root, files)
    )
    registries = [offer.host for offer in offered if offer.recommended and flags["registries"]]
    answers = given = _given(flags, registries)
    # The user's own file must not take this project's settings for its defaults.
    now = keys.in_force(place, load(Place.find("/", os.environ)) if for_user else policy)
    can_offer = decide_containers(policy).grantable and keys.CONTAINERS not in given
    dockerfile = keys.container_file(place.root) if can_offer and not for_user else None
    if asks:
        from sandbox_core.cli.terminal.wizard import ask

        # On macOS, the same setting also opens to a command the services that start after it.
        suggested = {keys.LOCAL_BINDING: True} if server and sys.platform == "linux" else {}
        answers = ask(given, now | suggested, offered, dockerfile)
    file = place.user_settings if for_user else place.local_settings
    changes = keys.changes(place, file, answers, now, insist=given)
    report = {"file": file, "changes": changes, "offered": [asdict(offer) for offer in offered]}
    report |= {"containerFile": dockerfile} if dockerfile else {}
    report |= {"devServerFile": server} if server else {}
    if not as_json:
        for fault in files.faults:
            say(fault)
        say(f"In {tilde(file, place.home)}:")
        lines = [keys.in_words(key, value) for key, value in changes.items()]
        lines += ["pinfold is switched on"] * (for_user or not opted_in(place))
        for line in lines or ["no change"]:
            say(f"  {line}")
    if not dry_run:
        confirm("Write this?", yes=yes)
        _save(place, file, changes, {*changes, *given}, quiet=as_json)
        if as_json:
            (enabling.enable_for_user if for_user else enabling.enable)(place)
        else:
            (enable_for_user_and_report if for_user else enable_and_report)(place)
    policy = load(place)
    notes = [] if dry_run else keys.without_effect(answers, changes, policy)
    if as_json:
        problems = [*map(str, policy.problems), *notes, *files.faults]
        click.echo(json.dumps(report | {"written": not dry_run, "problems": problems}, indent=2))
        return
    for note in notes:
        say(f"  Not in force: {note}")
    for offer in () if asks else (o for o in local if o.host not in flags["host"]):
        say(f"  Found {offer.why}. To open it: pinfold allow host {offer.host} --save")
    if server and not asks and keys.LOCAL_BINDING not in given:
        say(
            f"  Found a dev server in {server}. For your browser: pinfold configure --local-binding"
        )
    if dockerfile and not asks:
        say(f"  Found {dockerfile}. For Docker in the sandbox: pinfold allow containers --save")
    if flags["registries"] and not registries:
        say("  No registry was found for this project. Name each with --host.")


def _given(flags: dict[str, Any], registries: list[str]) -> dict[str, Any]:
    implied = "workspace" if flags["workspace_root"] else None
    narrowed = [host for host in registries if not (flags["publish"] or host in flags["host"])]
    given = {
        keys.ISOLATION: flags["isolation"] or implied,
        keys.WORKSPACE: flags["workspace_root"],
        keys.WRITABLE: [*flags["write"]] or None,
        keys.NETWORK: flags["network"],
        keys.HOSTS: [*registries, *flags["host"]] or None,
        keys.REGISTRIES: narrowed or None,
        keys.LOCAL_BINDING: flags["local_binding"],
        keys.AUTO_ALLOW: flags["auto_allow"],
        keys.UNSANDBOXED: flags["unsandboxed"],
        keys.CONTAINERS: flags["containers"],
        keys.CONFINED_HOOKS: flags["confine_hooks"],
        keys.CONFINED_SERVERS: [*flags["confine_server"]] or None,
    }
    return {key: value for key, value in given.items() if value is not None}


@click.command("import")
@click.argument("file", type=click.Path(exists=True, dir_okay=False))
@click.option("--only", metavar="KEY", multiple=True, help="Take only this key, or this section.")
@_user_option
@_dry_run_option
@click.option("--json", "as_json", is_flag=True, help="Report as JSON.")
@yes_option
def import_(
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
    place = here()
    found = Conversion(read_settings(file), file, only, for_user=for_user)
    if only and not (found.values or found.left or found.enables):
        raise PinfoldError(f"{file} has nothing under {' or '.join(only)}.")
    policy = load(place)
    enables = found.enables and (for_user or not policy.enabled)
    if enables:
        enabling.refuse_against_a_lock(policy, wanted=True)
    target = place.user_settings if for_user else place.local_settings
    before = users_own(read_settings(target))
    changes = dict(found.changes(before))
    if not as_json:
        say(f"From {found.format}, in {tilde(target, place.home)}:")
        _show(changes, before, enables=enables)
        if found.left:
            say("Not carried over:")
        for what, why in found.left:
            say(f"  {what}: {why}.")
        for note in found.notes:
            say(f"Note: {note}")
    writes = bool(changes or enables) and not dry_run
    if writes:
        confirm_if_attended("Write this?", yes=yes)
        _save(place, target, changes, changes, quiet=as_json)
        if enables and for_user:
            enabling.enable_for_user(place)
        elif enables:
            (enabling.enable if as_json else enable_and_report)(place)
    policy = enabling.resync(place) if writes else load(place)
    if as_json:
        report = {
            "version": IMPORT_VERSION,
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


def _show(changes: dict[str, Any], before: dict[str, Any], *, enables: bool) -> None:
    for key, value in changes.items():
        adds, old = isinstance(value, list), value_at(before, key)
        was = "" if adds or old is None else f"   (was {json.dumps(old, ensure_ascii=False)})"
        say(f"  {key} {'+=' if adds else '='} {json.dumps(value, ensure_ascii=False)}{was}")
    if enables:
        say("  pinfold.enabled = true, with what `pinfold enable` adds")
    elif not changes:
        say("  no change")


def _save(
    place: Place, file: str, changes: dict[str, Any], asked: Collection[str], *, quiet: bool
) -> None:
    """Write `changes`, and make the missing folders that the `asked` keys open for writing."""
    with editing_either(place, file) as settings:
        add_values(settings, changes)
    for folder in make_folders(load(place).files, file, asked):
        if not quiet:
            say(f"Made the folder {tilde(folder, place.home)}.")
