"""Where the audit log is sent."""

from __future__ import annotations

from dataclasses import dataclass

from sandbox_core.policy.origin import Origin


@dataclass(frozen=True)
class Collector:
    url: str  # of OTLP's logs service
    origin: Origin
    headers_file: str | None = None
