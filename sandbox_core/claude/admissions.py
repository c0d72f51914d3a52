"""What the gate decided about each command, kept until the command reaches the entry.

The entry brings only the command's text. The gate is never told whether the user said yes, and
some commands (`!cmd`, a skill's inline shell, one that another hook rewrote) pass no gate at all.
So anything looser than the plain sandbox is handed out only when no other call can be its owner,
and what rests on a question only when that was really put.
"""

from __future__ import annotations

import hashlib
import os
import threading
import time
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

from sandbox_core.claude.protocol import ToolCall
from sandbox_core.policy.grants import Grant

if TYPE_CHECKING:
    from sandbox_core.policy.proposal import Proposal

MAX_AWAITED = 1024
# PermissionRequest is sent as the prompt opens, so it can trail an answer that comes at once.
_LATE_SECONDS = 5
_JUST_NOW_SECONDS = 0.5
_INLINE_SECONDS = 5  # A skill's inline shell is expected this soon after the skill's start.
MAX_PENDING = 1024
_MAX_TRANSCRIPT_GROWTH = 8 << 20
_TO_BE_ASKED = (
    "  It drops a hook's question when the line names a file that it guards, such as ~/.bashrc or "
    ".vscode/. To have the user asked, put that step in a script or a command of its own, or have "
    "them switch to manual mode."
)


@dataclass(frozen=True)
class Prompt:
    """A question that pinfold asked Claude Code to put to the user about one call."""

    mode: str
    shown: threading.Event = field(default_factory=threading.Event)

    @classmethod
    def answered_in_a_dialog(cls, call: ToolCall) -> Prompt:
        """Return one for a call that has its yes already. No other call may use that yes."""
        prompt = cls(call.mode)
        prompt.shown.set()
        return prompt

    def was_put(self) -> bool:
        """Return whether the user saw the question. This may wait, so ask it as the call runs."""
        return self.shown.wait(_LATE_SECONDS)

    def why_not(self) -> str:
        return f"Claude Code did not put pinfold's question to the user (mode: {self.mode})"


class Prompts:
    """Which of pinfold's questions Claude Code really put to the user. Thread-safe.

    A hook's "ask" is only a wish: in some modes Claude Code drops it and runs the call. It fires
    PermissionRequest for each prompt that it shows, so a call that runs after that was told yes.
    The event has no call id, so a call is known by its agent and its `subject`.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._awaited: dict[tuple[str, bytes], Prompt] = {}

    def expect(self, call: ToolCall, subject: str) -> Prompt:
        """Note that the gate has asked for a prompt about `subject`."""
        prompt = Prompt(call.mode)
        with self._lock:
            self._awaited[call.agent, digest(subject)] = prompt
            if len(self._awaited) > MAX_AWAITED:
                del self._awaited[next(iter(self._awaited))]
        return prompt

    def saw(self, call: ToolCall, subject: str) -> None:
        """Note that Claude Code has sent PermissionRequest for the call about `subject`."""
        with self._lock:
            prompt = self._awaited.pop((call.agent, digest(subject)), None)
        if prompt:
            prompt.shown.set()


def digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()


@dataclass(frozen=True)
class Admission:
    """The gate's decision on how a command is to run."""

    kind: Literal["sandboxed", "outside", "own", "refused"] = "sandboxed"
    grants: tuple[Grant, ...] = ()  # These are the hosts that a sandboxed command asks for.
    proposal: Proposal | None = None  # This is what one of pinfold's own commands would do.
    warning: str = ""  # It is printed before the command runs, or in place of a refused one.
    # The command can do harm even in the sandbox, so it runs only after a yes. That opens nothing,
    # and so the field is not compared.
    harmful: bool = field(default=False, compare=False)
    untouched: bool = False  # pinfold is off, so the script runs as it came.


SANDBOXED = Admission()


def _without_a_yes(admission: Admission, cause: str, advice: str) -> Admission:
    """Return what may still run of `admission` when the user's yes is not certain."""
    if admission.kind == "outside":
        outcome = "this runs in the sandbox"
    elif admission.kind == "sandboxed" and admission.grants:
        outcome = "no host was opened"
    else:
        outcome = ""
    # One of pinfold's own commands, or one that is in doubt wherever it runs, does not run at all.
    runs = bool(outcome) and not admission.harmful
    warning = f"pinfold: {outcome if runs else 'nothing ran'}, since {cause}."
    return Admission("sandboxed" if runs else "refused", warning=f"{warning}\n{advice}")


def _in_doubt(admission: Admission) -> Admission:
    cause = "another call began meanwhile, and pinfold cannot tell which one the user said yes to"
    return _without_a_yes(admission, cause, "  Run it again, while no other call is waiting.")


@dataclass(frozen=True)
class _Pending:
    """An admission whose command has not reached the entry yet."""

    key: bytes
    admission: Admission
    prompt: Prompt | None
    agent: str
    call_id: str
    transcript: str
    transcript_size: int
    began: float
    is_over: bool = False  # It has lapsed, and is kept only to say so if the command does arrive.

    @classmethod
    def of(
        cls, call: ToolCall, key: bytes, admission: Admission, prompt: Prompt | None
    ) -> _Pending:
        size, now = _size(call.transcript), time.monotonic()
        return cls(key, admission, prompt, call.agent, call.id, call.transcript, size, now)

    def lapsed(self) -> _Pending:
        return replace(self, admission=_in_doubt(self.admission), prompt=None, is_over=True)

    @property
    def rests_on_a_yes(self) -> bool:
        return self.prompt is not None and self.admission != SANDBOXED

    def answered(self) -> bool | None:
        """Return whether the call already has its result, or None if that cannot be told."""
        result = self._result()
        return None if result is None else bool(result)

    def refused(self) -> bool:
        """Return whether the call may have been refused.

        A background command has its result before it reaches the entry, so only an error counts.
        """
        result = self._result()
        return result is None or b'"is_error":true' in result

    def _result(self) -> bytes | None:
        """Return the transcript's line with the call's result, or None if it is too far to read."""
        try:
            with open(self.transcript, "rb") as file:
                file.seek(self.transcript_size)
                news = file.read(_MAX_TRANSCRIPT_GROWTH)
        except OSError:  # A session can run without a transcript.
            return b""
        mark = f'"tool_use_id":"{self.call_id}"'.encode()
        line = next((line for line in news.split(b"\n") if mark in line), b"")
        return None if len(news) == _MAX_TRANSCRIPT_GROWTH and not line else line


class Admissions:
    """The admissions that wait for their commands, found by the command's text. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._pending: list[_Pending] = []  # The oldest comes first.
        # An agent is listed here while its latest call is a skill.
        self._skills: dict[str, _Pending] = {}

    def offer(
        self, call: ToolCall, command: str, admission: Admission, prompt: Prompt | None = None
    ) -> bool:
        """Keep `admission` for `command`. Return False if doubt reduced it to the plain sandbox."""
        key = digest(command)
        with self._lock:
            # A sandboxed call keeps its place: it may yet arrive, and must find nothing looser.
            self._pending = [p for p in self._pending if p.key != key or p.admission == SANDBOXED]
            doubtful = admission != SANDBOXED and self._sandboxed_call_waits(key)
            if doubtful:
                admission, prompt = SANDBOXED, None
            self._pending.append(_Pending.of(call, key, admission, prompt))
            del self._pending[:-MAX_PENDING]
        return not doubtful

    def expect_inline_shell(self, call: ToolCall) -> None:
        """Note that a skill starts.

        Its inline shell may have any text, even that of a call whose prompt is still open.
        """
        with self._lock:
            self.lapse(call.agent)
            self._skills[call.agent] = _Pending.of(call, b"", SANDBOXED, None)

    def expects_in_the_sandbox(self, command: str) -> bool:
        """Return whether the gate has only just admitted `command` to the plain sandbox."""
        key, since = digest(command), time.monotonic() - _JUST_NOW_SECONDS
        with self._lock:
            first = next((p for p in self._pending if p.key == key), None)
        return first is not None and first.admission == SANDBOXED and first.began > since

    def take_unless_outside(self, command: str) -> Admission | None:
        """Do as `take` does, but leave an admission to run outside in place, and return None."""
        key = digest(command)
        with self._lock:
            first = next((p.admission for p in self._pending if p.key == key), SANDBOXED)
            if first.kind == "outside":
                return None
            entry, rivals = self._pop(key)
        return _earned(entry, rivals)

    def take(self, command: str) -> Admission:
        """Use up the admission for `command`. With none, the command runs in the sandbox."""
        return _earned(*self._pop(digest(command)))

    def lapse(self, agent: str | None = None) -> None:
        """Void the prompts of one agent, or of all. An agent that moves on was not told yes."""
        with self._lock:
            self._pending = [
                p.lapsed() if p.rests_on_a_yes and agent in (None, p.agent) else p
                for p in self._pending
            ]
            self._skills = {a: p for a, p in self._skills.items() if agent not in (None, a)}

    def _pop(self, key: bytes) -> tuple[_Pending | None, list[_Pending]]:
        """Remove the oldest admission for `key`, and list the other calls that may have sent it.

        Those are skills, and later calls whose text another hook may have rewritten.
        """
        with self._lock:
            index = next((i for i, p in enumerate(self._pending) if p.key == key), None)
            if index is None:
                return None, []
            entry = self._pending.pop(index)
            if not entry.rests_on_a_yes:
                return entry, []
            # A skill that forks has no result until its subagent, which may be this caller, has
            # ended.
            since = min(entry.began, time.monotonic() - _INLINE_SECONDS)
            skills = (skill for skill in self._skills.values() if skill.began >= since)
            return entry, [*(p for p in self._pending[index:] if not p.is_over), *skills]

    def _sandboxed_call_waits(self, key: bytes) -> bool:
        self._pending = [p for p in self._pending if p.key != key or not p.answered()]
        return any(p.key == key for p in self._pending)


def _earned(entry: _Pending | None, rivals: list[_Pending]) -> Admission:
    """Return what the command may do, given its prompt and its possible other senders.

    This may wait, so the lock must not be held.
    """
    if entry is None or ((entry.prompt or entry.is_over) and entry.refused()):
        return SANDBOXED
    if entry.prompt and not entry.prompt.was_put():
        return _without_a_yes(entry.admission, entry.prompt.why_not(), _TO_BE_ASKED)
    is_its_own = all(rival.answered() for rival in rivals)
    return entry.admission if is_its_own else _in_doubt(entry.admission)


def _size(file: str) -> int:
    try:
        return os.stat(file).st_size
    except OSError:
        return 0
