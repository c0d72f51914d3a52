"""`pinfold install` and `uninstall`: register the plugin and the entry, or take both away."""

from __future__ import annotations

import os
import sys
from pathlib import Path

import click

from sandbox_core.cli.enable import enable_and_report
from sandbox_core.cli.invocation import here
from sandbox_core.cli.terminal.consent import confirm, say, yes_option
from sandbox_core.config.settings.reader import SettingsError, read_settings
from sandbox_core.config.settings.registry import Registry
from sandbox_core.doctor.examination import live_check
from sandbox_core.fs.links import real_path
from sandbox_core.host.folders import ASSETS, PACKAGE
from sandbox_core.host.place import PROJECT_FILE, Place
from sandbox_core.host.programs import system_program
from sandbox_core.host.write_lock import locked
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.policy.patterns import join, tilde
from sandbox_core.setup import installation, plugin, team


@click.command("install")
@click.argument("project", required=False, type=click.Path(exists=True, file_okay=False))
@click.option("--from-plugin", is_flag=True, hidden=True)
def install(project: str | None, from_plugin: bool) -> None:
    """Add the plugin to Claude Code, running from this Python environment.

    It is safe to run again, also while sessions are open. Given a PROJECT, it enables pinfold
    there and checks that the sandbox refuses a write outside, a key and a host.

    \b
    Examples:
      pinfold install
      pinfold install ~/work/app
    """
    place = Place.find(project or os.getcwd(), os.environ)
    is_in_use = installation.install_files(place)
    say(f"pinfold is installed in {tilde(str(place.folders.data), place.home)}.")
    if PACKAGE.parent == ASSETS:
        say(f"  It runs from the checkout {ASSETS}. For a copy of its own, run ./install.sh there.")
    left = [] if from_plugin else _register(place, is_in_use=is_in_use)
    if is_in_use:
        left.append(
            "Restart the open sessions. Until then they stay confined, and may refuse calls."
        )
    left += _missing(place)
    if not project:
        if not from_plugin and (outdated := plugin.outdated(place)):  # `enable` says it too.
            left.append(outdated)
        left.append("In a project, run: pinfold enable")
    else:
        enable_and_report(place)
    if left:
        say("Left to do:")
    for step in left:
        say(f"  {step}")
    if project and not live_check(place, say):
        sys.exit(1)


def _register(place: Place, *, is_in_use: bool) -> list[str]:
    claude = plugin.find_claude(place)
    if claude is None:
        return ["Install Claude Code, then add the plugin to it: pinfold install"]
    Registry.of_config_dirs(place.folders).add(place.config_dir)
    plugin.register(claude, place)
    # A session that is open keeps its supervisor, which may not know the new hooks' events.
    reload = "" if is_in_use else " Sessions that are open now get it with /reload-plugins."
    say(f"Claude Code has the plugin.{reload}")
    return []


def _missing(place: Place) -> list[str]:
    steps = []
    link = installation.command_link(place)
    if installation.owns_command(place):
        if real_path(link.parent) not in map(real_path, os.get_exec_path()):
            steps.append('Put the command on PATH: export PATH="$HOME/.local/bin:$PATH"')
    elif not Path(real_path(link)).is_relative_to(sys.prefix):
        steps.append(f"{link} is another program. Remove it, and install again.")
    if sys.platform == "linux" and not system_program("bwrap"):
        steps.append("Install the bubblewrap package. No command runs in the sandbox without it.")
    return steps


@click.command("uninstall")
@yes_option
@click.option("--purge", is_flag=True, help="Also delete logs, held changes, undo and volumes.")
@click.option("--force", is_flag=True, help="Go on even if some settings cannot be reverted.")
def uninstall(yes: bool, purge: bool, force: bool) -> None:
    """Switch pinfold off in every project, and remove it.

    Your policy stays in the settings. So does one small script, which passes commands through for
    any settings file that still names it.

    \b
    Examples:
      pinfold uninstall
      pinfold uninstall --yes --purge
    """
    place = here()
    with locked(place.folders):  # This fails at once in a sandbox, where the list is hidden.
        projects = Registry.of_projects(place.folders).read()
    question = f"Remove pinfold, and switch it off in {len(projects)} project(s)?"
    confirm(question, yes=yes or not sys.stdin.isatty(), default=False)
    failures = list(installation.revert_everything(place))
    if failures and not force:
        fix = "Mend that and run `pinfold uninstall` again, or add --force."
        raise PinfoldError("\n  ".join(["it is still installed, because:", *failures, fix]))
    installation.remove_files(place, purge=purge)
    say("pinfold is uninstalled. Restart any Claude Code session that is open.")
    for failure in failures:
        say(f"  Not reverted: {failure}")
    for root in filter(_requires_pinfold, projects):
        say(f"  The team of {tilde(root, place.home)} requires pinfold, so tool calls stop there.")
    if place.folders.private.exists():
        kept = tilde(str(place.folders.private), place.home)
        say(f"  Audit logs, held changes and undo's copies are kept in {kept}.")
    if os.path.exists(sys.prefix):
        say(f"  The Python package in {sys.prefix} stays. Remove it as you installed it.")


def _requires_pinfold(root: str) -> bool:
    try:
        return team.has_guard(read_settings(join(root, PROJECT_FILE)))
    except SettingsError:
        return False
