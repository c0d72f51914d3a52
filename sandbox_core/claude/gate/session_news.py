"""Tells the user and the model what waits in the mailbox. Only a hook's reply can carry it."""

from __future__ import annotations

import threading
from collections.abc import Iterable

from sandbox_core.claude.protocol import Json, telling_model, telling_user
from sandbox_core.policy.decision import printable
from sandbox_core.report.mailbox import Mailbox, Topic

MAX_LINES = 5
_MAX_REMEMBERED = 1000
_MAX_REFUSAL = 200


class News:
    """Moves a mailbox's messages into hooks' replies. Thread-safe."""

    def __init__(self, mailbox: Mailbox) -> None:
        self._mailbox = mailbox
        self._lock = threading.Lock()
        self._refused: set[str] = set()
        self._standing: set[str] = set()

    def forget(self) -> None:
        """Lets all be told again, for a new conversation."""
        with self._lock:
            self._refused.clear()
            self._standing.clear()

    def to_user(self, reply: Json, standing: Iterable[str], denial: str = "") -> Json:
        """Adds the user's lines to `reply`. `denial` is why this very call is refused.

        Each refusal is told once a conversation, and all since the last reply share one line. Each
        of the `standing` problems is told once, and again only if it has been away.
        """
        explanations = filter(None, (denial, *self._mailbox.take(Topic.REFUSAL)))
        firsts = dict.fromkeys(text.partition("\n")[0] for text in explanations)
        with self._lock:
            room = _MAX_REMEMBERED - len(self._refused)
            refusals = [line for line in firsts if line not in self._refused][:room]
            self._refused.update(refusals)
            now = dict.fromkeys(standing)
            problems = [line for line in now if line not in self._standing]
            self._standing = set(now)
        if (more := len(problems) - MAX_LINES) > 0:
            problems[MAX_LINES:] = [f"pinfold: `pinfold status` shows {more} more."]
        lines = (*_in_one_line(refusals), *self._mailbox.take(Topic.USER), *problems)
        return telling_user(reply, list(lines))

    def to_model(self, reply: Json, event: str) -> Json:
        text = "\n".join(self._mailbox.take(Topic.MODEL))
        return telling_model(reply, event, text) if text else reply


def _in_one_line(refusals: list[str]) -> list[str]:
    if not refusals:
        return []
    first = refusals[0] if len(refusals[0]) <= _MAX_REFUSAL else f"{refusals[0][:_MAX_REFUSAL]}…"
    more = f" `pinfold log` has {len(refusals) - 1} more." if refusals[1:] else ""
    return [printable(first + more)]
