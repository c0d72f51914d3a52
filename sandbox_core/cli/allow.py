"""`pinfold allow` and `revoke`: for one session, or from a terminal for all of the project's."""

from __future__ import annotations

from typing import TYPE_CHECKING, get_args

import click

from sandbox_core.claude.protocol import GRANT, REVOKE, STATUS
from sandbox_core.claude.supervisor.session_folder import tell_sessions
from sandbox_core.claude.tools import grant_requests
from sandbox_core.cli.invocation import Invocation, SharedVerb
from sandbox_core.host.place import Place
from sandbox_core.host.run_folders import running_in
from sandbox_core.policy.decision import PinfoldError, printable
from sandbox_core.policy.grants import PATH_KINDS, Grant, GrantKind
from sandbox_core.policy.patterns import tilde
from sandbox_core.policy.proposal import Proposal
from sandbox_core.session.additions import Additions
from sandbox_core.session.reachable import cannot_be_made, make_granted
from sandbox_core.setup import enabling
from sandbox_core.setup.saved_grants import forget_grant

if TYPE_CHECKING:
    from sandbox_core.session.session import Session


def _require_targets(
    context: click.Context, argument: click.Parameter, targets: tuple[str, ...]
) -> tuple[str, ...]:
    if not (targets or context.resilient_parsing or context.params.get("kind") == "containers"):
        raise click.MissingParameter(ctx=context, param=argument)
    return targets


_kind_argument = click.argument("kind", type=click.Choice(get_args(GrantKind)))
_targets_argument = click.argument(
    "targets", nargs=-1, metavar="TARGET...", callback=_require_targets
)


@click.command(cls=SharedVerb)
@_kind_argument
@_targets_argument
@click.option("--save", is_flag=True, help="Keep it in the project's local settings.")
@click.option("--read-only", is_flag=True, help="Of a host: only GET, HEAD and git fetch.")
@click.option("--file", "makes", flag_value="file", help="Make a missing path as a file.")
@click.option("--folder", "makes", flag_value="folder", help="Make a missing path as a folder.")
def allow(
    invocation: Invocation,
    kind: str,
    targets: tuple[str, ...],
    save: bool,
    read_only: bool,
    makes: str | None,
) -> Proposal:
    """Open a host, path, variable or socket, or containers.

    \b
    Examples:
      pinfold allow host api.example.com
      pinfold allow host localhost:5432 --save
      pinfold allow host localhost:8000-8010
      pinfold allow host docs.example.com --read-only
      pinfold allow write ~/reports
      pinfold allow variable DJANGO_SECRET_KEY
      pinfold allow socket /run/postgresql/.s.PGSQL.5432
      pinfold allow containers --save
    """
    if read_only and kind != "host":
        raise PinfoldError("--read-only is for hosts. For a path, run: pinfold allow read PATH")
    if makes and kind != "write":
        raise PinfoldError(f"--{makes} is for: pinfold allow write PATH")
    grants = [
        each._replace(read_only=read_only, makes=makes or "")
        for each in _grants(invocation, kind, targets)
    ]
    session = invocation.session()
    for grant in grants:
        grant_requests.check(session, grant)
    if not (save or invocation.in_terminal):  # A terminal cannot tell what each session has.
        grants = [grant for grant in grants if not grant_requests.standing(session, grant).allowed]
    if not grants:
        return Proposal.saying("pinfold: that is allowed already.")
    apply = _open_to_the_project if invocation.in_terminal else grant_requests.apply
    return Proposal(
        lambda: (0, "\n".join(apply(session, grant, save) for grant in grants)),
        grant_requests.effect(session, grants, save),
        remarks=tuple(grant_requests.remarks(session, grants)),
        grants=tuple(grants),
        spelled_out=True,
    )


@click.command(cls=SharedVerb)
@_kind_argument
@_targets_argument
def revoke(invocation: Invocation, kind: str, targets: tuple[str, ...]) -> Proposal:
    """End a grant, saved or not, and cut its connections.

    It exits with 1 if there was none, or if another rule keeps the target open.

    \b
    Examples:
      pinfold revoke host api.example.com
      pinfold revoke write ~/reports
    """
    grants = _grants(invocation, kind, targets)

    def carry_out() -> tuple[int, str]:
        statuses, lines = zip(*(_revoke(invocation, grant) for grant in grants), strict=True)
        return max(statuses), "\n".join(lines)

    # This opens nothing, but it may change the user's settings, so they are asked.
    named = " and ".join(_named(grant, invocation.place) for grant in grants)
    question = printable(f"pinfold: revoke {named}, saved or not?")
    return Proposal(carry_out, question, spelled_out=True)


def _grants(invocation: Invocation, kind: str, targets: tuple[str, ...]) -> list[Grant]:
    parsed = (grant_requests.parse_grant(kind, each, invocation.cwd) for each in targets or [""])
    grants = [*dict.fromkeys(parsed)]
    if len(grants) > grant_requests.MAX_AT_ONCE and not invocation.in_terminal:
        raise PinfoldError(f"ask for at most {grant_requests.MAX_AT_ONCE} at a time.")
    return grants


def _open_to_the_project(session: Session, grant: Grant, save: bool) -> str:
    """Give a grant to each running session of the project, and return what to tell the user."""
    place, files = session.place, session.policy().files
    is_listed = grant.kind == "write" and files.access(grant.target) == "write"
    if save:
        grant_requests.apply(session, grant, save=True)
        enabling.sync(place, session.settings())
    elif is_listed and cannot_be_made(grant.target, files):
        make_granted(grant, files)
        return printable(f"Made {grant.target}, which the settings already open.")
    # A program under `pinfold run` keeps the files that it started with, but can gain a host.
    runs = list(running_in(place.folders, place.root)) if grant.kind == "host" else []
    for folder in runs:
        Additions(folder).grant(grant)
    kind = grant_requests.HOST_FOR_READS if grant.read_only else grant.kind
    event = {"hook_event_name": GRANT, "kind": kind, "target": grant.target, "makes": grant.makes}
    taking = len(tell_sessions(place, event))  # A session that refuses gives no reply.
    refusing = max(len(tell_sessions(place, {"hook_event_name": STATUS})) - taking, 0)
    refusal = printable(
        f"{refusing} running session(s) did not take {grant.target or grant.kind}: their own "
        "--settings rule it out, or they need a restart."
    )
    if not ((count := len(runs) + taking) or save):
        no_session = "no session is running in this project. To keep it, add --save."
        raise PinfoldError(refusal if refusing else no_session)
    sessions = f"{count} running session{'s' * (count != 1)}"
    text = grant_requests.opened(session, grant, save, sessions)
    return f"{text}\nBut {refusal}" if refusing else text


def _revoke(invocation: Invocation, grant: Grant) -> tuple[int, str]:
    """End one grant. The exit status is 0 only if it was granted, and is now shut."""
    session, place = invocation.session(), invocation.place
    was_saved = forget_grant(place, grant, session.settings().network)
    found = session.revoke(grant) or was_saved
    if invocation.in_terminal:
        if was_saved:
            enabling.sync(place, session.settings())
        runs = [Additions(folder).revoke(grant) for folder in running_in(place.folders, place.root)]
        event = {"hook_event_name": REVOKE, "kind": grant.kind, "target": grant.target}
        found = any((found, *runs, *(r.get("revoked") for r in tell_sessions(place, event))))
    if found:
        session.audit.record("revocation", grant=grant.kind, target=grant.target)
    named = _named(grant, place)
    text = f"Revoked {named}." if found else f"There is no grant of {named}."
    # A host that can still be read from counts as open.
    now = grant_requests.standing(session, grant._replace(read_only=grant.kind == "host"))
    if now.allowed:
        text += f" It is still open, since {now.reason}{f': {now.origin}' if now.origin else ''}."
    return int(now.allowed or not found), printable(text)


def _named(grant: Grant, place: Place) -> str:
    target = tilde(grant.target, place.home) if grant.kind in PATH_KINDS else grant.target
    if grant.kind in ("read", "write"):
        return f"{grant.kind} access to {target}"
    return f"the {grant.kind} {target}" if target else grant.kind
