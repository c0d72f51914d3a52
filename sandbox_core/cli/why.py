"""`pinfold why`: the decision on one path, host, request or command, and the rule behind it."""

from __future__ import annotations

import os
import sys

import click

from sandbox_core.claude.tools import why_answers
from sandbox_core.cli.terminal.unconfined import insist_on_outside
from sandbox_core.host.place import Place
from sandbox_core.session.session import Session


@click.command("why", context_settings={"allow_interspersed_args": False})
@click.argument("kind", type=click.Choice(why_answers.KINDS))
@click.argument("words", nargs=-1, required=True, metavar="TARGET")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(kind: str, words: tuple[str, ...], as_json: bool) -> None:
    """Say whether something is allowed, and by which rule.

    It exits with 0 for allowed and 1 for refused.

    \b
    Examples:
      pinfold why read ~/.aws/credentials
      pinfold why write ../other
      pinfold why host example.com:22
      pinfold why request POST https://api.example.com/repos/a
      pinfold why command git push
      pinfold why command 'docker ps | head'
    """
    if words in (("-h",), ("--help",)):
        click.echo(click.get_current_context().get_help())
        return
    target, json_last = why_answers.target_in(kind, words)
    if target is None:
        raise click.UsageError(
            "Give one TARGET. Only a command may be several words, and a request two."
        )
    insist_on_outside("why")
    place = Place.find(os.getcwd(), os.environ)
    with Session.temporary(place, os.environ) as session:
        if not session.settings().enabled:
            click.echo("pinfold is off here, so this holds only for `pinfold run`.", err=True)
        decision = why_answers.verdict(session, kind, target, place.start)
    click.echo(why_answers.render(decision, as_json or json_last))
    sys.exit(0 if decision.allowed else 1)
