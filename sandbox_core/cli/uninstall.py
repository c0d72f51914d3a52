"""`pinfold uninstall`: revert every project, then remove pinfold."""

from __future__ import annotations

import os
import sys

import click

from sandbox_core.cli.terminal.consent import confirm, say, yes_option
from sandbox_core.config.settings.reader import SettingsError, read_settings
from sandbox_core.config.settings.registry import Registry
from sandbox_core.host.place import PROJECT_FILE, Place
from sandbox_core.host.write_lock import locked
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.policy.patterns import join, tilde
from sandbox_core.setup import installation, team


@click.command("uninstall")
@yes_option
@click.option("--purge", is_flag=True, help="Also delete logs, held changes and undo.")
@click.option("--force", is_flag=True, help="Go on even if some settings cannot be reverted.")
def command(yes: bool, purge: bool, force: bool) -> None:
    """Switch pinfold off in every project, and remove it.

    Your policy stays in the settings. So does one small script, which passes commands through for
    any settings file that still names it.

    \b
    Examples:
      pinfold uninstall
      pinfold uninstall --yes --purge
    """
    place = Place.find(os.getcwd(), os.environ)
    with locked(place.folders):  # fails at once in a sandbox, where the list is hidden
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
