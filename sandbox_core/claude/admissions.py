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
# The event and the prompt start together, and a program that answers at once is the faster.
_LATE_SECONDS = 5
_INLINE_SECONDS = 5  # from a skill's start until its inline shell has arrived
MAX_PENDING = 1024
_MAX_TRANSCRIPT_GROWTH = 8 << 20
_TO_BE_ASKED = (
    "  It drops a hook's question when the line names a file that it guards, such as ~/.bashrc or "
    ".vscode/. To have the user asked, put that step in a script or a command of its own, or have "
    "them switch to manual mode."
)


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
    """Which of pinfold's questions Claude Code really put to the user. Thread-safe.

    A hook's "ask" is only a wish: in some modes Claude Code drops it and runs the call. It fires
    PermissionRequest for each prompt that it shows, so a call that runs after that was told yes.
    The event has no call id, so a call is known by its agent and its `subject`.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._awaited: dict[tuple[str, bytes], Prompt] = {}

    def expect(self, call: ToolCall, subject: str) -> Prompt:
        prompt = Prompt(call.mode)
        with self._lock:
            self._awaited[call.agent, digest(subject)] = prompt
            if len(self._awaited) > MAX_AWAITED:
                del self._awaited[next(iter(self._awaited))]
        return prompt

    def saw(self, call: ToolCall, subject: str) -> None:
        with self._lock:
            prompt = self._awaited.pop((call.agent, digest(subject)), None)
        if prompt:
            prompt.shown.set()


def digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()


@dataclass(frozen=True)
class Admission:
    kind: Literal["sandboxed", "outside", "own", "refused"] = "sandboxed"
    grants: tuple[Grant, ...] = ()  # the hosts that a sandboxed command names
    proposal: Proposal | None = None  # what one of pinfold's own commands does
    warning: str = ""  # printed before the command runs, or in its place if it is refused
    # Even in the sandbox, so it runs only after a yes. It opens nothing, and so is not compared.
    harmful: bool = field(default=False, compare=False)
    untouched: bool = False  # pinfold is off, so the script runs as it came


SANDBOXED = Admission()


def _without_a_yes(admission: Admission, cause: str, advice: str) -> Admission:
    """What is left of `admission`."""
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
    key: bytes
    admission: Admission
    prompt: Prompt | None
    agent: str
    call_id: str
    transcript: str
    transcript_size: int
    began: float
    is_over: bool = False  # kept only to say why, should it arrive after all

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
        self._skills: dict[str, _Pending] = {}  # each agent's, if that was its latest call

    def offer(
        self, call: ToolCall, command: str, admission: Admission, prompt: Prompt | None = None
    ) -> bool:
        """Keep `admission` for `command`. False if it was in doubt, and became the sandbox."""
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
        """A skill's may have any text, such as that of a call whose prompt is still open."""
        with self._lock:
            self.lapse(call.agent)
            self._skills[call.agent] = _Pending.of(call, b"", SANDBOXED, None)

    def take_unless_outside(self, command: str) -> Admission | None:
        key = digest(command)
        with self._lock:
            first = next((p.admission for p in self._pending if p.key == key), SANDBOXED)
            if first.kind == "outside":
                return None
            entry, rivals = self._pop(key)
        return _earned(entry, rivals)

    def take(self, command: str) -> Admission:
        return _earned(*self._pop(digest(command)))

    def lapse(self, agent: str | None = None) -> None:
        """Forget the prompts of one agent, or of all. One that moves on was not told yes."""
        with self._lock:
            self._pending = [
                p.lapsed() if p.rests_on_a_yes and agent in (None, p.agent) else p
                for p in self._pending
            ]
            self._skills = {a: p for a, p in self._skills.items() if agent not in (None, a)}

    def _pop(self, key: bytes) -> tuple[_Pending | None, list[_Pending]]:
        """With the calls that may be its sender: skills, and later ones that a hook rewrote."""
        with self._lock:
            index = next((i for i, p in enumerate(self._pending) if p.key == key), None)
            if index is None:
                return None, []
            entry = self._pending.pop(index)
            if not entry.rests_on_a_yes:
                return entry, []
            # One that forks has no result until its subagent, which may be this caller, has ended.
            since = min(entry.began, time.monotonic() - _INLINE_SECONDS)
            skills = (skill for skill in self._skills.values() if skill.began >= since)
            return entry, [*(p for p in self._pending[index:] if not p.is_over), *skills]

    def _sandboxed_call_waits(self, key: bytes) -> bool:
        self._pending = [p for p in self._pending if p.key != key or not p.answered()]
        return any(p.key == key for p in self._pending)


def _earned(entry: _Pending | None, rivals: list[_Pending]) -> Admission:
    """Not under the lock, since it may wait."""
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
