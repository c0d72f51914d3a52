"""`pinfold undo` and `redo` in a session: the model's, which needs a yes, and the user's own."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from sandbox_core.policy.decision import PinfoldError
from sandbox_core.policy.proposal import Proposal

if TYPE_CHECKING:
    from sandbox_core.session.session import Session
    from sandbox_core.undo.timeline import History, Request

VERBS = ("undo", "redo")
_MAX_SHOWN = 30_000  # characters of a list or a diff
_FORMS = {
    "undo": "pinfold undo [--id ID | --session] [PATH...] [--dry-run] [--force], or --list",
    "redo": "pinfold redo [--dry-run] [--force]",
}


def propose(session: Session, arguments: tuple[str, ...], cwd: str) -> Proposal:
    """`arguments` begin with the verb. It changes nothing. Raises PinfoldError."""
    from sandbox_core.undo import undo_wording
    from sandbox_core.undo.timeline import History

    options, request = _parsed(arguments, cwd)
    history = History(session.place)
    if options.get("list"):
        calls, faults = history.calls()
        if options["json"]:
            return _telling("\n".join((undo_wording.as_json(calls, session.place), *faults)))
        text = undo_wording.listing(calls) if calls else history.why_nothing(redo=False)
        return _telling(_cut("\n".join((text, *faults))))
    files = session.policy().files
    may_show = (lambda path: files.access(path) != "hide") if options["dry_run"] else None
    if (report := history.preview(request, may_show)) is None:
        return _telling(history.why_nothing(request.redo))
    shown = session.redact(report.as_question())
    if options["dry_run"]:
        return _telling(_cut(shown))
    question = f"pinfold: {session.redact(report.summary)} Go ahead?"
    details = shown.partition("\n")[2]
    return Proposal(lambda: _carry_out(history, request, report.mark), question, details)


def _telling(text: str) -> Proposal:
    return Proposal(lambda: (0, text))


def _carry_out(history: History, request: Request, mark: str) -> tuple[int, str]:
    """Just what was shown with `mark`, or else it raises PinfoldError."""
    if (report := history.carry_out(request, mark)) is None:
        return 0, history.why_nothing(request.redo)
    return report.status, report.as_outcome()


def _parsed(arguments: tuple[str, ...], cwd: str) -> tuple[dict[str, Any], Request]:
    import argparse

    from sandbox_core.undo.timeline import Request

    verb, *words = arguments
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    more = ("--list", "--json", "--session", "--forget") if verb == "undo" else ()
    for flag in ("--dry-run", "--force", "--yes", "-y", *more):  # no flag stands for the user's yes
        parser.add_argument(flag, action="store_true")
    parser.add_argument("--id")
    ends = words.index("--") if "--" in words else len(words)
    form = PinfoldError(f"the form is: {_FORMS[verb]}")
    try:
        found, named = parser.parse_known_args(words[:ends])
    except argparse.ArgumentError:
        raise form from None
    options, paths = vars(found), [*named, *words[ends + 1 :]]
    if options.get("forget"):
        raise PinfoldError("only the user empties what undo keeps, in their own terminal.")
    chooses = bool(paths or found.id is not None or options.get("session"))
    if (
        any(word.startswith("-") for word in named)
        or (chooses and (verb == "redo" or options.get("list")))
        or (options.get("json") and not options.get("list"))
    ):
        raise form
    whole = bool(options.get("session"))
    return options, Request.of(verb == "redo", found.id, whole, paths, found.force, cwd)


def _cut(text: str) -> str:
    if len(text) <= _MAX_SHOWN:
        return text
    return f"{text[:_MAX_SHOWN]}\n(cut short: name a path, or run it in a terminal)"
