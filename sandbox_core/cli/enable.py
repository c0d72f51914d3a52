"""`pinfold enable` and `disable`: switch it on or off for a project, a team or a user."""

from __future__ import annotations

import os
import shlex
import sys

import click

from sandbox_core.claude.supervisor.session_folder import await_reload
from sandbox_core.cli.invocation import here
from sandbox_core.cli.terminal.consent import confirm_if_attended, say, yes_option
from sandbox_core.config.loader import ENABLED, load
from sandbox_core.config.settings.reader import read_settings, value_at
from sandbox_core.config.settings.record import Record
from sandbox_core.config.settings.sources import profile_names
from sandbox_core.host.place import Place
from sandbox_core.host.programs import system_program
from sandbox_core.policy.decision import Problem
from sandbox_core.policy.model import Policy
from sandbox_core.policy.patterns import inside, tilde
from sandbox_core.session.session import Session
from sandbox_core.setup import enabling, plugin, prefix, team


@click.command("enable")
@yes_option
@click.option("--profile", type=click.Choice(profile_names()), help="A ready-made policy.")
@click.option("--team", "for_team", is_flag=True, help="Also write an opt-in to commit.")
@click.option("--source", metavar="URL", help="With --team: the git URL to install pinfold from.")
@click.option("--user", "for_user", is_flag=True, help="Switch it on in all your projects.")
def enable(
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
    place = here()
    if for_user:
        file = tilde(place.user_settings, place.home)
        confirm_if_attended(f"Switch pinfold on in all your projects, through {file}?", yes=yes)
        enable_for_user_and_report(place, profile)
        return
    who = "for everyone who works in" if for_team else "in"
    confirm_if_attended(f"Switch pinfold on {who} {tilde(place.root, place.home)}?", yes=yes)
    if for_team:
        enabling.refuse_against_a_lock(load(place, profile=profile), wanted=True)
        team.share(place, profile=profile, source=source)
    enable_and_report(place, None if for_team else profile)
    if for_team:
        _report_the_commit(place)


def enable_and_report(place: Place, profile: str | None = None) -> None:
    policy = enabling.enable(place, profile=profile)
    root = tilde(place.root, place.home)
    say(f"pinfold is on in {root} (profile {policy.profile}). To undo: pinfold disable")
    if inside(place.home, place.root):
        say("  Commands that start in this folder may write all over your home.")
        say("  To cover each of your projects instead, undo this and run: pinfold enable --user")
    _report(place, place.local_settings, policy)


def enable_for_user_and_report(place: Place, profile: str | None = None) -> None:
    enabling.enable_for_user(place, profile=profile)
    file = tilde(place.user_settings, place.home)
    say(f"pinfold is on in all your projects ({file}). To undo: pinfold disable --user")
    if not (policy := load(place)).enabled:
        say(f"  It stays off here, because of {policy.origins[ENABLED]}.")
    _report(place, place.user_settings, policy)


def _report(place: Place, file: str, policy: Policy) -> None:
    settings = read_settings(file)
    if policy.builtin_forced:
        say(f"  Claude Code's own sandbox confines commands, as {policy.builtin_forced} forces it.")
        say("  pinfold wrote the policy in that sandbox's keys, and guards the file tools.")
    elif Record(settings).changed(enabling.BUILTIN):
        name = tilde(file, place.home)
        say(f"  Set sandbox.enabled to false in {name}, since the two sandboxes cannot nest.")
    if chained := value_at(settings, prefix.CHAINED_KEY):
        say(f"  Your earlier shell prefix is kept, and chained: {chained}")
    for problem in _problems(place, policy):
        say(f"  Note: {problem}")
    if outdated := plugin.outdated(place):
        say(f"  Tool calls will be refused: {outdated}")
    if obstacle := plugin.obstacle(place):
        say(f"  The file tools are not guarded yet: {obstacle}")
    if sys.platform == "linux" and not (policy.bwrap_path or system_program("bwrap")):
        say("  No command can run yet: install the bubblewrap package.")


def _problems(place: Place, policy: Policy) -> tuple[Problem, ...]:
    """Return the policy's problems. Only a session can find those of a limit on git."""
    if not policy.enabled or "pinfold.gitAccess" not in policy.origins:
        return policy.problems
    with Session.temporary(place, os.environ) as session:
        return session.policy().problems


def _report_the_commit(place: Place) -> None:
    file = shlex.quote(os.path.relpath(place.project_settings, place.start))
    say("To opt your teammates in, and to stop tool calls for one who lacks pinfold, commit:")
    say(f"  git add {'--force ' if team.is_ignored(place) else ''}{file}")
    if source := team.shared_source(place):
        say(f"They are told to install it from {source} (--source changes that).")
    else:
        say("To tell them where to get pinfold, run this again with --source URL.")


@click.command("disable")
@click.option("--yes", "-y", is_flag=True, hidden=True, expose_value=False)
@click.option("--team", "for_team", is_flag=True, help="Also remove the committed opt-in.")
@click.option("--user", "for_user", is_flag=True, help="Undo `pinfold enable --user`.")
def disable(for_team: bool, for_user: bool) -> None:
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
    place = here()
    if for_user:
        enabling.disable_for_user(place)
        say("pinfold is now on only in projects that you or their team enabled.")
        return
    if for_team:
        enabling.refuse_against_a_lock(load(place), wanted=False)
        team.unshare(place)
        say(f"Commit {tilde(place.project_settings, place.home)} to switch it off for everyone.")
    overridden = enabling.disable(place, lambda: await_reload(place))
    say(f"pinfold is off in {tilde(place.root, place.home)}. Your policy is kept for next time.")
    if overridden:
        local = tilde(place.local_settings, place.home)
        say(f"  Other settings opt in, so pinfold.enabled is false in {local}.")
