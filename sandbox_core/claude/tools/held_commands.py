"""The model's `pinfold changes`, `accept` and `reject`. The last two need the user's yes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sandbox_core.policy.decision import PinfoldError

if TYPE_CHECKING:
    from sandbox_core.session.held.review import Change, Review
    from sandbox_core.session.session import Session

VERBS = ("changes", "accept", "reject")
_MAX_SHOWN = 4000  # characters of a diff that a prompt can be expected to show
_OPTIONS = {"changes": ("--json",), "accept": ("--yes", "-y"), "reject": ("--yes", "-y")}


def question(session: Session, arguments: tuple[str, ...], cwd: str) -> tuple[str, tuple[str, ...]]:
    """What to ask, and the marks of the changes that it shows. Empty if there is no need to."""
    from sandbox_core.session.held import listing
    from sandbox_core.session.held.review import ONLY_IN_A_TERMINAL, QUARANTINED

    verb = arguments[0]
    review, found = _named(session, arguments, cwd)
    if verb == "changes" or not found:
        return "", ()
    barred = [c for c in found if verb == "accept" and review.is_shared_settings(c)]
    changes = [c for c in found if c not in barred and (verb, c.state) != ("reject", QUARANTINED)]
    if not changes:
        raise PinfoldError(
            ONLY_IN_A_TERMINAL if barred else "only the user empties the quarantine."
        )
    if len(shown := listing.diffs(changes, session.place)) > _MAX_SHOWN:
        raise PinfoldError(
            f"these changes are too long for a prompt. Name fewer paths, or ask the user to run"
            f" `pinfold {verb}` in their own terminal."
        )
    effect = "apply, so that they can run OUTSIDE the sandbox," if verb == "accept" else "drop"
    asking = f"pinfold: this would {effect} {listing.count(len(changes))} that commands made:"
    return f"{asking}\n{shown}", tuple(change.mark for change in changes)


def carry_out(
    session: Session, arguments: tuple[str, ...], marks: tuple[str, ...], cwd: str
) -> tuple[int, str]:
    """The exit status and the output. Only a change that is still as the user saw it is touched."""
    from sandbox_core.session.held import listing
    from sandbox_core.session.held.review import ONLY_IN_A_TERMINAL

    verb, place = arguments[0], session.place
    review, found = _named(session, arguments, cwd)
    if verb == "changes" or not (found or marks):
        render = listing.as_json if "--json" in arguments else listing.as_text
        return 0, session.redact(render(found, place))
    agreed = [change for change in found if change.mark in marks]
    failures = review.accept(agreed, False) if verb == "accept" else review.reject(agreed)
    for change in (change for change in found if change not in agreed):
        is_barred = verb == "accept" and review.is_shared_settings(change)
        cause = ONLY_IN_A_TERMINAL if is_barred else "the user was not shown it as it is now."
        failures.append(f"{change.name(place)}: {cause}")
    return int(bool(failures)), listing.outcome(verb, len(found), failures)


def _named(session: Session, arguments: tuple[str, ...], cwd: str) -> tuple[Review, list[Change]]:
    """Without what the model may not read: a rule can have hidden it since."""
    from sandbox_core.session.held.review import Review

    verb, *words = arguments
    paths = [word for word in words if word not in _OPTIONS[verb]]
    if any(path.startswith("-") for path in paths):
        raise PinfoldError(f"the form is: pinfold {verb} [PATH...] [{_OPTIONS[verb][0]}]")
    review, files = Review(session.place), session.policy().files
    return review, [c for c in review.changes(paths, cwd) if files.access(c.path) != "hide"]
