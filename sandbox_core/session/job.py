"""One command in the sandbox, and what there is to tell when it ends."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from sandbox_core.confine.backend import Process
from sandbox_core.policy.decision import Decision

_MAX_REFUSALS = 20


@dataclass(frozen=True)
class Outcome:
    status: int  # negative for a signal
    refusals: tuple[Decision, ...] = ()  # of connections, by anything in the sandbox meanwhile
    notes: tuple[str, ...] = ()  # to be printed as they are


class Job:
    def __init__(self, finish: Callable[[Job, int], tuple[str, ...]]) -> None:
        self.process: Process
        self.fault = ""  # why pinfold stopped the sandbox, if it did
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
        return Outcome(status, tuple(self._refusals), notes)
