"""Starts a ticket with its credentials and its sandbox, or not at all, and ends all of that."""

from __future__ import annotations

import os
import re
from collections.abc import Callable

from sandbox_core.config.loader import ENABLED, load
from sandbox_core.credentials.collecting.entry import MAX_SECRET, MIN_SECRET
from sandbox_core.git.tickets import Ticket
from sandbox_core.host import ticket_credentials
from sandbox_core.host.place import Place
from sandbox_core.host.ticket_credentials import TicketCredential
from sandbox_core.policy.decision import PinfoldError, printable
from sandbox_core.policy.hosts import HostPattern
from sandbox_core.policy.model import Policy


def start(
    ticket: Ticket,
    base: str,
    credentials: list[TicketCredential],
    enable: Callable[[Place], object],
) -> list[str]:
    """Make the worktree at `base`, have `enable` switch pinfold on there, and return warnings."""
    warnings = ticket.start(base)
    try:
        place = Place.find(ticket.folder, os.environ)
        ticket_credentials.keep(place.folders, place.root, credentials)
        policy = load(place)
        _require_team(policy)
        _require_usable(policy, credentials)
        enable(place)
    except (PinfoldError, OSError):
        finish(ticket, force=True)  # Claude Code would run unconfined in what was left.
        raise
    return warnings


def finish(ticket: Ticket, *, force: bool) -> None:
    ticket.finish(force=force)
    # With the worktree gone, this is the folder that it was made in, even if it was moved.
    ticket_credentials.forget(ticket.place.folders, ticket.folder)


def credentials_for(variables: tuple[str, ...], hosts: tuple[str, ...]) -> list[TicketCredential]:
    """Take each variable's value from the environment, to be sent only to `hosts`."""
    if bool(variables) != bool(hosts):
        raise PinfoldError("--credential and --host go together.")
    if len(set(variables)) > 1 and len(set(hosts)) > 1:
        raise PinfoldError("give one credential for several hosts, or several for one host.")
    named = tuple(dict.fromkeys(map(_host, hosts)))
    return [TicketCredential(name, named, _value_of(name)) for name in dict.fromkeys(variables)]


def _host(text: str) -> str:
    try:
        pattern = HostPattern.parse(text)
    except ValueError as error:
        raise PinfoldError(f"--host takes a host, as api.example.com: {error}.") from None
    if pattern.wild:
        raise PinfoldError("--host takes one host. Repeat it for several.")
    return str(pattern)


def _value_of(name: str) -> str:
    # Neither message repeats the word, which may be the secret itself.
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise PinfoldError("--credential takes a variable's name, never its value.")
    if (value := os.environ.get(name)) is None:
        raise PinfoldError("--credential names a variable that is not set. Export it first.")
    if not (len(value.strip()) >= MIN_SECRET and len(value) <= MAX_SECRET):
        limits = f"{MIN_SECRET} to {MAX_SECRET} characters"
        raise PinfoldError(f"no ticket was started: to be masked, {name} must hold {limits}.")
    if value != value.encode(errors="replace").decode():
        raise PinfoldError(f"no ticket was started: to be masked, {name} must be UTF-8 text.")
    return value


def _require_usable(policy: Policy, credentials: list[TicketCredential]) -> None:
    """Refuse a credential that could not be used, or unattended work would fail hours later."""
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
