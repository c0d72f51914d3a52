"""`pinfold disable`: take out what `enable` added."""

from __future__ import annotations

import os

import click

from sandbox_core.cli.terminal.consent import say
from sandbox_core.config.loader import load
from sandbox_core.host.place import Place
from sandbox_core.policy.patterns import tilde
from sandbox_core.setup import enabling, personal, team


@click.command("disable")
@click.option("--yes", "-y", is_flag=True, hidden=True, expose_value=False)
@click.option("--team", "for_team", is_flag=True, help="Also remove the committed opt-in.")
@click.option("--user", "for_user", is_flag=True, help="Undo `pinfold enable --user`.")
def command(for_team: bool, for_user: bool) -> None:
    """Switch pinfold off in this project, in running sessions too.

    Your policy and profile stay in the settings, for the next `pinfold enable`.

    \b
    Examples:
      pinfold disable
      pinfold disable --team
      pinfold disable --user
    """
    if for_team and for_user:
        raise click.UsageError("Choose one of --team and --user.")
    place = Place.find(os.getcwd(), os.environ)
    if for_user:
        personal.disable_for_user(place)
        say("pinfold is now on only in projects that you or their team enabled.")
        return
    if for_team:
        enabling.refuse_against_a_lock(load(place), wanted=False)
        team.unshare(place)
        say(f"Commit {tilde(place.project_settings, place.home)} to switch it off for everyone.")
    overridden = enabling.disable(place)
    say(f"pinfold is off in {tilde(place.root, place.home)}. Your policy is kept for next time.")
    if overridden:
        local = tilde(place.local_settings, place.home)
        say(f"  Other settings opt in, so pinfold.enabled is false in {local}.")
