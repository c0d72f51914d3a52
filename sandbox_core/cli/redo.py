"""`pinfold redo`, in the user's own terminal. In a session, the gate answers it instead."""

from __future__ import annotations

import click

from sandbox_core.cli.terminal.consent import yes_option
from sandbox_core.cli.undo import dry_run_option, force_option, here, reverse
from sandbox_core.undo.timeline import Request


@click.command("redo")
@dry_run_option
@force_option
@yes_option
def command(dry_run: bool, force: bool, yes: bool) -> None:
    """Reverse the latest undo. What you changed since stays.

    \b
    Examples:
      pinfold redo
      pinfold redo --dry-run
    """
    reverse(here("redo"), Request(redo=True, force=force), dry_run, yes)
