"""`pinfold ticket`: a worktree and a branch for one piece of unattended work."""

from __future__ import annotations

import json
import os
import re
import shlex
import sys

import click

from sandbox_core.claude.protocol import STATUS
from sandbox_core.claude.supervisor import running_sessions
from sandbox_core.cli.invocation import outside_the_sandbox
from sandbox_core.config.loader import ENABLED, load
from sandbox_core.credentials.collecting.entry import MAX_SECRET, MIN_SECRET
from sandbox_core.git.tickets import Ticket
from sandbox_core.host import ticket_credentials
from sandbox_core.host.place import Place
from sandbox_core.host.run_folders import running_in
from sandbox_core.host.ticket_credentials import TicketCredential
from sandbox_core.policy.decision import PinfoldError, printable
from sandbox_core.policy.hosts import HostPattern
from sandbox_core.policy.model import Policy
from sandbox_core.setup.enabling import ensure_prefix

_json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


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
@_json_option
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
    credentials = _credentials(variables, hosts)
    warnings = ticket.start(base or "HEAD")
    try:
        place = Place.find(ticket.folder, os.environ)
        ticket_credentials.keep(place.folders, place.root, credentials)
        policy = load(place)
        _require_team(policy)
        _require_usable(policy, credentials)
        ensure_prefix(place)
    except (PinfoldError, OSError):
        _finish(ticket, force=True)  # Claude Code would run there unconfined
        raise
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
@_json_option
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
@_json_option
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
    _finish(ticket, force=force)
    _report(ticket, folder, as_json, printable(f"Finished {name}, and removed {folder}."))


def _finish(ticket: Ticket, *, force: bool) -> None:
    ticket.finish(force=force)
    # With the worktree gone, this is the folder that it was made in, even if it was moved.
    ticket_credentials.forget(ticket.place.folders, ticket.folder)


def _credentials(variables: tuple[str, ...], hosts: tuple[str, ...]) -> list[TicketCredential]:
    if bool(variables) != bool(hosts):
        raise click.UsageError("--credential and --host go together.")
    if len(set(variables)) > 1 and len(set(hosts)) > 1:
        raise click.UsageError("Give one credential for several hosts, or several for one host.")
    named = tuple(dict.fromkeys(map(_host, hosts)))
    return [TicketCredential(name, named, _value_of(name)) for name in dict.fromkeys(variables)]


def _host(text: str) -> str:
    try:
        pattern = HostPattern.parse(text)
    except ValueError as error:
        raise click.UsageError(f"--host takes a host, as api.example.com: {error}.") from None
    if pattern.wild:
        raise click.UsageError("--host takes one host. Repeat it for several.")
    return str(pattern)


def _value_of(name: str) -> str:
    # Neither message repeats the word, which may be the secret itself.
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise click.UsageError("--credential takes a variable's name, never its value.")
    if (value := os.environ.get(name)) is None:
        raise click.UsageError("--credential names a variable that is not set. Export it first.")
    if not (len(value.strip()) >= MIN_SECRET and len(value) <= MAX_SECRET):
        limits = f"{MIN_SECRET} to {MAX_SECRET} characters"
        raise PinfoldError(f"no ticket was started: to be masked, {name} must hold {limits}.")
    if value != value.encode(errors="replace").decode():
        raise PinfoldError(f"no ticket was started: to be masked, {name} must be UTF-8 text.")
    return value


def _require_usable(policy: Policy, credentials: list[TicketCredential]) -> None:
    """Unattended work should not find out hours later."""
    for credential in credentials:
        masks = (mask for mask in policy.credentials.masks if mask.source == credential.name)
        if not any(mask.value for mask in masks):
            ours = (p for p in policy.problems if p.origin and p.origin.text == credential.name)
            why = "".join(f"\n  {printable(problem.message)}" for problem in ours)
            raise PinfoldError(f"no ticket was started: a rule keeps {credential.name} back.{why}")
        for pattern in map(HostPattern.parse, credential.hosts):
            decision = policy.network.decide(pattern.host, pattern.port or 443)
            if not decision.allowed:
                cause = f"it could not reach {pattern}: {decision.reason}."
                rule = printable(f"  Rule: {decision.origin}") if decision.origin else ""
                raise PinfoldError(f"no ticket was started: {cause}\n{rule}".rstrip())


def _require_team(policy: Policy) -> None:
    if not (policy.enabled and policy.profile == "team"):
        rule = policy.origins.get("pinfold.profile" if policy.enabled else ENABLED)
        raise PinfoldError(
            "no ticket was started: it could not run under the team profile.\n"
            + printable(f"  Rule: {rule}")
        )


def _is_in_use(place: Place) -> bool:
    status = {"hook_event_name": STATUS}
    return any(running_in(place.folders, place.root)) or bool(
        running_sessions.tell_sessions(place, status)
    )


def _ticket(name: str) -> Ticket:
    return Ticket.named(outside_the_sandbox("ticket"), name)


def _report(ticket: Ticket, folder: str, as_json: bool, text: str) -> None:
    fields = {"version": 1, "name": ticket.name, "branch": ticket.branch, "worktree": folder}
    click.echo(json.dumps(fields) if as_json else text)
