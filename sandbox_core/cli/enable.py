"""`pinfold enable`: switch it on for a project, a team or a person."""

from __future__ import annotations

import os

import click

from sandbox_core.cli.consent import confirm, say, yes_option
from sandbox_core.config import enabling, personal, plugin, prefix, team
from sandbox_core.config.files import read_settings
from sandbox_core.config.loader import load
from sandbox_core.config.place import Place
from sandbox_core.config.record import Record
from sandbox_core.config.writer import value_at
from sandbox_core.policy.model import Policy
from sandbox_core.policy.patterns import tilde


@click.command("enable")
@yes_option
@click.option("--profile", metavar="NAME", help="default, offline, strict, team or planner.")
@click.option("--team", "for_team", is_flag=True, help="Also write an opt-in to commit.")
@click.option("--source", metavar="URL", help="With --team: the git URL to install pinfold from.")
@click.option("--user", "for_user", is_flag=True, help="Switch it on in all your projects.")
def command(
    yes: bool, profile: str | None, for_team: bool, source: str | None, for_user: bool
) -> None:
    """Switch pinfold on in this project.

    It changes .claude/settings.local.json, which git is told to ignore. Your own keys stay, and
    `pinfold disable` takes out what was added.

    \b
    Examples:
      pinfold enable --yes
      pinfold enable --profile offline
      pinfold enable --team --source https://git.example.com/tools/pinfold.git
      pinfold enable --user
    """
    if for_team and for_user:
        raise click.UsageError("Choose one of --team and --user.")
    if source and not for_team:
        raise click.UsageError("--source goes with --team.")
    place = Place.find(os.getcwd(), os.environ)
    if for_user:
        file = tilde(place.user_settings, place.home)
        confirm(f"Switch pinfold on in all your projects, through {file}?", yes=yes)
        personal.enable_for_user(place, profile=profile)
        say(f"pinfold is on in all your projects ({file}). To undo: pinfold disable --user")
        _report(place, place.user_settings, load(place))
        return
    who = "for everyone who works in" if for_team else "in"
    confirm(f"Switch pinfold on {who} {tilde(place.root, place.home)}?", yes=yes)
    if for_team:
        enabling.refuse_against_a_lock(load(place, profile=profile), wanted=True)
        team.share(place, profile=profile, source=source)
        say(f"Commit {tilde(place.project_settings, place.home)}: it opts your teammates in,")
        say("and stops tool calls, with the install command, for one who lacks pinfold.")
    enable_and_report(place, None if for_team else profile)


def enable_and_report(place: Place, profile: str | None = None) -> None:
    policy = enabling.enable(place, profile=profile)
    root = tilde(place.root, place.home)
    say(f"pinfold is on in {root} (profile {policy.profile}). To undo: pinfold disable")
    _report(place, place.local_settings, policy)


def _report(place: Place, file: str, policy: Policy) -> None:
    settings = read_settings(file)
    if policy.builtin_forced:
        say(f"  Claude Code's own sandbox confines commands, as {policy.builtin_forced} forces it.")
        say("  pinfold wrote the policy in that sandbox's keys, and guards the file tools.")
    elif value_at(settings, enabling.BUILTIN) is not Record(settings).users_value(enabling.BUILTIN):
        say("  Set sandbox.enabled to false there, since the two sandboxes cannot nest.")
    if chained := value_at(settings, prefix.CHAINED_KEY):
        say(f"  Your earlier shell prefix is kept, and chained: {chained}")
    for problem in policy.problems:
        say(f"  Not in force: {problem}")
    if not plugin.registered(place.config_dir):
        say("  Claude Code does not have the plugin yet. To add it, run: pinfold install")
