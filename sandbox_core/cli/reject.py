"""`pinfold reject`, in the user's own terminal. In a session, the gate answers it instead."""

from __future__ import annotations

import click

from sandbox_core.cli.changes import conclude, held, paths_argument
from sandbox_core.cli.terminal.consent import confirm, yes_option
from sandbox_core.writes.held import listing
from sandbox_core.writes.held.review import QUARANTINED


@click.command("reject")
@paths_argument
@yes_option
def command(paths: tuple[str, ...], yes: bool) -> None:
    """Drop held changes, so that commands see your own files again.

    \b
    Examples:
      pinfold reject
      pinfold reject .mcp.json --yes
    """
    place, review, found = held("reject", paths)
    changes = [change for change in found if paths or change.state != QUARANTINED]
    if len(changes) < len(found):
        click.echo("What is in quarantine may be your own work, so it is dropped only by name.")
    if not changes:
        click.echo(listing.NOTHING)
        return
    click.echo(listing.diffs(changes, place))
    confirm(f"Drop {listing.count(len(changes))}?", yes=yes, default=False)
    conclude("reject", changes, review.reject(changes))
