"""One tool call, as a hook event describes it."""

from __future__ import annotations

import os
from dataclasses import dataclass

from sandbox_core.claude.protocol import Json
from sandbox_core.policy.decision import PinfoldError

MAX_PATH = 4096


@dataclass(frozen=True)
class Call:
    tool: str
    input: Json
    cwd: str
    id: str = ""
    agent: str = ""  # empty in the main conversation
    mode: str = ""
    transcript: str = ""

    @classmethod
    def of(cls, event: Json) -> Call:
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

    def path(self, key: str, home: str, default: str | None = None) -> str:
        """The absolute path under `key`. Claude Code drops `..` by name, before any link."""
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
