"""`pinfold changes`, and what `accept` and `reject` share with it."""

from __future__ import annotations

import os
from collections.abc import Sequence

import click

from sandbox_core.host.place import Place
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.session.environment import MARK
from sandbox_core.writes.held import listing
from sandbox_core.writes.held.review import Change, Review

_INSIDE = (
    "held changes are out of the sandbox's reach.\n"
    "  In Claude Code, run `pinfold {verb}` alone, as the whole command.\n"
    "  Otherwise, the user runs it in their own terminal."
)

paths_argument = click.argument("paths", nargs=-1, metavar="[PATH]...")


@click.command("changes")
@paths_argument
@click.option("--json", "as_json", is_flag=True, help="Print them as JSON.")
def command(paths: tuple[str, ...], as_json: bool) -> None:
    """Show what commands wrote to files that run later, which waits for your yes.

    \b
    Examples:
      pinfold changes
      pinfold changes .vscode --json
    """
    place, _, changes = held("changes", paths)
    click.echo((listing.as_json if as_json else listing.as_text)(changes, place))


def held(verb: str, paths: Sequence[str]) -> tuple[Place, Review, list[Change]]:
    if MARK in os.environ:
        raise PinfoldError(_INSIDE.format(verb=verb))
    place = Place.find(os.getcwd(), os.environ)
    review = Review(place)
    return place, review, review.changes(paths, os.getcwd())


def conclude(verb: str, changes: Sequence[Change], failures: Sequence[str]) -> None:
    click.echo(listing.outcome(verb, len(changes), failures))
    if failures:
        raise click.exceptions.Exit(1)
