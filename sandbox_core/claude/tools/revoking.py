"""Ending a grant, saved or not."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from sandbox_core.claude.tools import grant_requests
from sandbox_core.policy.decision import printable
from sandbox_core.policy.grants import Grant
from sandbox_core.policy.patterns import tilde
from sandbox_core.policy.proposal import Proposal
from sandbox_core.setup import enabling

if TYPE_CHECKING:
    from sandbox_core.session.session import Session

USAGE = "pinfold revoke host|read|write TARGET"


def propose(session: Session, words: Sequence[str], cwd: str) -> Proposal:
    """It opens nothing, but may change the user's settings, so they are asked."""
    grants = grant_requests.parse_grants([word for word in words if word != "--"], cwd, USAGE)

    def carry_out() -> tuple[int, str]:
        outcomes = [outcome(session, grant, revoke(session, grant)) for grant in grants]
        return max(status for status, _ in outcomes), "\n".join(text for _, text in outcomes)

    named = " and ".join(_named(session, grant) for grant in grants)
    return Proposal(carry_out, printable(f"pinfold: revoke {named}, saved or not?"))


def revoke(session: Session, grant: Grant) -> bool:
    """Whether there was such a grant."""
    was_saved = enabling.forget_grant(session.place, grant, session.settings().network)
    return session.revoke(grant) or was_saved


def outcome(session: Session, grant: Grant, found: bool) -> tuple[int, str]:
    """The exit status is 0 only if it was granted, and is now shut."""
    if found:
        session.audit.record("revocation", grant=grant.kind, target=grant.target)
    named, now = (
        _named(session, grant),
        grant_requests.standing(session, grant._replace(read_only=grant.kind == "host")),
    )
    text = f"Revoked {named}." if found else f"There is no grant of {named}."
    if now.allowed:
        text += f" It is still open, since {now.reason}{f': {now.origin}' if now.origin else ''}."
    return int(now.allowed or not found), printable(text)


def _named(session: Session, grant: Grant) -> str:
    if grant.kind == "host":
        return f"the host {grant.target}"
    return f"{grant.kind} access to {tilde(grant.target, session.place.home)}"
