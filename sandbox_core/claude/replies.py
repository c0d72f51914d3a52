"""The JSON that Claude Code expects from a hook."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal

Json = dict[str, Any]


def permission(decision: Literal["allow", "ask", "deny"], reason: str) -> Json:
    return specific("PreToolUse", permissionDecision=decision, permissionDecisionReason=reason)


def specific(event: str, **fields: object) -> Json:
    return {"hookSpecificOutput": {"hookEventName": event, **fields}}


def block(reason: str) -> Json:
    return {"decision": "block", "reason": reason, "systemMessage": reason}


def telling_model(reply: Json, event: str, text: str) -> Json:
    return specific(event, **reply.get("hookSpecificOutput", {}), additionalContext=text)


def telling_user(reply: Json, lines: Iterable[str]) -> Json:
    text = "\n".join(filter(None, (reply.get("systemMessage"), *lines)))
    return {**reply, "systemMessage": text} if text else reply
