"""`pinfold changes`, `accept` and `reject`: the writes that are held until the user decides."""

from __future__ import annotations

from dataclasses import replace

import click

from sandbox_core.cli.invocation import Invocation, SharedVerb, json_option
from sandbox_core.cli.terminal.consent import yes_option
from sandbox_core.migrations import migrate_quarantine
from sandbox_core.policy.proposal import Proposal
from sandbox_core.undo.recording import recorded_accept
from sandbox_core.writes.held import listing, proposals
from sandbox_core.writes.held.store import QUARANTINED

_paths_argument = click.argument("paths", nargs=-1, metavar="[PATH]...")


@click.command(cls=SharedVerb)
@_paths_argument
@json_option
def changes(invocation: Invocation, paths: tuple[str, ...], as_json: bool) -> Proposal:
    """Show what commands wrote to files that run later, which waits for your yes.

    \b
    Examples:
      pinfold changes
      pinfold changes .vscode --json
    """
    place = invocation.place
    migrate_quarantine(place)
    found = proposals.find(place, invocation.may_show(), paths, invocation.cwd)
    render = listing.as_json if as_json else listing.as_text
    return Proposal(
        lambda: (0, render(found, place)),
        offer=lambda: proposals.offer(place, found, set(), recorded_accept),
    )


@click.command(cls=SharedVerb)
@_paths_argument
@yes_option
def accept(invocation: Invocation, paths: tuple[str, ...], yes: bool) -> Proposal:
    """Apply held changes, exactly as they are shown. A file that you have changed since stays.

    \b
    Examples:
      pinfold accept
      pinfold accept .vscode/tasks.json --yes
    """
    return _deciding(invocation, "accept", paths, yes)


@click.command(cls=SharedVerb)
@_paths_argument
@yes_option
def reject(invocation: Invocation, paths: tuple[str, ...], yes: bool) -> Proposal:
    """Drop held changes, so that commands see your own files again.

    \b
    Examples:
      pinfold reject
      pinfold reject .mcp.json --yes
    """
    return _deciding(invocation, "reject", paths, yes)


def _deciding(
    invocation: Invocation, verb: proposals.Verb, paths: tuple[str, ...], yes: bool
) -> Proposal:
    place, in_terminal = invocation.place, invocation.in_terminal
    migrate_quarantine(place)
    found = proposals.find(place, invocation.may_show(), paths, invocation.cwd)
    warning = ""
    if verb == "reject" and not (paths and in_terminal):
        if any(change.state == QUARANTINED for change in found):
            warning = "What is in quarantine is dropped only by name, in your own terminal."
        found = [change for change in found if change.state != QUARANTINED]
    proposal = proposals.propose(place, verb, found, recorded_accept, in_terminal=in_terminal)
    return replace(proposal, spelled_out=yes, warning=warning)
