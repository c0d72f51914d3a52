"""`pinfold undo` and `redo`."""

from __future__ import annotations

import os

import click

from sandbox_core.cli.invocation import Invocation, SharedVerb
from sandbox_core.cli.terminal.consent import yes_option
from sandbox_core.fs.links import real_path
from sandbox_core.host.place import Place
from sandbox_core.policy.decision import PinfoldError, printable
from sandbox_core.policy.patterns import tilde
from sandbox_core.policy.proposal import Proposal
from sandbox_core.session.terminal_judge import judge_for
from sandbox_core.undo import undo_wording
from sandbox_core.undo.old_versions import OldVersion, OldVersions
from sandbox_core.undo.timeline import NOT_AS_SHOWN, Timeline, UndoRequest, named_paths
from sandbox_core.undo.undo_store import project_of

_dry_run_option = click.option("--dry-run", is_flag=True, help="Show the diff, and change nothing.")
_force_option = click.option(
    "--force", is_flag=True, help="Replace files that have changed since too. They are kept."
)


@click.command(cls=SharedVerb)
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@click.option("--list", "lists", is_flag=True, help="List the calls, or those that changed PATH.")
@click.option("--json", "as_json", is_flag=True, help="Print that list as JSON.")
@click.option("--id", "call", metavar="ID", help="Undo this call, not the latest.")
@click.option("--to", metavar="ID", help="Go back to before this call.")
@click.option("--session", is_flag=True, help="Undo all of the latest session.")
@click.option("--into", metavar="FOLDER", help="Write the old versions of PATH there instead.")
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
    to: str | None,
    session: bool,
    into: str | None,
    forget: bool,
    dry_run: bool,
    force: bool,
    yes: bool,
) -> Proposal:
    """Reverse the latest call that changed the project. What you changed since stays.

    \b
    Examples:
      pinfold undo
      pinfold undo --list src/app.py
      pinfold undo --id 3f9c02ab src/app.py --dry-run
      pinfold undo --to 3f9c02ab
      pinfold undo app.db --into ~/rescued
    """
    choices = (call is not None) + (to is not None) + session
    reverses = bool(choices or dry_run or force or into is not None)
    if lists + forget + reverses > 1 or (as_json and not lists) or (forget and paths):
        raise click.UsageError("--list [PATH] [--json] and --forget each stand alone.")
    if choices > 1 or "" in (call, to):
        raise click.UsageError("Give only one of --id, --to and --session. An id cannot be empty.")
    if into is not None and (force or not paths):
        raise click.UsageError("--into needs a path, and does not go with --force.")
    named = named_paths(paths, invocation.cwd)
    if lists:
        return _listing(invocation, named, as_json)
    if forget:
        return _forgetting(invocation, yes)
    request = UndoRequest(False, call or to or "", session, named, force, and_later=bool(to))
    if into is not None:
        return _copying(invocation, request, into, dry_run, yes)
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
    may_show = invocation.may_show() if in_terminal else invocation.is_free_of_secrets()
    if (shown := history.preview(request, may_show, dry_run)) is None:
        return Proposal.saying(history.why_nothing(request.redo))
    if in_terminal and not (dry_run or shown.counts):  # No file changes, so nothing is asked.
        return Proposal(lambda: carry_out(shown.mark))
    redact = str if in_terminal else invocation.session().redact
    text = redact(shown.as_question())
    if dry_run:
        return Proposal.saying(invocation.fitted([text]))
    question = f"pinfold: {redact(shown.summary).removesuffix('.')}?"
    details = text.partition("\n")[2]
    return Proposal(lambda: carry_out(shown.mark), question, details, spelled_out=yes)


def _copying(
    invocation: Invocation, request: UndoRequest, into: str, dry_run: bool, yes: bool
) -> Proposal:
    """Proposes to write old versions into a folder. A session is held to its policy in that."""
    history = Timeline(place := _project(invocation), judge_for)
    # No shell has expanded `--into=~/rescued`.
    spelled = os.path.join(place.home, into[2:]) if f"{into}/".startswith("~/") else into
    folder = real_path(named_paths([spelled], invocation.cwd)[0])

    def run(writes: bool, shown: list[OldVersion] | None = None) -> tuple[OldVersions, str]:
        session = None if invocation.in_terminal else invocation.session()
        binding = (session.settings(), session.policy()) if session else None
        with history.old_versions(request, folder, binding) as (subject, versions):
            if shown is not None and shown != versions.found:
                raise PinfoldError(NOT_AS_SHOWN)
            if writes:
                versions.write()
        count = f"{len(versions.found):,} file{'s' * (len(versions.found) > 1)}"
        what = f"{count} from before {subject} into {printable(tilde(folder, place.home))}"
        return versions, session.redact(what) if session else what

    def lines(versions: OldVersions) -> str:
        return "\n".join(undo_wording.old_versions(place, versions, in_full=dry_run))

    def carry_out(shown: list[OldVersion] | None = None) -> tuple[int, str]:
        versions, what = run(True, shown)
        return int(bool(versions.missing)), f"Wrote {what}.\n{lines(versions)}"

    if invocation.in_terminal and yes and not dry_run:
        return Proposal(carry_out)
    versions, what = run(False)
    if dry_run:
        return Proposal.saying(invocation.fitted((f"Write {what}.", lines(versions))))
    question = f"pinfold: Write {what}?"
    return Proposal(lambda: carry_out(versions.found), question, lines(versions), spelled_out=yes)


def _listing(invocation: Invocation, paths: tuple[str, ...], as_json: bool) -> Proposal:
    history = Timeline(place := _project(invocation), judge_for)
    calls, faults = history.calls(paths)
    if as_json:
        text = undo_wording.as_json(calls, place)
    elif calls:
        text = invocation.fitted([undo_wording.listing(calls)])
    elif paths and not faults:
        text = f"No call that can be undone has changed {printable(', '.join(paths))}."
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
