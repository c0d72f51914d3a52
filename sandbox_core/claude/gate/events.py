"""Decoding a hook's message for the gate."""

from __future__ import annotations

import json
import os

from sandbox_core.claude import wire
from sandbox_core.claude.gate.hook_events import Gate, HookContext


def answer(gate: Gate, fields: list[bytes]) -> bytes:
    """`fields` are the hook's prefix, its PINFOLD and its event. The reply is one line."""
    try:
        prefix, switch, text = fields
        event = json.loads(text.decode(errors="replace"))
        event["hook_event_name"]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise wire.BadMessage("the hook's input is not an event of Claude Code") from None
    hook = HookContext(os.fsdecode(prefix), os.fsdecode(switch))
    return json.dumps(gate.answer(event, hook)).encode()
