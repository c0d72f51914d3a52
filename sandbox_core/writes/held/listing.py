"""Held changes in words and as JSON, for the terminal and for a session alike."""

from __future__ import annotations

import json
from collections.abc import Sequence

from sandbox_core.host.place import Place
from sandbox_core.policy.decision import printable
from sandbox_core.writes.held.review import Change

VERSION = 1
NOTHING = "Nothing is held."


def count(number: int) -> str:
    return f"{number} change{'s' * (number != 1)}"


def reminder(number: int) -> str:
    """The sentence for `status` and the start line, which is empty if no change waits."""
    verb = "waits" if number == 1 else "wait"
    return f"{count(number)} {verb} for your yes: see `pinfold changes`." if number else ""


def diffs(changes: Sequence[Change], place: Place) -> str:
    return "\n".join("\n".join((printable(c.headline(place)), *c.diff(place), "")) for c in changes)


def as_text(changes: Sequence[Change], place: Place) -> str:
    advice = "To apply them, run `pinfold accept`. To drop them, run `pinfold reject`."
    return f"{diffs(changes, place)}\n{advice}" if changes else NOTHING


def as_json(changes: Sequence[Change], place: Place) -> str:
    listed = [
        {"path": c.path, "action": c.action, "state": c.state, "diff": "\n".join(c.diff(place))}
        for c in changes
    ]
    return json.dumps({"version": VERSION, "project": place.root, "changes": listed}, indent=2)


def outcome(verb: str, asked: int, failures: Sequence[str]) -> str:
    lines = [f"{verb.title()}ed {count(asked - len(failures))}."]
    lines += ["These were left as they are:"] if failures else []
    return "\n".join((*lines, *(f"  {failure}" for failure in failures)))
