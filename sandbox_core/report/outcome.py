"""A command that has been started, and what is gathered for its result."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from sandbox_core.jobs.monitor import Command
from sandbox_core.policy.decision import Decision
from sandbox_core.writes.refused import RefusedWrite

_MAX_REFUSALS = 20


@dataclass(frozen=True)
class Outcome:
    status: int  # negative for a signal
    refusals: tuple[Decision, ...] = ()  # of connections, by anything in the sandbox meanwhile
    notes: tuple[str, ...] = ()  # to be printed as they are
    writes: tuple[RefusedWrite, ...] = ()  # that the broker refused meanwhile
    brokered: bool = False


class Job:
    def __init__(self, label: str, finish: Callable[[Job, int], tuple[str, ...]]) -> None:
        self.label = label
        self.process: Command
        self.fault = ""  # why pinfold stopped the sandbox, if it did
        self.end_writes: Callable[[], tuple[RefusedWrite, ...]] = tuple
        self.brokered = False
        self._finish = finish
        self._refusals: dict[Decision, None] = {}

    def refused(self, decision: Decision) -> None:
        if len(self._refusals) < _MAX_REFUSALS:
            self._refusals[decision] = None

    def signal(self, number: int) -> None:
        self.process.signal(number)

    def wait(self) -> Outcome:
        status = self.process.wait()
        notes = self._finish(self, status)
        status, met = self.process.conclude(status)
        refusals, writes = tuple(self._refusals), self.end_writes()
        return Outcome(status, refusals, (*notes, *met), writes, self.brokered)
