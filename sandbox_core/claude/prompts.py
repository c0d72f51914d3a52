"""Which of pinfold's questions Claude Code really put to the user.

A hook's "ask" is only a wish: in some modes Claude Code drops it and runs the call. It fires
PermissionRequest for each prompt that it shows, so a call that runs after that was told yes.
"""

from __future__ import annotations

import hashlib
import threading
from dataclasses import dataclass, field

from sandbox_core.claude.call import Call

MAX_AWAITED = 1024
# The event and the prompt start together, and a program that answers at once is the faster.
_LATE_SECONDS = 5


@dataclass(frozen=True)
class Prompt:
    """One question, about one call."""

    mode: str
    shown: threading.Event = field(default_factory=threading.Event)

    def was_put(self) -> bool:
        """For when the call runs. It may wait."""
        return self.shown.wait(_LATE_SECONDS)

    def why_not(self) -> str:
        return f"Claude Code did not put pinfold's question to the user (mode: {self.mode})"


class Prompts:
    """Thread-safe. The event has no call id, so a call is known by its agent and its `subject`."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._awaited: dict[tuple[str, bytes], Prompt] = {}

    def expect(self, call: Call, subject: str) -> Prompt:
        prompt = Prompt(call.mode)
        with self._lock:
            self._awaited[call.agent, digest(subject)] = prompt
            if len(self._awaited) > MAX_AWAITED:
                del self._awaited[next(iter(self._awaited))]
        return prompt

    def saw(self, call: Call, subject: str) -> None:
        with self._lock:
            prompt = self._awaited.pop((call.agent, digest(subject)), None)
        if prompt:
            prompt.shown.set()


def digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()
