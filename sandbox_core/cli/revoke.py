"""`pinfold revoke`, in the user's own terminal. In a session, the gate answers it instead."""

from __future__ import annotations

import os
import sys

import click

from sandbox_core.claude.protocol import REVOKE, STATUS
from sandbox_core.claude.supervisor import running_sessions
from sandbox_core.claude.tools import grant_requests, revoking
from sandbox_core.cli.terminal.unconfined import insist_on_outside
from sandbox_core.host.place import Place
from sandbox_core.host.run_folders import running_in
from sandbox_core.policy.decision import printable
from sandbox_core.policy.grants import Grant
from sandbox_core.session.additions import Additions
from sandbox_core.session.session import Session
from sandbox_core.setup import enabling

_KEPT = "{} stays open to a session that began before pinfold was upgraded. Restart that session."


@click.command("revoke")
@click.argument("kind", type=click.Choice(["host", "read", "write"]))
@click.argument("targets", nargs=-1, required=True, metavar="TARGET...")
def command(kind: str, targets: tuple[str, ...]) -> None:
    """End a grant, saved or not, and cut its connections.

    It exits with 1 if there was none, or if another rule keeps the target open.

    \b
    Examples:
      pinfold revoke host api.example.com
      pinfold revoke write ~/reports
    """
    insist_on_outside("revoke")
    place = Place.find(os.getcwd(), os.environ)
    grants = [grant_requests.parse_grant(kind, target, place.start) for target in targets]
    worst = 0
    with Session.temporary(place, os.environ) as session:
        for grant in grants:
            if was_saved := revoking.revoke(session, grant):
                enabling.sync(place, session.settings())
            found = _tell_sessions(place, grant) or was_saved
            if _is_still_granted(place, grant):
                status, text = 1, printable(_KEPT.format(grant.target))
            else:
                status, text = revoking.outcome(session, grant, found)
            click.echo(text)
            worst = max(worst, status)
    sys.exit(worst)


def _tell_sessions(place: Place, grant: Grant) -> bool:
    runs = [Additions(folder).revoke(grant) for folder in running_in(place.folders, place.root)]
    event = {"hook_event_name": REVOKE, "kind": grant.kind, "target": grant.target}
    replies = running_sessions.tell_sessions(place, event)
    return any(runs) or any(reply.get("revoked") for reply in replies)


def _is_still_granted(place: Place, grant: Grant) -> bool:
    """The first release's supervisor cannot take a grant back."""
    replies = running_sessions.tell_sessions(place, {"hook_event_name": STATUS})
    earlier = (reply for reply in replies if "revoked" not in reply)
    return any([grant.kind, grant.target] in reply.get("grants", ()) for reply in earlier)
