"""The `pinfold` command, and the table of its verbs."""

from __future__ import annotations

import importlib

import click

# Each verb, with the module in this folder that defines a click command of that name, and its
# line in `pinfold --help`, which would otherwise have to import them all.
VERBS = {
    "enable": ("enable", "Switch pinfold on in this project."),
    "disable": ("enable", "Switch pinfold off in this project, in running sessions too."),
    "configure": ("configure", "Choose the main settings, and switch pinfold on."),
    "import": ("configure", "Convert Happy's or sandbox-runtime's settings."),
    "status": ("status", "Show what is in force, and where each rule came from."),
    "why": ("why", "Say whether something is allowed, and by which rule."),
    "allow": ("allow", "Open a host or a path to this project's running sessions."),
    "revoke": ("allow", "End a grant, saved or not, and cut its connections."),
    "dismiss": ("dismiss", "Drop requests that wait for you, and allow nothing."),
    "run": ("run", "Run a program in the sandbox."),
    "doctor": ("doctor", "Check the set-up, then probe the sandbox from inside."),
    "review": ("review", "Show what the latest session did, and what still needs you."),
    "undo": ("undo", "Reverse the latest call that changed the project."),
    "redo": ("undo", "Reverse the latest undo."),
    "changes": ("changes", "Show the held changes, which wait for your yes."),
    "accept": ("changes", "Apply held changes, exactly as they are shown."),
    "reject": ("changes", "Drop held changes, so that commands see your own files again."),
    "credentials": ("credentials", "List credentials as exposed, hidden or masked."),
    "log": ("log", "Show this project's audit log."),
    "suggest": ("suggest", "Turn refusals into the smallest settings change."),
    "jobs": ("jobs", "List or stop what still runs in this project's sessions."),
    "ticket": ("ticket", "Give a piece of unattended work its own worktree and branch."),
    "install": ("install", "Add the plugin to Claude Code."),
    "uninstall": ("install", "Switch pinfold off in every project, and remove it."),
}


def command_for(verb: str) -> click.Command | None:
    """Import only the verb that is asked for, so that `pinfold run` does not load the wizard."""
    if verb not in VERBS:
        return None
    defined = vars(importlib.import_module(f"{__package__}.{VERBS[verb][0]}")).values()
    return next(each for each in defined if isinstance(each, click.Command) and each.name == verb)


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(VERBS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return command_for(cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(verb, summary) for verb, (_, summary) in VERBS.items()])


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
