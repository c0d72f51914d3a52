"""What the gate decided about each command, kept until the command reaches the entry.

The entry brings only the command's text. The gate is never told whether the user said yes, and
some commands (`!cmd`, a skill's inline shell, one that another hook rewrote) pass no gate at all.
So anything looser than the plain sandbox is handed out only when no other call can be its owner.
"""

from __future__ import annotations

import hashlib
import os
import threading
from dataclasses import dataclass
from typing import Literal

from sandbox_core.claude.call import Call
from sandbox_core.policy.grants import Grant

MAX_PENDING = 1024
_MAX_TRANSCRIPT_GROWTH = 8 << 20


@dataclass(frozen=True)
class Admission:
    kind: Literal["sandboxed", "outside", "grant", "report"] = "sandboxed"
    grants: tuple[Grant, ...] = ()
    save: bool = False
    arguments: tuple[str, ...] = ()  # of a report: what follows `pinfold`
    warning: str = ""  # printed before a command that runs outside
    untouched: bool = False  # pinfold is off, so the script runs as it came


SANDBOXED = Admission()


@dataclass(frozen=True)
class _Pending:
    key: bytes
    admission: Admission
    asked: bool
    agent: str
    call_id: str
    transcript: str
    transcript_size: int

    @property
    def rests_on_a_yes(self) -> bool:
        return self.asked and self.admission != SANDBOXED

    def answered(self) -> bool | None:
        """Whether the call already has its result. None: cannot tell."""
        result = self._result()
        return None if result is None else bool(result)

    def refused(self) -> bool:
        """A background command has its result before it arrives, but not a failed one."""
        result = self._result()
        return result is None or b'"is_error":true' in result

    def _result(self) -> bytes | None:
        """The transcript's line that holds it."""
        try:
            with open(self.transcript, "rb") as file:
                file.seek(self.transcript_size)
                news = file.read(_MAX_TRANSCRIPT_GROWTH)
        except OSError:  # sessions can run without a transcript
            return b""
        mark = f'"tool_use_id":"{self.call_id}"'.encode()
        line = next((line for line in news.split(b"\n") if mark in line), b"")
        return None if len(news) == _MAX_TRANSCRIPT_GROWTH and not line else line


class Admissions:
    """Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._pending: list[_Pending] = []  # oldest first

    def offer(self, call: Call, command: str, admission: Admission, asked: bool = False) -> bool:
        """Keep `admission` for `command`. False if it was in doubt, and became the sandbox."""
        key = _key(command)
        with self._lock:
            # A sandboxed call keeps its place: it may yet arrive, and must find nothing looser.
            self._pending = [p for p in self._pending if p.key != key or p.admission == SANDBOXED]
            doubtful = admission != SANDBOXED and self._sandboxed_call_waits(key)
            if doubtful:
                admission, asked = SANDBOXED, False
            size = _size(call.transcript)
            entry = _Pending(key, admission, asked, call.agent, call.id, call.transcript, size)
            self._pending.append(entry)
            del self._pending[:-MAX_PENDING]
        return not doubtful

    def take_unless_outside(self, command: str) -> Admission | None:
        key = _key(command)
        with self._lock:
            first = next((p.admission for p in self._pending if p.key == key), SANDBOXED)
            return None if first.kind == "outside" else self.take(command)

    def take(self, command: str) -> Admission:
        key = _key(command)
        with self._lock:
            index = next((i for i, p in enumerate(self._pending) if p.key == key), None)
            if index is None:
                return SANDBOXED
            entry = self._pending.pop(index)
            # A later call that has not arrived may be this one, rewritten by another hook.
            rivals = self._pending[index:] if entry.asked else []
        if entry.asked and entry.refused():
            return SANDBOXED
        return entry.admission if all(rival.answered() for rival in rivals) else SANDBOXED

    def lapse(self, agent: str | None = None) -> None:
        """Forget the prompts of one agent, or of all. One that moves on was not told yes."""
        with self._lock:
            self._pending = [
                p for p in self._pending if not (p.rests_on_a_yes and agent in (None, p.agent))
            ]

    def _sandboxed_call_waits(self, key: bytes) -> bool:
        self._pending = [p for p in self._pending if p.key != key or not p.answered()]
        return any(p.key == key for p in self._pending)


def _key(command: str) -> bytes:
    return hashlib.sha256(command.encode(errors="surrogatepass")).digest()


def _size(file: str) -> int:
    try:
        return os.stat(file).st_size
    except OSError:
        return 0
