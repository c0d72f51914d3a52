"""Names in the notes for the model. The sandbox chose them, so they are kept short and inert."""

from __future__ import annotations

from collections.abc import Sequence

from sandbox_core.policy.decision import printable

SHOWN = 10
_LONGEST = 200


def some(names: Sequence[str]) -> str:
    shown = ", ".join(printable(name[:_LONGEST]) for name in names[:SHOWN])
    return shown if len(names) <= SHOWN else f"{shown} and {len(names) - SHOWN} more"
