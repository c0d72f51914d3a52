"""What the latest undos did: for `--force`, which repeats the last, and for running sessions."""

from __future__ import annotations

import json
import time
from dataclasses import dataclass, field

from sandbox_core.fs import atomic
from sandbox_core.undo.undo_store import VERSION, UndoStore

_MAX_NEWS = 10


@dataclass
class Latest:
    """The time and the calls of the last undo or redo, and the notices of the last few."""

    time: int = 0
    calls: list[str] = field(default_factory=list)
    news: list[tuple[int, str]] = field(default_factory=list)

    @classmethod
    def read(cls, store: UndoStore) -> Latest:
        try:
            with open(store.latest, "rb") as file:
                found = json.load(file)
            news = [(int(when), str(text)) for when, text in found["news"]]
            return cls(int(found["time"]), [*map(str, found["calls"])], news)
        except (FileNotFoundError, ValueError, KeyError, TypeError):  # nothing rests on it
            return cls()

    def follow_with(self, store: UndoStore, calls: list[str], told: str) -> None:
        """Records an undo or a redo of `calls`, and what the model is to be `told` of it."""
        now = time.time_ns()
        news = [*self.news, *([(now, told)] if told else [])][-_MAX_NEWS:]
        fields = {"version": VERSION, "time": now, "calls": calls, "news": news}
        atomic.replace(store.latest, json.dumps(fields).encode(), 0o600)
