"""The supervisor's end of the MCP server: it opens one dialog at a time, and awaits the answer.

hooks/dialog greets Claude Code, and the relay then passes its two streams to the supervisor.
"""

from __future__ import annotations

import json
import os
import queue
import select
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sandbox_core.claude import wire
from sandbox_core.claude.client_settings import Flags
from sandbox_core.claude.dialog.forms import CHOICE, Form
from sandbox_core.host.place import Place
from sandbox_core.log import logged
from sandbox_core.policy.patterns import tilde

ANSWER_SECONDS = 60
READING_SECONDS = 180  # The user has this long when there is a change to read first.


@dataclass(frozen=True)
class Answer:
    """How a question ended. `why_not` is empty for a yes."""

    why_not: str = ""
    choice: str = ""

    @property
    def yes(self) -> bool:
        return not self.why_not


NO = Answer("the user said no")
UNANSWERED = Answer("the user did not answer in time")
_NOBODY = Answer("nobody is there to ask")
_NO_SERVER = Answer("pinfold's dialogs are not connected (see /mcp)")


class Dialogs:
    """Puts questions to the user of one session. Thread-safe."""

    def __init__(self, place: Place, flags: Flags, environ: Mapping[str, str]) -> None:
        self._place, self._flags = place, flags
        self.attended = environ.get("CLAUDE_CODE_SESSION_ATTENDED") != "0"
        # A hook's file is kept once found, since Claude Code may go on running a hook whose file
        # has changed.
        self.answering_hook = ""
        self._turn = threading.Lock()
        self._lock = threading.Lock()
        self._output: int | None = None
        self._awaited: dict[str, queue.SimpleQueue[Any]] = {}

    def obstacle(self) -> Answer | None:
        """Return the no that a question would get at once, if any, without reading a file."""
        if not self.attended:
            return _NOBODY
        if self.answering_hook:
            return Answer(f"a hook in {self.answering_hook} could answer in the user's place")
        return _NO_SERVER if self._output is None else None

    def look_for_hooks(self) -> Answer | None:
        """Search afresh for a hook that could answer, and then do as `obstacle` does."""
        if self.attended and not self.answering_hook:
            from sandbox_core.claude.dialog.answering_hooks import DIALOG_EVENTS, SERVER, find

            if file := find(self._place, self._flags, DIALOG_EVENTS, SERVER):
                self.answering_hook = tilde(file, self._place.home)
        return self.obstacle()

    def prompt_is_the_users(self, tool: str) -> bool:
        """Whether only the user can answer Claude Code's own prompt for `tool`."""
        from sandbox_core.claude.dialog.answering_hooks import find

        return self.attended and not find(self._place, self._flags, ["PermissionRequest"], tool)

    def ask(self, form: Form, seconds: float = ANSWER_SECONDS) -> Answer:
        """Show `form`, and wait up to `seconds` for the answer. Raises TooLong."""
        parameters, number = form.parameters(), os.urandom(8).hex()
        with self._turn:  # Claude Code would queue a second one, with its time already running.
            if obstacle := self.look_for_hooks():
                return obstacle
            replies = self._awaited[number] = queue.SimpleQueue()
            try:
                if not self._send(id=number, method="elicitation/create", params=parameters):
                    return _NO_SERVER
                result = replies.get(timeout=seconds)
            except queue.Empty:
                self._send(method="notifications/cancelled", params={"requestId": number})
                return UNANSWERED
            finally:
                del self._awaited[number]
        return self.look_for_hooks() or _answer_in(result, form)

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
