"""`pinfold changes`, `accept` and `reject` in a session. The last two need the user's yes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from sandbox_core.policy.decision import PinfoldError
from sandbox_core.policy.proposal import Proposal

if TYPE_CHECKING:
    from sandbox_core.session.session import Session
    from sandbox_core.writes.held.review import Change, Review

VERBS = ("changes", "accept", "reject")
_OPTIONS = {"changes": ("--json",), "accept": ("--yes", "-y"), "reject": ("--yes", "-y")}
_MAX_NAMED = 70


def propose(session: Session, verb: str, words: Sequence[str], cwd: str) -> Proposal:
    from sandbox_core.writes.held import listing
    from sandbox_core.writes.held.review import ONLY_IN_A_TERMINAL, QUARANTINED

    review, found = _named(session, verb, words, cwd)
    if verb == "changes" or not found:
        render = listing.as_json if "--json" in words else listing.as_text
        return Proposal(lambda: (0, session.redact(render(found, session.place))))
    barred = [c for c in found if verb == "accept" and review.is_shared_settings(c)]
    changes = [c for c in found if c not in barred and (verb, c.state) != ("reject", QUARANTINED)]
    if not changes:
        raise PinfoldError(
            ONLY_IN_A_TERMINAL if barred else "only the user empties the quarantine."
        )
    return _proposal(session, verb, changes, {change.path for change in found})


def offer(session: Session, offered: set[str], words: Sequence[str], cwd: str) -> Proposal | None:
    """To accept what is held and not in `offered`, to which it is added."""
    from sandbox_core.writes.held.review import HELD

    review, found = _named(session, "changes", words, cwd)
    held = (c for c in found if c.state == HELD and not review.is_shared_settings(c))
    changes = [change for change in held if change.mark not in offered]
    offered.update(change.mark for change in changes)
    return _proposal(session, "accept", changes, {c.path for c in changes}) if changes else None


def _proposal(session: Session, verb: str, changes: list[Change], paths: set[str]) -> Proposal:
    from sandbox_core.writes.held import listing

    marks = {change.mark for change in changes}
    first = changes[-1].name(session.place)  # the last is a file, where the first may be its folder
    name = first if len(first) <= _MAX_NAMED else f"…{first[-_MAX_NAMED:]}"
    what = f"{listing.count(len(changes))} that commands made ({name}{', …' * (len(changes) > 1)})"
    question = f"pinfold: drop {what}?"
    if verb == "accept":
        question = f"pinfold: apply {what}? What you apply can run OUTSIDE the sandbox."
    shown = listing.diffs(changes, session.place)
    return Proposal(lambda: _carry_out(session, verb, paths, marks), question, shown)


def _carry_out(session: Session, verb: str, paths: set[str], marks: set[str]) -> tuple[int, str]:
    """Only a change that is still as the user saw it is touched."""
    from sandbox_core.writes.held import listing
    from sandbox_core.writes.held.review import ONLY_IN_A_TERMINAL

    review, now = _named(session, verb, (), "/")
    found = [change for change in now if change.path in paths]
    agreed = [change for change in found if change.mark in marks]
    failures = review.accept(agreed, False) if verb == "accept" else review.reject(agreed)
    for change in (change for change in found if change not in agreed):
        is_barred = verb == "accept" and review.is_shared_settings(change)
        cause = ONLY_IN_A_TERMINAL if is_barred else "the user was not shown it as it is now."
        failures.append(f"{change.name(session.place)}: {cause}")
    return int(bool(failures)), listing.outcome(verb, len(found), failures)


def _named(
    session: Session, verb: str, words: Sequence[str], cwd: str
) -> tuple[Review, list[Change]]:
    """Without what the model may not read: a rule can have hidden it since."""
    from sandbox_core.writes.held.review import Review

    paths = [word for word in words if word not in _OPTIONS[verb]]
    if any(path.startswith("-") for path in paths):
        raise PinfoldError(f"the form is: pinfold {verb} [PATH...] [{_OPTIONS[verb][0]}]")
    review, files = Review(session.place), session.policy().files
    return review, [c for c in review.changes(paths, cwd) if files.access(c.path) != "hide"]
