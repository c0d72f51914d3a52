"""`pinfold install`: register the plugin and the entry, from an installed package."""

from __future__ import annotations

import os
import sys
from pathlib import Path

import click

from sandbox_core.cli.enable import enable_and_report
from sandbox_core.cli.terminal.consent import say
from sandbox_core.config.settings.registry import Registry
from sandbox_core.doctor.live_check import show_live_check
from sandbox_core.fs.links import real_path
from sandbox_core.host.folders import ASSETS, PACKAGE
from sandbox_core.host.place import Place
from sandbox_core.host.programs import system_program
from sandbox_core.policy.patterns import tilde
from sandbox_core.setup import installation, plugin


@click.command("install")
@click.argument("project", required=False, type=click.Path(exists=True, file_okay=False))
@click.option("--from-plugin", is_flag=True, hidden=True)
def command(project: str | None, from_plugin: bool) -> None:
    """Add the plugin to Claude Code, running from this Python environment.

    It is safe to run again, also while sessions are open. Given a PROJECT, it enables pinfold
    there and checks that the sandbox refuses a write outside, a key and a host.

    \b
    Examples:
      pinfold install
      pinfold install ~/work/app
    """
    place = Place.find(project or os.getcwd(), os.environ)
    is_in_use = installation.install_files(place)
    say(f"pinfold is installed in {tilde(str(place.folders.data), place.home)}.")
    if PACKAGE.parent == ASSETS:
        say(f"  It runs from the checkout {ASSETS}. For a copy of its own, run ./install.sh there.")
    left = [] if from_plugin else _register(place, is_in_use=is_in_use)
    if is_in_use:
        left.append("Restart the open sessions. Until then, they keep the version that they have.")
    left += _missing(place)
    if not project:
        if not from_plugin and (outdated := plugin.outdated(place)):  # else `enable` says it
            left.append(outdated)
        left.append("In a project, run: pinfold enable")
    else:
        enable_and_report(place)
    if left:
        say("Left to do:")
    for step in left:
        say(f"  {step}")
    if project and not show_live_check(place, say):
        sys.exit(1)


def _register(place: Place, *, is_in_use: bool) -> list[str]:
    claude = plugin.find_claude(place)
    if claude is None:
        return ["Install Claude Code, then add the plugin to it: pinfold install"]
    Registry.of_config_dirs(place.folders).add(place.config_dir)
    plugin.register(claude, place)
    # An earlier supervisor would refuse the events of hooks that it does not know.
    reload = "" if is_in_use else " Sessions that are open now get it with /reload-plugins."
    say(f"Claude Code has the plugin.{reload}")
    return []


def _missing(place: Place) -> list[str]:
    steps = []
    link = installation.command_link(place)
    if installation.owns_command(place):
        if real_path(link.parent) not in map(real_path, os.get_exec_path()):
            steps.append('Put the command on PATH: export PATH="$HOME/.local/bin:$PATH"')
    elif not Path(real_path(link)).is_relative_to(sys.prefix):
        steps.append(f"{link} is another program. Remove it, and install again.")
    if sys.platform == "linux" and not system_program("bwrap"):
        steps.append("Install the bubblewrap package. No command runs in the sandbox without it.")
    return steps
