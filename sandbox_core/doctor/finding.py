"""What doctor reports."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from sandbox_core.policy.decision import Problem
from sandbox_core.policy.origin import Origin

REPORT = "This is a fault in pinfold or in this system. Do not rely on it here, and report it."


@dataclass(frozen=True)
class Finding:
    """One line of the report. Only "fail" fails a gate, and a "note" is a fact with no fix."""

    level: Literal["ok", "note", "warn", "fail"]
    message: str
    fix: str = ""  # It may have several lines.
    origin: Origin | None = None

    @classmethod
    def of_error(cls, error: Exception) -> Finding:
        """Make a failure of an error, whose first line is the cause and whose rest is the fix."""
        cause, _, fix = str(error).partition("\n")
        fix = fix.replace("\n  ", "\n").strip() or "Correct that, then run `pinfold doctor` again."
        return cls("fail", cause[:1].upper() + cause[1:], fix)

    @classmethod
    def of_problem(cls, problem: Problem) -> Finding:
        message = problem.message[:1].upper() + problem.message[1:]
        return cls("warn", message, problem.fix or "Change or remove that setting.", problem.origin)


@dataclass(frozen=True)
class Check:
    """The findings about the set-up, or about one gate."""

    name: str
    title: str
    findings: tuple[Finding, ...]

    @property
    def passed(self) -> bool:
        return all(finding.level != "fail" for finding in self.findings)
