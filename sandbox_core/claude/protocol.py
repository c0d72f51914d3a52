"""The JSON that Claude Code expects from a hook."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal

Json = dict[str, Any]
GRANT, STATUS = "PinfoldGrant", "PinfoldStatus"  # events of pinfold's own, from the user's terminal


def permission(decision: Literal["allow", "ask", "deny"], reason: str, **more: object) -> Json:
    return specific(
        "PreToolUse", permissionDecision=decision, permissionDecisionReason=reason, **more
    )


def specific(event: str, **fields: object) -> Json:
    return {"hookSpecificOutput": {"hookEventName": event, **fields}}


def block(reason: str) -> Json:
    return {"decision": "block", "reason": reason, "systemMessage": reason}


def withheld(tool: str, cause: str) -> Json:
    nothing: Json = {"filenames": [], "numFiles": 0}
    nothing |= {"mode": "content", "content": ""} if tool == "Grep" else {}
    nothing |= {"durationMs": 0, "truncated": False} if tool == "Glob" else {}
    note = f"pinfold: withheld this result: {cause}. Search with a command instead."
    return specific("PostToolUse", updatedToolOutput=nothing, additionalContext=note)


def failure(event: str, tool: str, message: str) -> Json:
    """The safe reply to an event that could not be judged."""
    message = message.removeprefix("pinfold: ")
    if event == "PreToolUse":
        return permission("deny", f"pinfold: {message}")
    if event == "PostToolUse" and tool in ("Grep", "Glob"):
        return withheld(tool, message.rstrip("."))
    if event == "ConfigChange":
        return block(f"pinfold: {message}")
    return telling_user({}, [f"pinfold: {message}"])


def telling_model(reply: Json, event: str, text: str) -> Json:
    return specific(event, **reply.get("hookSpecificOutput", {}), additionalContext=text)


def telling_user(reply: Json, lines: Iterable[str]) -> Json:
    text = "\n".join(filter(None, (reply.get("systemMessage"), *lines)))
    return {**reply, "systemMessage": text} if text else reply
