"""Carrying a hook's event to the gate, and what the start of a session needs besides."""

from __future__ import annotations

import json
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from sandbox_core.claude import wire
from sandbox_core.claude.gate import Gate, HookContext
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.session.session import Session

_RELOAD_SECONDS = 5  # Claude Code notices a changed settings file after about one
_APPLY_SECONDS = 1  # it applies the change once every ConfigChange hook has answered


class Events:
    def __init__(
        self,
        session: Session,
        gate: Gate,
        claude: int,
        in_background: Callable[[Callable[[], None]], object],
    ) -> None:
        self._session = session
        self._gate = gate
        self._claude = claude
        self._in_background = in_background
        self._reloaded = threading.Event()

    def answer(self, fields: list[bytes]) -> bytes:
        """`fields` are the hook's prefix, its PINFOLD and its event. The reply is one line."""
        try:
            prefix, switch, text = fields
            event = json.loads(text.decode(errors="replace"))
            name = event["hook_event_name"]
        except (ValueError, KeyError, TypeError, RecursionError):
            raise wire.BadMessage("the hook's input is not an event of Claude Code") from None
        hook = HookContext(os.fsdecode(prefix), os.fsdecode(switch), self._claude)
        if name == "SessionStart":
            self._reloaded.clear()
        reply = self._gate.answer(event, hook)
        if name == "ConfigChange" and event.get("source") == "local_settings":
            self._reloaded.set()
        elif name == "SessionStart" and reply and hook.switch != "off":
            self._in_background(self._warm_up)
            self._await_prefix(hook)
        return json.dumps(reply).encode()

    def _warm_up(self) -> None:
        with suppress(PinfoldError):  # the first command says what is wrong
            policy = self._session.policy()
            if policy.enabled and not policy.builtin_forced:
                self._session.ready()

    def _await_prefix(self, hook: HookContext) -> None:
        """Hold a teammate's first session until the prefix just written for them is in effect.

        This is only so that their first command works: the gate refuses any that comes sooner.
        """
        place = self._session.place
        if hook.prefix == str(place.folders.entry):
            return
        with suppress(OSError):
            age = time.time() - os.stat(place.local_settings).st_mtime
            if 0 <= age + 1 < _RELOAD_SECONDS and self._reloaded.wait(_RELOAD_SECONDS):
                time.sleep(_APPLY_SECONDS)
