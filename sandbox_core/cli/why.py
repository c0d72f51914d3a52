"""`pinfold why`: the decision on one path, host, request or command, and the rule behind it."""

from __future__ import annotations

import json
import shlex
from dataclasses import asdict

import click

from sandbox_core.claude.supervisor.session_folder import live_walks
from sandbox_core.claude.tools.why_answers import verdict
from sandbox_core.cli.invocation import Invocation, SharedVerb, json_option, say_if_partial
from sandbox_core.policy.proposal import Proposal

VERSION = 1
_OFF = "pinfold is off here, so this holds only for `pinfold run`."


# click stops reading options at the kind, so that a command's own options need no quotes.
@click.command(cls=SharedVerb, context_settings={"allow_interspersed_args": False})
@click.argument("kind", type=click.Choice(["read", "write", "host", "command", "request"]))
@click.argument("words", nargs=-1, required=True, metavar="TARGET")
@json_option
def why(invocation: Invocation, kind: str, words: tuple[str, ...], as_json: bool) -> Proposal:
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
        return Proposal.saying(click.get_current_context().get_help())
    if "--json" in (words[0], words[-1]):
        as_json, words = True, words[1:] if words[0] == "--json" else words[:-1]
    say_if_partial("why")
    target, session = _target(kind, words), invocation.session()
    if invocation.in_terminal and kind in ("read", "write"):
        session.borrow(live_walks(invocation.place))

    def answer() -> tuple[int, str]:
        decision = verdict(session, kind, target, invocation.cwd)
        fields = asdict(decision)
        facts = {"version": VERSION, "rule": fields.pop("origin"), **fields}
        text = json.dumps(facts, indent=2) if as_json else decision.explain()
        return int(not decision.allowed), text

    return Proposal(answer, warning="" if session.settings().enabled else _OFF)


def _target(kind: str, words: tuple[str, ...]) -> str:
    """Return what the words after the kind ask about, as one text."""
    if words[:1] == ("--",):
        words = words[1:]
    elif words and words[0].startswith("-"):
        raise click.NoSuchOption(words[0])
    if len(words) == 1 or (kind == "request" and len(words) == 2):
        return " ".join(words)
    if kind == "command" and words:
        return shlex.join(words)
    raise click.UsageError(
        "Give one TARGET. Only a command may be several words, and a request two."
    )
