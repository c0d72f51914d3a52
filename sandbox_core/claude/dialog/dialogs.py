"""The supervisor's end of the MCP server: it opens one dialog at a time, and awaits the answer.

hooks/dialog greets Claude Code, and the relay then passes its two streams to the supervisor. No
dialog stays open for long, and what nobody could answer goes on the project's waiting list.
"""

from __future__ import annotations

import json
import os
import queue
import select
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from sandbox_core.claude import wire
from sandbox_core.claude.client_settings import Flags
from sandbox_core.claude.dialog.forms import CHOICE, Form
from sandbox_core.claude.dialog.presence import Presence
from sandbox_core.log import logged
from sandbox_core.policy.model import Policy
from sandbox_core.policy.patterns import tilde
from sandbox_core.report.waiting import WaitingList, Wish

if TYPE_CHECKING:
    from sandbox_core.session.session import Session

# A dialog that the user called up stops no agent, so they have at least this long to read it.
_READING_SECONDS = 180
NOTED = "The request is noted for the user. Carry on with what you can do without it."


@dataclass(frozen=True)
class Answer:
    """How a question ended. `why_not` is empty for a yes."""

    why_not: str = ""
    choice: str = ""
    advice: str = ""  # This is for the model, if the no did not come from the user.

    @property
    def yes(self) -> bool:
        return not self.why_not


NO = Answer("the user said no")
UNANSWERED = Answer("nobody is there: the user did not answer in time", advice=NOTED)
_NOBODY = Answer("nobody is there to ask", advice=NOTED)
_NEVER = Answer("nobody is asked while pinfold.askSeconds is 0", advice=NOTED)
_NO_SERVER = Answer("pinfold's dialogs are not connected (see /mcp)", advice=NOTED)


class Dialogs:
    """Puts questions to the user of one session. Thread-safe."""

    def __init__(self, session: Session, flags: Flags) -> None:
        self._session, self._place, self._flags = session, session.place, flags
        self.attended = session.environ.get("CLAUDE_CODE_SESSION_ATTENDED") != "0"
        self.has_prompt_tool = flags.has_prompt_tool
        self.presence = Presence()
        self.waiting = WaitingList(session.place)
        self.has_noted = False  # Whether a request was noted since the user last heard the count.
        self.seconds = Policy.ask_seconds  # This is `pinfold.askSeconds`, as it was last read.
        # A hook's file is kept once found, since Claude Code may go on running a hook whose file
        # has changed.
        self.answering_hook = ""
        self._turn = threading.Lock()
        self._lock = threading.Lock()
        self._output: int | None = None
        self._awaited: dict[str, queue.SimpleQueue[Any]] = {}

    def absence(self, *, afresh: bool = False) -> Answer | None:
        """Return a no if the user is away, or wants no questions. `afresh` reads the settings."""
        if afresh:
            self.seconds = self._session.settings().ask_seconds
        if not self.seconds:
            return _NEVER
        return _NOBODY if self.presence.is_away() else None

    def obstacle(self, *, called_up: bool = False) -> Answer | None:
        """Return the no that a dialog would get at once, if any. It reads no settings.

        A dialog is `called_up` if a typed command asks for it, and so opens even if the user
        counts as away.
        """
        if not self.attended:
            return _NOBODY
        if (absence := self.absence()) and not (called_up and self.seconds):
            return absence
        if self.answering_hook:
            cause = f"a hook in {self.answering_hook} could answer in the user's place"
            return Answer(cause, advice=NOTED)
        return _NO_SERVER if self._output is None else None

    def may_yet_connect(self) -> bool:
        """Return whether a question would fail only because the server is not connected."""
        return self.obstacle() == _NO_SERVER

    def look_for_hooks(self, *, called_up: bool = False) -> Answer | None:
        """Search afresh for a hook that could answer, and then do as `obstacle` does."""
        self.absence(afresh=True)
        if self.attended and not self.answering_hook:
            from sandbox_core.claude.dialog.answering_hooks import DIALOG_EVENTS, SERVER, find

            if file := find(self._place, self._flags, DIALOG_EVENTS, SERVER):
                self.answering_hook = tilde(file, self._place.home)
        return self.obstacle(called_up=called_up)

    def prompt_is_the_users(self, tool: str) -> bool:
        """Whether only the user can answer Claude Code's own prompt for `tool`."""
        from sandbox_core.claude.dialog.answering_hooks import find

        return self.attended and not find(self._place, self._flags, ["PermissionRequest"], tool)

    def ask(self, form: Form, wishes: Sequence[Wish], *, called_up: bool = False) -> Answer:
        """Show `form`, and wait up to `pinfold.askSeconds` for the answer. Raises TooLong.

        The user's answer settles `wishes`, and any other no puts them on the waiting list. The
        caller passes the answer's advice on to the model.
        """
        answer = self._put(form, called_up)
        for wish in wishes:
            if answer.advice:
                self.note(wish)
            else:
                self.waiting.settle(wish.id)
        return answer

    def note(self, wish: Wish) -> None:
        """Put a request on the waiting list, which is stored without secrets."""
        clean = self._session.audit.clean
        if any(clean(word) != word for word in wish.arguments):
            wish = Wish(wish.what)
        self.waiting.add(wish, clean(wish.what))
        self.has_noted = True

    def _put(self, form: Form, called_up: bool) -> Answer:
        if obstacle := self.look_for_hooks(called_up=called_up):
            return obstacle
        parameters = form.parameters()
        seconds = max(self.seconds, _READING_SECONDS) if called_up else self.seconds
        # Claude Code would queue a second dialog, with its time already running.
        if not self._turn.acquire(timeout=seconds):
            self.presence.leave()
            return UNANSWERED
        replies = self._awaited[number := os.urandom(8).hex()] = queue.SimpleQueue()
        try:
            if obstacle := self.obstacle(called_up=called_up):
                return obstacle
            if not self._send(id=number, method="elicitation/create", params=parameters):
                return _NO_SERVER
            if isinstance(result := replies.get(timeout=seconds), dict):
                self.presence.arrive()
        except queue.Empty:
            self.presence.leave()
            self._send(method="notifications/cancelled", params={"requestId": number})
            return UNANSWERED
        finally:
            del self._awaited[number]
            self._turn.release()
        return self.look_for_hooks(called_up=True) or _answer_in(result, form)

    def serve(self, source: int, output: int, relay: int) -> None:
        """Read Claude Code's messages until it closes `source`, or the relay ends."""
        watch, pending = select.poll(), b""
        watch.register(source, select.POLLIN)
        watch.register(relay, select.POLLIN)
        with self._lock:
            self._output = output
        try:
            while relay not in dict(watch.poll()) and len(pending) < wire.MAX_BYTES:
                if not (data := os.read(source, 1 << 16)):
                    return
                *lines, pending = (pending + data).split(b"\n")
                for line in lines:
                    with logged(ValueError, RecursionError):
                        self._receive(json.loads(line))
        finally:
            with self._lock:
                if self._output == output:  # Otherwise, /mcp has connected another already.
                    self._output = None
            for replies in list(self._awaited.values()):
                replies.put(None)

    def _receive(self, message: object) -> None:
        if not isinstance(message, dict) or "id" not in message:
            return
        if message.get("method") == "ping":
            self._send(id=message["id"], result={})
        elif "method" in message:
            self._send(id=message["id"], error={"code": -32601, "message": "Method not found"})
        elif replies := self._awaited.get(str(message["id"])):
            replies.put(message.get("result"))

    def _send(self, **fields: object) -> bool:
        line = json.dumps({"jsonrpc": "2.0", **fields}).encode() + b"\n"
        with self._lock, logged(OSError):
            if self._output is not None:
                with open(self._output, "wb", closefd=False) as stream:
                    stream.write(line)
                return True
        return False


def _answer_in(result: object, form: Form) -> Answer:
    if not isinstance(result, dict):
        return _NO_SERVER
    if result.get("action") != "accept":
        return NO
    content = result.get("content")
    choice = content.get(CHOICE) if isinstance(content, dict) else None
    return Answer(choice=str(choice) if choice in form.choices else next(iter(form.choices), ""))
