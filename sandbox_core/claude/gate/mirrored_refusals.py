"""The calls that Claude Code refused by a mirrored rule. Only its transcripts show them."""

from __future__ import annotations

import json
import os
import re
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sandbox_core.claude.protocol import ToolCall
from sandbox_core.claude.tools.file_tools import PATH_KEYS, judge_path
from sandbox_core.log import logged
from sandbox_core.policy.decision import Decision, PinfoldError
from sandbox_core.policy.shell_syntax import value_of
from sandbox_core.report.explain.fixes import with_narrowest_fix

if TYPE_CHECKING:
    from sandbox_core.session.session import Session

_SIGNS = (b"denied by your permission settings", b"has been denied", b"blocked by a deny rule")
# A command's own output may hold those words too, but its result begins with the exit code.
_DENIAL = re.compile(rf"(?s)(?!Exit code).*?({b'|'.join(_SIGNS).decode()})")
_WORD = re.compile(r"""(>?)\s*((?:"[^"]*"|'[^']*'|[^\s"';&|<>()])+)""")
_MAX_READ = 16 << 20
_LOOK_BACK = 256 << 10  # A call may stand this far before the part that has its result.
_MAX_WORDS = 200
_ERRORS = (OSError, PinfoldError, ValueError, TypeError, LookupError)


class MirroredRefusals:
    """Logs such calls, and decides nothing. Thread-safe."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._lock = threading.Lock()
        self._transcript = self._cwd = ""
        self._offsets: dict[str, int] = {}  # how far each transcript has been read

    def new(self, transcript: str, cwd: str) -> list[Decision]:
        """Log the main conversation's refusals since the last look.

        It returns those of the file tools, for which Claude Code names no rule and no fix.
        """
        with self._lock, logged(*_ERRORS):
            if transcript != self._transcript:  # A resumed conversation's past is logged already.
                self._transcript = transcript
                files = filter(os.path.exists, self._transcripts())
                self._offsets = {file: os.stat(file).st_size for file in files}
            self._cwd = cwd
            return self._log(transcript)
        return []

    def catch_up(self) -> None:
        """Log what is left, the subagents' refusals too. It is for a turn's or a session's end."""
        with self._lock:
            for file in self._transcripts() if self._transcript else ():
                with logged(*_ERRORS):
                    self._log(file)

    def _transcripts(self) -> list[str]:
        folder = Path(self._transcript.removesuffix(".jsonl"), "subagents")
        return [self._transcript, *map(str, folder.glob("*.jsonl"))]

    def _log(self, transcript: str) -> list[Decision]:
        unexplained = []
        for block in self._refused_calls(transcript):
            call = ToolCall(block["name"], block["input"], self._cwd)
            if call.tool in PATH_KEYS:
                path = call.path(PATH_KEYS[call.tool], self._session.place.home)
                if decision := self._refusal(path, writes=call.tool != "Read"):
                    self._session.audit.decision(decision)
                    unexplained.append(decision)
            elif call.tool in ("Bash", "Monitor"):
                line = call.text("command")
                by_rule = Decision(False, "run", line, "a deny rule in the settings matches it")
                self._session.audit.decision(self._named_in(line) or by_rule, command=line)
        return unexplained

    def _refused_calls(self, transcript: str) -> Iterator[dict[str, Any]]:
        size = os.stat(transcript).st_size if os.path.exists(transcript) else 0
        start = max(self._offsets.get(transcript, 0), size - _MAX_READ)
        if size <= start:
            return
        with open(transcript, "rb") as file:
            growth = os.pread(file.fileno(), size - start, start)
            growth = growth[: growth.rfind(b"\n") + 1]  # The rest is still being written.
            self._offsets[transcript] = start + len(growth)
            if not any(sign in growth for sign in _SIGNS):
                return
            earlier = os.pread(file.fileno(), min(start, _LOOK_BACK), max(start - _LOOK_BACK, 0))
        refused = {
            block["tool_use_id"]
            for block in _blocks(growth, b'"is_error"')
            if block.get("is_error") and _DENIAL.match(str(block.get("content")))
        }
        yield from (b for b in _blocks(earlier + growth, b'"tool_use"') if b.get("id") in refused)

    def _named_in(self, line: str) -> Decision | None:
        """Return the refusal of the first path in a command's text that the rules shut."""
        home = self._session.place.home
        for redirect, word in _WORD.findall(line)[:_MAX_WORDS]:
            with logged(PinfoldError):
                name = value_of(word, {"HOME": home, "PWD": self._cwd}) or word
                path = ToolCall("Bash", {"path": name}, self._cwd).path("path", home)
                if not path.startswith("/dev/") and (found := self._refusal(path, bool(redirect))):
                    return found
        return None

    def _refusal(self, path: str, writes: bool) -> Decision | None:
        decision = judge_path(self._session, "write" if writes else "read", path)
        if decision.allowed:
            return None
        return with_narrowest_fix(self._session.look(), decision, path)


def _blocks(lines: bytes, word: bytes) -> Iterator[dict[str, Any]]:
    """Yield the content blocks of each whole message that holds `word`."""
    for line in (line for line in lines.split(b"\n") if word in line):
        with logged(ValueError, TypeError, KeyError):
            content = json.loads(line)["message"]["content"]
            yield from (block for block in content if isinstance(block, dict))
