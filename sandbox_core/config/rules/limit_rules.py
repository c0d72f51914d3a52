"""`pinfold.limits`: the lowest value in any scope wins."""

from __future__ import annotations

import os
import sys

from sandbox_core.config.settings.merged import Merged
from sandbox_core.policy.resource_limits import (
    DEFAULT_PROCESSES,
    FILE_SIZE,
    MEMORY,
    PROCESSES,
    Limit,
    Limits,
)

_FOR_EACH_PROCESSOR = 128  # builds start a worker for each, and a worker has many threads
_NOT_ON_MACOS = "it is not enforced: macOS cannot count this for one sandbox."


def limits(merged: Merged) -> Limits:
    usual = max(DEFAULT_PROCESSES, _FOR_EACH_PROCESSOR * (os.cpu_count() or 1))
    if sys.platform == "darwin":
        for item in (*merged.items(PROCESSES), *merged.items(MEMORY)):
            merged.report(item.origin, _NOT_ON_MACOS)
    return Limits(
        _lowest(merged, PROCESSES, usual) or Limit(PROCESSES, usual),
        _lowest(merged, MEMORY),
        _lowest(merged, FILE_SIZE),
    )


def _lowest(merged: Merged, key: str, default: int | None = None) -> Limit | None:
    if not (items := merged.items(key)):
        return None
    lowest = items[0]
    if default and lowest.value > default and not any(i.origin.scope.trusted for i in items):
        for item in items:
            message = f"it is ignored: a repository's file cannot raise it above {default}."
            merged.report(item.origin, message, "To accept it, set it in your own settings.")
        return None
    for item in items:
        if item.value > lowest.value:
            merged.report(item.origin, f"it is ignored: {lowest.origin} is lower.")
    if forced := merged.managed("sandbox.enabled", True):
        merged.report(lowest.origin, f"it holds only under `pinfold run`, because of {forced}.")
    return Limit(key, int(lowest.value), lowest.origin)
