"""`pinfold dismiss`: take requests that nobody answered off the waiting list."""

from __future__ import annotations

import click

from sandbox_core.cli.invocation import Invocation, SharedVerb
from sandbox_core.policy.decision import PinfoldError, printable
from sandbox_core.policy.proposal import Proposal
from sandbox_core.report.waiting import WaitingList


@click.command(cls=SharedVerb)
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--all", "everything", is_flag=True, help="Every request that waits.")
def dismiss(invocation: Invocation, ids: tuple[str, ...], everything: bool) -> Proposal:
    """Drop requests that wait for you, and allow nothing. With no ID, list them.

    \b
    Examples:
      pinfold dismiss
      pinfold dismiss 3fa91c07
      pinfold dismiss --all
    """
    waiting = WaitingList(invocation.place)
    found = {each.id: each for each in waiting.requests(invocation.session().settings())}
    if unknown := [each for each in ids if each not in found]:
        cause = f"no request waits under {unknown[0][:40]}. To list them, run: pinfold dismiss"
        raise PinfoldError(printable(cause))
    if not (chosen := list(found if everything else dict.fromkeys(ids))):
        lines = (f"{each.id}  {each.what}\n          {each.command}" for each in found.values())
        return Proposal.saying("\n".join(lines) or "No request waits.")
    counted = f"{len(chosen)} request{'s' * (len(chosen) > 1)}"

    def carry_out() -> tuple[int, str]:
        for each in chosen:
            waiting.settle(each)
        return 0, f"Dismissed {counted}."

    remarks = tuple(found[each].what for each in chosen[:3])
    return Proposal(carry_out, f"pinfold: dismiss {counted}?", remarks=remarks, spelled_out=True)
