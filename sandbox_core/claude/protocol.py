"""A tool call as a hook event describes it, and the JSON that Claude Code expects in reply."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from sandbox_core.policy.decision import PinfoldError

MAX_PATH = 4096
Json = dict[str, Any]
# These events are pinfold's own, and come from the user's terminal. Only the holder of a session's
# key can send one.
GRANT, REVOKE, STATUS = "PinfoldGrant", "PinfoldRevoke", "PinfoldStatus"


@dataclass(frozen=True)
class ToolCall:
    """One call of a tool, with the agent that made it and the transcript that gets its result."""

    tool: str
    input: Json
    cwd: str
    id: str = ""
    agent: str = ""  # It is empty in the main conversation.
    mode: str = ""
    transcript: str = ""

    @classmethod
    def of(cls, event: Json) -> ToolCall:
        tool_input, cwd = event.get("tool_input"), str(event.get("cwd"))
        if not isinstance(tool_input, dict) or not os.path.isabs(cwd):
            raise PinfoldError("refused a call that came without its input or its folder.")
        agent, transcript = str(event.get("agent_id", "")), str(event.get("transcript_path", ""))
        if agent and transcript:
            transcript = f"{transcript.removesuffix('.jsonl')}/subagents/agent-{agent}.jsonl"
        tool, call_id = str(event.get("tool_name")), str(event.get("tool_use_id", ""))
        mode = str(event.get("permission_mode", ""))
        return cls(tool, tool_input, cwd, call_id, agent, mode, transcript)

    def text(self, key: str, default: str | None = None) -> str:
        value = self.input.get(key)
        value = default if value is None else value
        if not isinstance(value, str):
            raise PinfoldError(f"refused {self.tool}: its `{key}` is not text.")
        return value

    def edited(self, old: str) -> str | None:
        """Return what a Write or an Edit makes of the content `old`, or None if that is unknown."""
        if self.tool == "Write":
            return self.text("content")
        if self.tool != "Edit" or (sought := self.text("old_string")) not in old:
            return None
        count = -1 if sought and self.input.get("replace_all") else 1
        return old.replace(sought, self.text("new_string"), count)

    def path(self, key: str, home: str, default: str | None = None) -> str:
        """Return the absolute path under `key`. Like Claude Code, it drops `..` before links."""
        text = self.text(key, default)
        if len(text) > MAX_PATH or "\0" in text:
            raise PinfoldError(
                f"refused {self.tool}: a path has at most {MAX_PATH} characters, and no NUL."
            )
        if text[:1].isspace() or text[-1:].isspace() or "\ufeff" in text[:1] + text[-1:]:
            # Claude Code trims it, so it would open another file than the one judged.
            raise PinfoldError(f"refused {self.tool}: take the space off the end of its `{key}`.")
        if text == "~" or text.startswith("~/"):
            text = home + text[1:]
        return "/" + os.path.normpath(os.path.join(self.cwd, text)).lstrip("/")


def permission(decision: Literal["allow", "ask", "deny"], reason: str, **more: object) -> Json:
    return specific(
        "PreToolUse", permissionDecision=decision, permissionDecisionReason=reason, **more
    )


def specific(event: str, **fields: object) -> Json:
    return {"hookSpecificOutput": {"hookEventName": event, **fields}}


def block(reason: str) -> Json:
    return {"decision": "block", "reason": reason, "systemMessage": reason}


def stopping(text: str) -> Json:
    """Answer a slash command without the model, which reads `text` with the next prompt."""
    return {"continue": False, "stopReason": text}


def withheld(tool: str, cause: str) -> Json:
    """Return the reply that replaces a search's result with an empty one, and says why."""
    nothing: Json = {"filenames": [], "numFiles": 0}
    nothing |= {"mode": "content", "content": ""} if tool == "Grep" else {}
    nothing |= {"durationMs": 0, "truncated": False} if tool == "Glob" else {}
    note = f"pinfold: withheld this result: {cause}. Search with a command instead."
    return specific("PostToolUse", updatedToolOutput=nothing, additionalContext=note)


def failure(event: str, tool: str, message: str) -> Json:
    """Return the safe reply to an event that could not be judged."""
    message = message.removeprefix("pinfold: ")
    if event == "PreToolUse":
        return permission("deny", f"pinfold: {message}")
    if event == "PostToolUse" and tool in ("Grep", "Glob"):
        return withheld(tool, message.rstrip("."))
    if event == "ConfigChange":
        return block(f"pinfold: {message}")
    if event == "UserPromptExpansion":
        return stopping(f"pinfold: {message}")
    return telling_user({}, [f"pinfold: {message}"])


def telling_model(reply: Json, event: str, text: str) -> Json:
    fields = {**reply.get("hookSpecificOutput", {}), "hookEventName": event}
    text = "\n".join(filter(None, (fields.get("additionalContext"), text)))
    return {**reply, "hookSpecificOutput": {**fields, "additionalContext": text}}


def telling_user(reply: Json, lines: Iterable[str]) -> Json:
    text = "\n".join(filter(None, (reply.get("systemMessage"), *lines)))
    return {**reply, "systemMessage": text} if text else reply
