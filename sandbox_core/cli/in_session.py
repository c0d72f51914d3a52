"""Answers a `pinfold` command in a session, whether the model or the user wrote it.

This runs in the supervisor, outside the sandbox, on words that the model chose. They are parsed by
the verb's own click command, and nothing changes until the proposal is carried out.
"""

from __future__ import annotations

import subprocess
import sys
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from sandbox_core.cli.invocation import REPORTS, Invocation, SharedVerb
from sandbox_core.cli.verbs import command_for, pinfold
from sandbox_core.host import given_settings
from sandbox_core.policy.decision import PinfoldError, printable
from sandbox_core.policy.proposal import Proposal

if TYPE_CHECKING:
    from sandbox_core.session.session import Session

REPORT_SECONDS = 120
_MAX_QUOTED = 300


def propose(session: Session, arguments: tuple[str, ...], cwd: str) -> Proposal | None:
    """Work out `pinfold ARGUMENTS`, or return None if it is to run in the sandbox."""
    verb, *words = arguments
    if isinstance(command := command_for(verb), SharedVerb):
        proposal = _shared(command, words, Invocation(session.place, cwd, lambda: session, False))
    elif is_report(arguments):
        proposal = Proposal(lambda: _run_outside(session, arguments))
    else:
        return None

    def carry_out() -> tuple[int, str]:
        status, text = proposal.carry_out()
        # The model reads the output, so no masked secret may be in it.
        return status, session.redact("\n".join(filter(None, (text, proposal.warning))))

    return replace(proposal, carry_out=carry_out)


def is_report(arguments: tuple[str, ...]) -> bool:
    """Return whether this is a report, with no word beyond the options that it calls harmless."""
    verb, *words = arguments
    if (command := command_for(verb)) is None or command not in REPORTS:
        return False
    # As a plain flag, --help does not end the parsing before the other words have been checked.
    options = [*REPORTS[command], click.Option(["-h", "--help"], is_flag=True)]
    try:
        click.Command(verb, params=options, add_help_option=False).make_context(verb, words)
    except click.UsageError:
        return False
    return True


def _shared(verb: SharedVerb, words: list[str], invocation: Invocation) -> Proposal:
    parent = click.Context(pinfold, info_name="pinfold", **pinfold.context_settings)
    context = click.Context(verb, parent, verb.name, **verb.context_settings)
    try:
        with context:
            verb.parse_args(context, words)
            return verb.propose(invocation, context.params)
    except click.exceptions.Exit:  # click has printed the help, where nobody can read it.
        return Proposal.saying(context.get_help())
    except click.UsageError as error:
        cause = printable(" ".join(error.format_message().split())[:_MAX_QUOTED])
        raise PinfoldError(f"{cause}\n  {context.get_usage()}") from None


def _run_outside(session: Session, arguments: tuple[str, ...]) -> tuple[int, str]:
    """Run a report as a program of its own, and return its exit status and output."""
    given = {given_settings.VARIABLE: str(session.folder / given_settings.COPY)}
    try:
        done = subprocess.run(
            [sys.executable, "-I", "-X", "utf8", "-m", "sandbox_core", *arguments],
            cwd=session.place.start,  # The model could plant settings in a folder of its choice.
            env={**session.environ, **given, "CLAUDE_CONFIG_DIR": session.place.config_dir},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=REPORT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise PinfoldError(f"{arguments[0]} gave no answer in {REPORT_SECONDS} s.") from None
    return done.returncode, done.stdout.rstrip("\n")
