"""`pinfold undo`, and what `redo` shares with it. In a session, the gate answers it instead."""

from __future__ import annotations

import gc
import os

import click

from sandbox_core.cli.terminal.consent import confirm, yes_option
from sandbox_core.host.place import Place
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.policy.patterns import lineage
from sandbox_core.session.environment import MARK
from sandbox_core.undo import undo_wording
from sandbox_core.undo.timeline import History, Request

_INSIDE = (
    "what undo keeps is out of the sandbox's reach.\n"
    "  In Claude Code, run `pinfold {verb}` alone, as the whole command: the user is asked.\n"
    "  Otherwise, the user runs it in their own terminal."
)

dry_run_option = click.option("--dry-run", is_flag=True, help="Show the diff, and change nothing.")
force_option = click.option(
    "--force", is_flag=True, help="Replace files that have changed since too. They are kept."
)


@click.command("undo")
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@click.option("--list", "lists", is_flag=True, help="List the calls that can be undone.")
@click.option("--json", "as_json", is_flag=True, help="Print that list as JSON.")
@click.option("--id", "call", metavar="ID", help="Undo this call, not the latest.")
@click.option("--session", is_flag=True, help="Undo all of the latest session.")
@click.option("--forget", is_flag=True, help="Delete all that is kept for this project.")
@dry_run_option
@force_option
@yes_option
def command(
    paths: tuple[str, ...],
    lists: bool,
    as_json: bool,
    call: str | None,
    session: bool,
    forget: bool,
    dry_run: bool,
    force: bool,
    yes: bool,
) -> None:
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
    place = here("undo")
    if lists:
        _list(place, as_json)
    elif forget:
        confirm("Delete all that undo has kept for this project?", yes=yes, default=False)
        History(place).forget()
        click.echo("Nothing is kept any more.")
    else:
        reverse(place, Request.of(False, call, session, paths, force, os.getcwd()), dry_run, yes)


def here(verb: str) -> Place:
    if MARK in os.environ:
        raise PinfoldError(_INSIDE.format(verb=verb))
    try:
        place = Place.find(os.getcwd(), os.environ)
    except FileNotFoundError:
        gone = f"this folder has been removed. Run `pinfold {verb}` from the project's top."
        raise PinfoldError(gone) from None
    # Without git, or with its data just removed, only the store says where the project begins.
    for folder in () if place.git_dir else lineage(place.start):
        if (place.folders.project_state(folder) / "undo").is_dir():
            return Place.find(folder, os.environ)
    return place


def reverse(place: Place, request: Request, dry_run: bool, yes: bool) -> None:
    history, mark = History(place), None
    if dry_run or not yes:
        if (shown := history.preview(request, bool if dry_run else None)) is None:
            click.echo(history.why_nothing(request.redo))
            return
        if dry_run or shown.counts:
            click.echo(shown.as_question())
        if dry_run:
            return
        confirm("Go ahead?", yes=not shown.counts, default=False)
        mark = shown.mark
    report = history.carry_out(request, mark)
    gc.freeze()  # or Python's ending would go through it all
    click.echo(report.as_outcome(in_full=yes) if report else history.why_nothing(request.redo))
    if report and report.status:
        raise click.exceptions.Exit(report.status)


def _list(place: Place, as_json: bool) -> None:
    history = History(place)
    calls, faults = history.calls()
    if as_json:
        click.echo(undo_wording.as_json(calls, place))
    elif calls or not faults:
        click.echo(undo_wording.listing(calls) if calls else history.why_nothing(redo=False))
    if faults:
        raise PinfoldError("\n".join(faults))
