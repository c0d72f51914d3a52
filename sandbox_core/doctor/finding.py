"""What doctor reports."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from sandbox_core.policy.origin import Origin

REPORT = "This is a fault in pinfold or in this system. Do not rely on it here, and report it."


@dataclass(frozen=True)
class Finding:
    """Only "fail" fails a gate. A "note" is a fact about the platform, which has no fix."""

    level: Literal["ok", "note", "warn", "fail"]
    message: str
    fix: str = ""  # may have several lines
    origin: Origin | None = None

    @classmethod
    def of_error(cls, error: Exception) -> Finding:
        """pinfold's errors give the cause on their first line, and the fix below it."""
        cause, _, fix = str(error).partition("\n")
        fix = fix.replace("\n  ", "\n").strip() or "Correct that, then run `pinfold doctor` again."
        return cls("fail", cause[:1].upper() + cause[1:], fix)


@dataclass(frozen=True)
class Check:
    """The set-up, or one gate."""

    name: str
    title: str
    findings: tuple[Finding, ...]

    @property
    def passed(self) -> bool:
        return all(finding.level != "fail" for finding in self.findings)
