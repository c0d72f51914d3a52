"""How a sandboxed command ended, with all that pinfold saw while it ran."""

from __future__ import annotations

from dataclasses import dataclass

from sandbox_core.policy.decision import Decision
from sandbox_core.snapshot import Snapshot
from sandbox_core.writes.refused import RefusedWrite


@dataclass(frozen=True)
class Outcome:
    status: int  # the exit status, or the negated number of the signal that ended it
    was_stopped: bool  # by pinfold, for a limit or a failed check, or because the sandbox died
    # Connections and writes cannot be traced to one command, so these are the whole sandbox's.
    refusals: tuple[Decision, ...]  # the connections that the gateway refused
    writes: tuple[RefusedWrite, ...]  # the writes that the broker refused
    notes: tuple[str, ...]  # lines to print as they are
    snapshot: Snapshot  # the rules that were in force when it ended
    shortcomings: tuple[str, ...]  # what the sandbox cannot do on this machine
    call: str = ""  # This is the command's id in the audit log.
