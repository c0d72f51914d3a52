"""`pinfold run`: any program under the project's policy, with or without Claude Code."""

from __future__ import annotations

import click

from sandbox_core.cli.terminal.confined_run import run


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.option("--profile", metavar="NAME", help="Use this profile, not the one in the settings.")
@click.option(
    "--agent",
    is_flag=True,
    help="Wrap a whole agent: it may write ~/.claude and ~/.codex, but no settings or code.",
)
@click.argument("argv", nargs=-1, required=True, type=click.UNPROCESSED, metavar="COMMAND...")
def command(profile: str | None, agent: bool, argv: tuple[str, ...]) -> None:
    """Run a program in the sandbox.

    It exits as the program does, and ends any job that the program left running.

    \b
    Examples:
      pinfold run -- npm test
      pinfold run --profile offline -- bash
      pinfold run --agent -- codex
    """
    run(argv, profile, agent)
