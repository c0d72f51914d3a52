"""One result of a check."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from sandbox_core.policy.origin import Origin


@dataclass(frozen=True)
class Finding:
    """Only "fail" fails a gate. A "note" is a fact about the platform, which has no fix."""

    level: Literal["ok", "note", "warn", "fail"]
    message: str
    fix: str = ""
    origin: Origin | None = None
