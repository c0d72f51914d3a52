"""Asking before a change, and telling the user about it afterwards."""

from __future__ import annotations

import sys

import click

from sandbox_core.policy.decision import PinfoldError, printable

yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")


def confirm(question: str, *, yes: bool, default: bool = True) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise PinfoldError("there is no terminal to ask in. To go ahead, add --yes.")
    click.confirm(printable(question), default=default, abort=True, err=True)


def confirm_if_attended(question: str, *, yes: bool) -> None:
    """Confirm a change that the command line spells out. In a script, the line is the yes."""
    confirm(question, yes=yes or not sys.stdin.isatty())


def say(line: str) -> None:
    click.echo(printable(line))
