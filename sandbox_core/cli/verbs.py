"""The `pinfold` command's verbs."""

from __future__ import annotations

import importlib
import keyword

import click

from sandbox_core import cli

VERBS = (
    "enable", "disable", "configure", "import", "status", "why", "allow", "revoke", "run",
    "doctor", "undo", "redo", "changes", "accept", "reject", "credentials", "log", "suggest",
    "jobs", "ticket", "install", "uninstall",
)  # fmt: skip


class Verbs(click.Group):
    """Imports only the verb that is asked for: `pinfold run` should not pay for the wizard."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(VERBS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in VERBS:
            return None
        name = f"{cmd_name}_" if keyword.iskeyword(cmd_name) else cmd_name
        command: click.Command = importlib.import_module(f"{cli.__name__}.{name}").command
        return command


@click.group(cls=Verbs, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="pinfold", prog_name="pinfold")
def pinfold() -> None:
    """One sandbox policy for every Claude Code tool.

    \b
    Examples:
      pinfold enable             switch it on in this project
      pinfold status             what is in force, and where each rule came from
      pinfold run -- npm test    run any program under the same policy

    \b
    Shell completion (or zsh_source, fish_source):
      eval "$(_PINFOLD_COMPLETE=bash_source pinfold)"
    """
