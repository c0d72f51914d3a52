"""What the user and the model have yet to hear. Only a hook's reply can carry it to them."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterable

from sandbox_core.claude.protocol import Json, telling_model, telling_user
from sandbox_core.policy.decision import printable

MAX_LINES = 5
_MAX_KEPT = 50
_MAX_REMEMBERED = 1000
_MAX_REFUSAL = 200


class News:
    """Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._for_user: deque[str] = deque(maxlen=_MAX_KEPT)
        self._for_model: deque[str] = deque(maxlen=_MAX_KEPT)
        self._refusals: list[str] = []
        self._refused: set[str] = set()
        self._standing: set[str] = set()

    def add(self, *lines: str) -> None:
        with self._lock:
            self._for_user.extend(line for line in lines if line not in self._for_user)

    def add_for_model(self, text: str) -> None:
        with self._lock:
            self._for_model.append(text)

    def refused(self, explanation: str) -> None:
        """Each refusal is told once a session, and all since the last reply in one line."""
        line = explanation.partition("\n")[0]
        with self._lock:
            if line not in self._refused and len(self._refused) < _MAX_REMEMBERED:
                self._refused.add(line)
                self._refusals.append(line)

    def forget(self) -> None:
        with self._lock:
            self._refused.clear()
            self._standing.clear()

    def to_user(self, reply: Json, standing: Iterable[str]) -> Json:
        """Each of `standing` is told once, and again only if it has been away."""
        with self._lock:
            now = dict.fromkeys(standing)
            problems = [line for line in now if line not in self._standing]
            self._standing = set(now)
            lines = [*_in_one_line(self._refusals), *self._for_user]
            self._refusals.clear()
            self._for_user.clear()
        if (more := len(problems) - MAX_LINES) > 0:
            problems[MAX_LINES:] = [f"pinfold: `pinfold status` shows {more} more."]
        return telling_user(reply, [*lines, *problems])

    def to_model(self, reply: Json, event: str) -> Json:
        with self._lock:
            text = "\n".join(self._for_model)
            self._for_model.clear()
        return telling_model(reply, event, text) if text else reply


def _in_one_line(refusals: list[str]) -> list[str]:
    if not refusals:
        return []
    first = refusals[0] if len(refusals[0]) <= _MAX_REFUSAL else f"{refusals[0][:_MAX_REFUSAL]}…"
    more = f" `pinfold log` has {len(refusals) - 1} more." if refusals[1:] else ""
    return [printable(first + more)]
