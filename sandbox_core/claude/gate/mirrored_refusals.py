"""The calls that Claude Code refused by a mirrored rule. Only its transcript shows them."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from sandbox_core.claude.protocol import ToolCall
from sandbox_core.claude.tools.file_tools import PATH_KEYS, judge_path
from sandbox_core.log import logged
from sandbox_core.policy.decision import Decision, PinfoldError
from sandbox_core.report.explain.fixes import with_narrowest_fix

if TYPE_CHECKING:
    from sandbox_core.session.session import Session

_WORDS = "denied by your permission settings"
_MAX_READ = 256 << 10


class MirroredRefusals:
    """Finds such calls so that they can be explained, and decides nothing. Thread-safe."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._lock = threading.Lock()
        self._place = ("", 0)  # This is a transcript's path, and how far it has been read.

    def new(self, transcript: str, cwd: str) -> list[Decision]:
        """Return pinfold's own decision on each call that was refused since the last look."""
        with self._lock, logged(OSError, PinfoldError, ValueError, TypeError, LookupError):
            return [*self._judged(self._calls(transcript), cwd)]
        return []

    def _calls(self, transcript: str) -> Iterator[dict[str, Any]]:
        size = os.stat(transcript).st_size if os.path.exists(transcript) else 0
        start = self._place[1] if self._place[0] == transcript else size
        self._place = (transcript, size)
        if size <= start:
            return
        with open(transcript, "rb") as file:
            growth = os.pread(file.fileno(), min(size - start, _MAX_READ), start)
            if _WORDS.encode() not in growth:
                return
            earlier = os.pread(file.fileno(), min(start, _MAX_READ), max(start - _MAX_READ, 0))
        refused = {
            block["tool_use_id"]
            for block in _blocks(growth, _WORDS)
            if block.get("is_error") and _WORDS in str(block.get("content"))
        }
        yield from (b for b in _blocks(earlier + growth, '"tool_use"') if b.get("id") in refused)

    def _judged(self, blocks: Iterator[dict[str, Any]], cwd: str) -> Iterator[Decision]:
        session = self._session
        for call in (
            ToolCall(b["name"], b["input"], cwd) for b in blocks if b["name"] in PATH_KEYS
        ):
            path = call.path(PATH_KEYS[call.tool], session.place.home)
            decision = judge_path(session, "read" if call.tool == "Read" else "write", path)
            if not decision.allowed:
                yield with_narrowest_fix(session.look(), decision, path)


def _blocks(lines: bytes, word: str) -> Iterator[dict[str, Any]]:
    """Yield the content blocks of each whole message that holds `word`."""
    for line in (line for line in lines.split(b"\n") if word.encode() in line):
        with logged(ValueError, TypeError, KeyError):
            content = json.loads(line)["message"]["content"]
            yield from (block for block in content if isinstance(block, dict))
