"""Whether the user counts as away, in which case no question waits for them."""

from __future__ import annotations

import json
import os
import threading
from contextlib import suppress
from typing import NamedTuple

_MAX_READ = 1 << 20


class _Submitted(NamedTuple):
    """A prompt, and the place in the transcript after which its record will be written."""

    id: str
    transcript: str
    offset: int

    def source(self) -> str:
        """Return who sent it, in Claude Code's word. It is empty while that is not recorded."""
        with suppress(OSError, ValueError), open(self.transcript, "rb") as file:
            for line in os.pread(file.fileno(), _MAX_READ, self.offset).split(b"\n"):
                record = json.loads(line) if b'"promptSource"' in line else {}
                if record.get("promptId") == self.id:
                    return str(record.get("promptSource", ""))
        return ""


class Presence:
    """The user is away from an unanswered question until their next message. Thread-safe.

    A prompt that the model has scheduled reaches the hooks just as a message does. Only the
    transcript tells them apart, and it is written after the hooks have run, so it is read when
    the next question comes up. A prompt in doubt counts as the user's, which costs at most one
    more question and opens nothing.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._has_left = False
        self._latest: _Submitted | None = None  # This is a prompt that came since they left.

    def leave(self) -> None:
        with self._lock:
            self._has_left, self._latest = True, None

    def arrive(self) -> None:
        with self._lock:
            self._has_left, self._latest = False, None

    def prompted(self, prompt_id: str, transcript: str) -> None:
        """Note a prompt that may be the user's."""
        if self.is_away():
            size = os.path.getsize(transcript) if os.path.isfile(transcript) else 0
            with self._lock:
                self._latest = _Submitted(prompt_id, transcript, size)

    def is_away(self) -> bool:
        with self._lock:
            if self._latest and (source := self._latest.source()):
                self._has_left, self._latest = source == "system", None
            return self._has_left and not self._latest
