"""`pinfold status`: what is in force, and where each rule came from."""

from __future__ import annotations

import json
import sys
from typing import Any

import click

from sandbox_core.cli.invocation import here, report
from sandbox_core.cli.terminal.status_text import StatusText
from sandbox_core.config.loader import load, opted_in
from sandbox_core.config.settings.reader import SettingsError
from sandbox_core.doctor.status import VERSION, Status


@report("--json", "--all")
@click.command("status")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every rule.")
@click.option("--all", "in_full", is_flag=True, help="Spell out pinfold's own rules too.")
def command(as_json: bool, in_full: bool) -> None:
    """Show what is in force, and where each rule came from.

    \b
    Examples:
      pinfold status
      pinfold status --all
      pinfold status --json | jq '.rules[] | select(.kind == "allowHost")'
    """
    place = here()
    try:
        settings = load(place)
    except SettingsError as error:
        if not as_json:
            raise
        fault = {"file": error.file, "line": error.line, "message": error.cause}
        _print({"version": VERSION, "enabled": opted_in(place), "error": fault})
        sys.exit(2)
    status = Status(place, settings)
    if as_json:
        _print(status.as_json())
    else:
        StatusText(status).show(in_full=in_full)


def _print(facts: dict[str, Any]) -> None:
    click.echo(json.dumps(facts, indent=2))
