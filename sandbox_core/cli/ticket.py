"""`pinfold ticket`: a worktree and a branch for one piece of unattended work."""

from __future__ import annotations

import json
import os
import shlex
import sys

import click

from sandbox_core.claude.protocol import STATUS
from sandbox_core.claude.supervisor import session_folder
from sandbox_core.cli.invocation import json_option, outside_the_sandbox
from sandbox_core.config.loader import load
from sandbox_core.git.tickets import Ticket
from sandbox_core.host.place import Place
from sandbox_core.host.run_folders import running_in
from sandbox_core.log import logged
from sandbox_core.policy.decision import PinfoldError, printable
from sandbox_core.setup import ticket_lifecycle
from sandbox_core.setup.enabling import ensure_prefix


@click.group("ticket")
def command() -> None:
    """Give a piece of unattended work its own worktree and branch, under the team profile.

    \b
    Examples:
      pinfold ticket start PAY-142 && cd ../app-tickets/PAY-142 && claude
      pinfold ticket push PAY-142
      pinfold ticket finish PAY-142
    """


@command.command()
@click.argument("name")
@click.option("--from", "base", metavar="COMMIT", help="Start here. [default: the project's HEAD]")
@click.option(
    "--credential",
    "variables",
    metavar="NAME",
    multiple=True,
    help="Keep this variable's value for the ticket. Its commands see a stand-in.",
)
@click.option("--host", "hosts", metavar="HOST", multiple=True, help="Where that value may go.")
@json_option
def start(
    name: str, base: str | None, variables: tuple[str, ...], hosts: tuple[str, ...], as_json: bool
) -> None:
    """Make the worktree and the branch ticket/NAME/work, and print the worktree's path last.

    \b
    Examples:
      pinfold ticket start PAY-142 --from origin/main
      pinfold ticket start PAY-142 --credential STAGING_TOKEN --host staging.example.com
    """
    ticket = _ticket(name)
    credentials = ticket_lifecycle.credentials_for(variables, hosts)
    warnings = ticket_lifecycle.start(ticket, base or "HEAD", credentials, ensure_prefix)
    for warning in warnings:
        click.echo(printable(f"Warning: {warning}"), err=True)
    lines = (
        f"Started {name} on the branch {ticket.branch}, under the team profile.",
        *(f"Its own {each.name} goes only to {', '.join(each.hosts)}." for each in credentials),
        f"To work on it, run: cd {shlex.quote(ticket.folder)} && claude",
        ticket.folder,
    )
    _report(ticket, ticket.folder, as_json, "\n".join(map(printable, lines)))


@command.command()
@click.argument("name")
@click.option("--remote", metavar="NAME", help="[default: the only one, else origin]")
@json_option
def push(name: str, remote: str | None, as_json: bool) -> None:
    """Push the ticket's branch and nothing else, never by force. No hook runs.

    \b
    Example:
      pinfold ticket push PAY-142 --remote fork
    """
    ticket = _ticket(name)
    click.echo(ticket.push(remote, os.environ, may_prompt=sys.stdin.isatty()), err=True)
    _report(ticket, ticket.folder, as_json, f"Pushed {ticket.branch}.")


@command.command()
@click.argument("name")
@click.option("--force", is_flag=True, help="Drop unsaved work, even under a running session.")
@json_option
def finish(name: str, force: bool, as_json: bool) -> None:
    """Remove the ticket's worktree, with its ignored files, its branches and its credentials.

    \b
    Example:
      pinfold ticket finish PAY-142
    """
    ticket = _ticket(name)
    folder = ticket.folder
    if not force and _is_in_use(Place.find(folder, os.environ)):
        raise PinfoldError(
            f"refused to finish {name}: a session is still running there.\n"
            f"  End it first, or run: pinfold ticket finish --force {name}"
        )
    ticket_lifecycle.finish(ticket, force=force)
    _report(ticket, folder, as_json, printable(f"Finished {name}, and removed {folder}."))


def _is_in_use(place: Place) -> bool:
    status = {"hook_event_name": STATUS}
    return any(running_in(place.folders, place.root)) or bool(
        session_folder.tell_sessions(place, status)
    )


def _ticket(name: str) -> Ticket:
    place = outside_the_sandbox("ticket")
    with logged(PinfoldError):  # The policy decides whether the user's git may be run.
        load(place)
    return Ticket.named(place, name)


def _report(ticket: Ticket, folder: str, as_json: bool, text: str) -> None:
    fields = {"version": 1, "name": ticket.name, "branch": ticket.branch, "worktree": folder}
    click.echo(json.dumps(fields) if as_json else text)
