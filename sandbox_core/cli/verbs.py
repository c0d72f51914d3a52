"""The `pinfold` command, and the table of its verbs."""

from __future__ import annotations

import importlib

import click

# Each verb, with the module in this folder that defines a click command of that name.
VERBS = {
    "enable": "enable",
    "disable": "enable",
    "configure": "configure",
    "import": "configure",
    "status": "status",
    "why": "why",
    "allow": "allow",
    "revoke": "allow",
    "dismiss": "dismiss",
    "run": "run",
    "doctor": "doctor",
    "review": "review",
    "undo": "undo",
    "redo": "undo",
    "changes": "changes",
    "accept": "changes",
    "reject": "changes",
    "credentials": "credentials",
    "log": "log",
    "suggest": "suggest",
    "jobs": "jobs",
    "ticket": "ticket",
    "install": "install",
    "uninstall": "install",
}


def command_for(verb: str) -> click.Command | None:
    """Import only the verb that is asked for, so that `pinfold run` does not load the wizard."""
    if verb not in VERBS:
        return None
    defined = vars(importlib.import_module(f"{__package__}.{VERBS[verb]}")).values()
    return next(each for each in defined if isinstance(each, click.Command) and each.name == verb)


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(VERBS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return command_for(cmd_name)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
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
