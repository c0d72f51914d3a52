"""Accepting and rejecting held changes: the question to the user, and what a yes does."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Literal

from sandbox_core.host.place import Place
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.policy.proposal import Proposal
from sandbox_core.writes.held import listing
from sandbox_core.writes.held.review import HELD, ONLY_IN_A_TERMINAL, AcceptRecorder, Change, Review

Verb = Literal["accept", "reject"]
_MAX_NAMED = 70


def find(
    place: Place, may_show: Callable[[str], bool], names: Sequence[str] = (), cwd: str = "/"
) -> list[Change]:
    """Return the changes at or below `names`, or all, leaving out what a rule has hidden since."""
    return [c for c in Review(place).changes(names, cwd) if c.is_masked or may_show(c.path)]


def propose(
    place: Place,
    verb: Verb,
    found: Sequence[Change],
    recorded: AcceptRecorder,
    *,
    in_terminal: bool,
) -> Proposal:
    """Return the question for `found`. In a session, it leaves out the shared settings."""
    if not found:
        return Proposal.saying(listing.NOTHING)
    shown = [c for c in found if in_terminal or not _needs_a_terminal(place, verb, c)]
    if not shown:
        raise PinfoldError(ONLY_IN_A_TERMINAL)

    def carry_out() -> tuple[int, str]:
        review = Review(place)
        agreed, left = (shown, []) if in_terminal else _still_as_shown(place, verb, found, shown)
        # Claude Code sets this for all that it starts, such as a command that left the sandbox.
        by_the_user = in_terminal and "CLAUDECODE" not in os.environ
        if verb == "accept":
            failed = review.accept(agreed, by_the_user, recorded)
        else:
            failed = review.reject(agreed)
        failures = [*failed, *left]
        return int(bool(failures)), listing.outcome(verb, len(agreed) + len(left), failures)

    name = shown[-1].name(place)  # The last is a file, where the first may be its folder.
    name = name if len(name) <= _MAX_NAMED else f"…{name[-_MAX_NAMED:]}"
    what = f"{listing.count(len(shown))} that commands made ({name}{', …' * (len(shown) > 1)})"
    question = f"pinfold: drop {what}?"
    if verb == "accept":
        question = f"pinfold: apply {what}? {_consequence(shown)}"
    names = tuple(change.name(place) for change in shown)
    return Proposal(carry_out, question, listing.diffs(shown, place), decides=(verb, names))


def offer(
    place: Place, found: Sequence[Change], offered: set[str], recorded: AcceptRecorder
) -> Proposal | None:
    """Propose to accept those of `found` whose marks are not in `offered`, and add them to it."""
    held = (c for c in found if c.state == HELD and not _needs_a_terminal(place, "accept", c))
    changes = [change for change in held if change.mark not in offered]
    offered.update(change.mark for change in changes)
    return propose(place, "accept", changes, recorded, in_terminal=False) if changes else None


def _consequence(changes: Sequence[Change]) -> str:
    """What a yes to these does. A diff alone makes a removal look like any other change."""
    removals, runs = sum(c.after is None for c in changes), "can run OUTSIDE the sandbox."
    if removals == len(changes):
        return f"This REMOVES {'it' if removals == 1 else 'them all'}."
    if removals:
        return f"This REMOVES {removals}, and the rest {runs}"
    return f"What you apply {runs}"


def _needs_a_terminal(place: Place, verb: Verb, change: Change) -> bool:
    return verb == "accept" and Review(place).is_shared_settings(change)


def _still_as_shown(
    place: Place, verb: Verb, found: Sequence[Change], shown: Sequence[Change]
) -> tuple[list[Change], list[str]]:
    """Read the changes again, since a session's question can wait for hours.

    Return those that are still as the user saw them, and why each of the others is left.
    """
    paths, marks = {change.path for change in found}, {change.mark for change in shown}
    agreed, left = [], []
    for change in (each for each in Review(place).changes() if each.path in paths):
        if change.mark in marks:
            agreed.append(change)
        elif _needs_a_terminal(place, verb, change):
            left.append(f"{change.name(place)}: {ONLY_IN_A_TERMINAL}")
        else:
            left.append(f"{change.name(place)}: the user was not shown it as it is now.")
    return agreed, left
