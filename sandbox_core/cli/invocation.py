"""Where a verb runs, and the two ways in which it can be shared with a session.

A verb is by default for the user's terminal alone: in a session it runs in the sandbox, as any
program does. A `SharedVerb` returns a `Proposal`, which the terminal, the model and a slash command
each carry out after asking in their own way. A verb marked as a `report` only prints, so a session
may run it outside the sandbox with no question.
"""

from __future__ import annotations

import gc
import os
from collections.abc import Callable, Iterable
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import click

from sandbox_core.cli.terminal.consent import confirm
from sandbox_core.fs.links import real_path
from sandbox_core.host.place import Place
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.policy.masks import is_dotenv
from sandbox_core.policy.proposal import Proposal
from sandbox_core.report.audit.audit_log import carry_out_and_log
from sandbox_core.session.environment import MARK

if TYPE_CHECKING:
    from sandbox_core.session.session import Session

_Command = TypeVar("_Command", bound=click.Command)
# For each report, the options with which a session may run it.
REPORTS: dict[click.Command, list[click.Parameter]] = {}
_MAX_SHOWN = 30_000  # A session is given no more characters of a list or a diff than this.
ALONE = "In Claude Code, run it alone, as the whole command."

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


class Invocation(NamedTuple):
    """Who runs a shared verb, and where.

    `session` returns the Claude Code session. In a terminal it makes a temporary one.
    """

    place: Place
    cwd: str
    session: Callable[[], Session]
    in_terminal: bool

    def may_show(self) -> Callable[[str], bool]:
        """Return the test of whether a file's content may be shown, which the model may read."""
        if self.in_terminal:
            return lambda path: True
        files = self.session().policy().files
        return lambda path: files.access(path) != "hide"

    def is_free_of_secrets(self) -> Callable[[str], bool]:
        """Return the test of whether a path's earlier content may be shown to anyone.

        It goes by names too, since a file that has been removed or rewritten is no longer masked.
        """
        now = self.session().look()
        named = (each.source for each in now.settings.credentials.masks if each.kind == "file")
        masked = {*now.masking.files, *map(real_path, named)}
        access = now.policy.files.access
        return lambda path: not (path in masked or is_dotenv(path) or access(path) == "hide")

    def fitted(self, lines: Iterable[str]) -> str:
        """Join `lines`. A session is given only the first of very many."""
        taken: list[str] = []
        room = _MAX_SHOWN
        for line in lines:
            if not self.in_terminal and len(line) > room:
                taken += line[:room], "(cut short: run it in a terminal to see it all)"
                break
            taken.append(line)
            room = max(room - len(line) - 1, 0)
        return "\n".join(taken)


class SharedVerb(click.Command):
    """A verb whose function takes an `Invocation` first, changes nothing, and returns a `Proposal`.

    Every option that it has is open to the model, unless the function refuses it.
    """

    def propose(self, invocation: Invocation, parameters: dict[str, Any]) -> Proposal:
        assert self.callback
        proposal: Proposal = self.callback(invocation, **parameters)
        return proposal

    def invoke(self, ctx: click.Context) -> None:
        """Run the verb in the user's terminal."""
        place = outside_the_sandbox(str(self.name), ALONE)

        @cache
        def session() -> Session:
            from sandbox_core.session.session import Session

            return ctx.with_resource(Session.temporary(place, os.environ))

        proposal = self.propose(Invocation(place, os.getcwd(), session, True), ctx.params)
        if proposal.question and (proposal.details or not proposal.spelled_out):
            question = " ".join((proposal.question, *proposal.remarks)).removeprefix("pinfold: ")
            click.echo(f"{question[0].upper()}{question[1:]}\n{proposal.details}".rstrip("\n"))
            confirm("Go ahead?", yes=proposal.spelled_out, default=False)
        status, text = carry_out_and_log(place, proposal)
        gc.freeze()  # Python's exit would otherwise go through all that a large undo has loaded.
        if text:
            click.echo(text)
        if proposal.warning:
            click.echo(proposal.warning, err=True)
        if status:
            ctx.exit(status)


def report(*harmless: str) -> Callable[[_Command], _Command]:
    """Mark a verb as one that changes nothing and comes to an end, given only these options.

    With any other option, or with a subcommand, it runs in the sandbox.
    """

    def mark(command: _Command) -> _Command:
        REPORTS[command] = [each for each in command.params if {*each.opts} & {*harmless}]
        return command

    return mark


def here() -> Place:
    """Return the project that the current folder is in."""
    try:
        return Place.find(os.getcwd(), os.environ)
    except FileNotFoundError:
        raise PinfoldError("this folder has been removed. Go to the project's top.") from None


def say_if_partial(verb: str) -> None:
    """Warn that a report on the policy lacks the user's settings, which the sandbox hides."""
    if MARK in os.environ:
        click.echo(
            "pinfold: this runs inside the sandbox, which hides your user settings, so it leaves"
            f" them out. For the whole policy, run `pinfold {verb}` as a command by itself.",
            err=True,
        )


def outside_the_sandbox(verb: str, advice: str = "") -> Place:
    """Return `here()` for a verb that would fail, or give a wrong answer, inside the sandbox.

    The check only gives a better message. It is the sandbox that keeps such a verb from its files.
    """
    if MARK in os.environ:
        lines = (
            f"what `pinfold {verb}` needs is out of the sandbox's reach.",
            advice,
            "It works in your own terminal.",
        )
        raise PinfoldError("\n  ".join(filter(None, lines)))
    return here()
