"""`pinfold accept`, in the user's own terminal. In a session, the gate answers it instead."""

from __future__ import annotations

import os

import click

from sandbox_core.cli.changes import conclude, held, paths_argument
from sandbox_core.cli.terminal.consent import confirm, yes_option
from sandbox_core.writes.held import listing


@click.command("accept")
@paths_argument
@yes_option
def command(paths: tuple[str, ...], yes: bool) -> None:
    """Apply held changes, exactly as they are shown. A file that you have changed since stays.

    \b
    Examples:
      pinfold accept
      pinfold accept .vscode/tasks.json --yes
    """
    place, review, changes = held("accept", paths)
    if not changes:
        click.echo(listing.NOTHING)
        return
    click.echo(listing.diffs(changes, place))
    confirm(
        f"Apply {listing.count(len(changes))}? Programs outside the sandbox will obey them",
        yes=yes,
        default=False,
    )
    # Claude Code sets it for all that it starts, such as a command that was let out of the sandbox.
    conclude("accept", changes, review.accept(changes, "CLAUDECODE" not in os.environ))
