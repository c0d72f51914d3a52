"""`pinfold undo` and `redo`."""

from __future__ import annotations

import click

from sandbox_core.cli.invocation import Invocation, SharedVerb
from sandbox_core.cli.terminal.consent import yes_option
from sandbox_core.host.place import Place
from sandbox_core.policy.decision import PinfoldError, printable
from sandbox_core.policy.proposal import Proposal
from sandbox_core.session.terminal_judge import judge_for
from sandbox_core.undo import undo_wording
from sandbox_core.undo.timeline import Timeline, UndoRequest
from sandbox_core.undo.undo_store import project_of

_MAX_SHOWN = 30_000  # The most characters of a list or a diff that a session is given.

_dry_run_option = click.option("--dry-run", is_flag=True, help="Show the diff, and change nothing.")
_force_option = click.option(
    "--force", is_flag=True, help="Replace files that have changed since too. They are kept."
)


@click.command(cls=SharedVerb)
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@click.option("--list", "lists", is_flag=True, help="List the calls that can be undone.")
@click.option("--json", "as_json", is_flag=True, help="Print that list as JSON.")
@click.option("--id", "call", metavar="ID", help="Undo this call, not the latest.")
@click.option("--session", is_flag=True, help="Undo all of the latest session.")
@click.option("--forget", is_flag=True, help="Delete all that is kept for this project.")
@_dry_run_option
@_force_option
@yes_option
def undo(
    invocation: Invocation,
    paths: tuple[str, ...],
    lists: bool,
    as_json: bool,
    call: str | None,
    session: bool,
    forget: bool,
    dry_run: bool,
    force: bool,
    yes: bool,
) -> Proposal:
    """Reverse the latest call that changed the project. What you changed since stays.

    \b
    Examples:
      pinfold undo
      pinfold undo --list
      pinfold undo --id 3f9c02ab src/app.py --dry-run
      pinfold undo --session
    """
    chooses = bool(paths or call is not None or session or dry_run or force)
    if lists + forget + chooses > 1 or (as_json and not lists):
        raise click.UsageError("--list and --forget each stand alone, and --json needs --list.")
    if lists:
        return _listing(invocation, as_json)
    if forget:
        return _forgetting(invocation, yes)
    request = UndoRequest.of(False, call, session, paths, force, invocation.cwd)
    return _reversing(invocation, request, dry_run, yes)


@click.command(cls=SharedVerb)
@_dry_run_option
@_force_option
@yes_option
def redo(invocation: Invocation, dry_run: bool, force: bool, yes: bool) -> Proposal:
    """Reverse the latest undo. What you changed since stays.

    \b
    Examples:
      pinfold redo
      pinfold redo --dry-run
    """
    return _reversing(invocation, UndoRequest(redo=True, force=force), dry_run, yes)


def _reversing(invocation: Invocation, request: UndoRequest, dry_run: bool, yes: bool) -> Proposal:
    history, in_terminal = Timeline(_project(invocation), judge_for), invocation.in_terminal

    def carry_out(mark: str | None = None) -> tuple[int, str]:
        if (done := history.carry_out(request, mark)) is None:
            return 0, history.why_nothing(request.redo)
        # Someone at a terminal has just read the list of paths, unless they gave --yes.
        return done.status, done.as_outcome(in_full=yes or not in_terminal)

    if in_terminal and yes and not dry_run:  # A preview would double the time of a large undo.
        return Proposal(carry_out)
    if (shown := history.preview(request, invocation.may_show() if dry_run else None)) is None:
        return Proposal.saying(history.why_nothing(request.redo))
    if in_terminal and not (dry_run or shown.counts):  # No file changes, so nothing is asked.
        return Proposal(lambda: carry_out(shown.mark))
    redact = str if in_terminal else invocation.session().redact
    text = redact(shown.as_question())
    if dry_run:
        return Proposal.saying(_fitted(invocation, text))
    question = f"pinfold: {redact(shown.summary).removesuffix('.')}?"
    details = text.partition("\n")[2]
    return Proposal(lambda: carry_out(shown.mark), question, details, spelled_out=yes)


def _listing(invocation: Invocation, as_json: bool) -> Proposal:
    history = Timeline(place := _project(invocation), judge_for)
    calls, faults = history.calls()
    if as_json:
        text = undo_wording.as_json(calls, place)
    elif calls:
        text = _fitted(invocation, undo_wording.listing(calls))
    else:
        text = "" if faults else history.why_nothing(redo=False)
    warning = "\n".join(printable(line) for f in faults for line in f"pinfold: {f}".split("\n"))
    return Proposal.saying(text, 2 if faults else 0, warning)


def _forgetting(invocation: Invocation, yes: bool) -> Proposal:
    if not invocation.in_terminal:
        raise PinfoldError("only the user empties what undo keeps, in their own terminal.")

    def carry_out() -> tuple[int, str]:
        Timeline(_project(invocation), judge_for).forget()
        return 0, "Nothing is kept any more."

    return Proposal(carry_out, "Delete all that undo has kept for this project?", spelled_out=yes)


def _project(invocation: Invocation) -> Place:
    return project_of(invocation.place) if invocation.in_terminal else invocation.place


def _fitted(invocation: Invocation, text: str) -> str:
    if invocation.in_terminal or len(text) <= _MAX_SHOWN:
        return text
    return f"{text[:_MAX_SHOWN]}\n(cut short: name a path, or run it in a terminal)"
