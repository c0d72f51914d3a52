"""`pinfold allow`, in the user's own terminal. In a session, the gate answers it instead."""

from __future__ import annotations

import os

import click

from sandbox_core.claude.protocol import GRANT, STATUS
from sandbox_core.claude.supervisor import running_sessions
from sandbox_core.claude.tools import grant_requests
from sandbox_core.host.place import Place
from sandbox_core.host.run_folders import running_in
from sandbox_core.policy.decision import PinfoldError, printable
from sandbox_core.policy.grants import Grant
from sandbox_core.session.additions import Additions
from sandbox_core.session.environment import MARK
from sandbox_core.session.reachable import cannot_be_made, make_granted
from sandbox_core.session.session import Session
from sandbox_core.setup import enabling

_INSIDE = (
    "nothing in the sandbox can open it.\n"
    "  In Claude Code, run `pinfold allow ...` alone, as the whole command: the user is asked.\n"
    "  Otherwise, the user runs it in their own terminal."
)
_NO_SESSION = "no session is running in this project. To keep it, add --save."
_REFUSED = (
    "{} running session(s) did not take {}: their own --settings rule it out, or they began before "
    "pinfold was upgraded, and need a restart."
)


@click.command("allow")
@click.argument("kind", type=click.Choice(["host", "read", "write"]))
@click.argument("targets", nargs=-1, required=True, metavar="TARGET...")
@click.option("--save", is_flag=True, help="Keep it in the project's local settings.")
@click.option("--read-only", is_flag=True, help="Of a host: only GET, HEAD and git fetch.")
def command(kind: str, targets: tuple[str, ...], save: bool, read_only: bool) -> None:
    """Open a host or a path to this project's running sessions.

    \b
    Examples:
      pinfold allow host api.example.com
      pinfold allow host localhost:5432 --save
      pinfold allow host docs.example.com --read-only
      pinfold allow write ~/reports
    """
    if MARK in os.environ:
        raise PinfoldError(_INSIDE)
    place = Place.find(os.getcwd(), os.environ)
    grants = [grant_requests.parse_grant(kind, target, place.start) for target in targets]
    if read_only:
        grants = [grant_requests.for_reads(grant) for grant in grants]
    with Session.temporary(place, os.environ) as session:
        for grant in grants:
            grant_requests.check(session, grant)
        for grant in grants:
            what = grant_requests.opens(session, grant)
            files = session.policy().files
            listed = grant.kind == "write" and files.access(grant.target) == "write"
            if listed and not save and cannot_be_made(grant.target, files):
                make_granted(grant.target, files)
                click.echo(printable(f"Made {grant.target}, which the settings already open."))
                continue
            if save:
                grant_requests.apply(session, grant, save=True)
                enabling.sync(place, session.settings())
            count, refusing = _tell_sessions(place, grant)
            refusal = printable(_REFUSED.format(refusing, grant.target)) if refusing else ""
            if not (count or save):
                raise PinfoldError(refusal or _NO_SESSION)
            sessions = f"{count} running session{'s' * (count != 1)}"
            span = f"Saved in {place.local_settings}." if save else f"This lasts for {sessions}."
            click.echo(printable(f"Commands and tools may now {what}. {span}"))
            if refusal:
                click.echo(f"But {refusal}")


def _tell_sessions(place: Place, grant: Grant) -> tuple[int, int]:
    """How many took it, and how many did not."""
    # A program under `pinfold run` keeps the files that it started with, but can gain a host.
    runs = list(running_in(place.folders, place.root)) if grant.kind == "host" else []
    for folder in runs:
        Additions(folder).grant(grant)
    kind = grant_requests.HOST_FOR_READS if grant.read_only else grant.kind
    event = {"hook_event_name": GRANT, "kind": kind, "target": grant.target}
    taking = len(running_sessions.tell_sessions(place, event))  # one that refuses gives no reply
    running = len(running_sessions.tell_sessions(place, {"hook_event_name": STATUS}))
    return len(runs) + taking, max(running - taking, 0)
