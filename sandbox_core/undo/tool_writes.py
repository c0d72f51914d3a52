"""Predicts what a file tool will write, so that the user's next edit is not taken for it."""

from __future__ import annotations

import binascii
import re
import time
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

from sandbox_core.log import logged
from sandbox_core.undo.pinned_tree import PinnedTree
from sandbox_core.writes.pins import result_of

MAX_BYTES = 16 << 20
_WRITTEN_WITHIN_NS = 10**9  # A result reaches the transcript this soon after its call has ended.


class ToolOutcome(NamedTuple):
    """A call ends after its hooks, so a formatter's change is not one that came afterwards."""

    has_failed: bool  # That is also so if the user has declined it.
    is_changed_afterwards: bool


def loose_digest(text: bytes) -> int:
    """A digest that ignores the ends of lines, which Claude Code's tools may tidy."""
    lines = text.removeprefix(b"\xef\xbb\xbf").rstrip().splitlines()
    return binascii.crc32(b"\n".join(map(bytes.rstrip, lines)))


def expected(tree: PinnedTree, tool: str, path: str, given: Mapping[str, Any]) -> bytes | None:
    """About what the file will hold, or None if that is unknown, as for a notebook."""
    with logged(OSError, UnicodeError):
        old = tree.read(path, MAX_BYTES).decode() if tree.look(path).mode else ""
        new = given.get("content") if tool == "Write" else None
        if tool == "Edit":
            new = _edited(old.replace("\r\n", "\n"), given)
            new = re.sub(r"\r?\n", "\r\n", new) if new and "\r\n" in old else new
        if isinstance(new, str) and len(data := new.encode()) <= MAX_BYTES // 2:
            return data
    return None


def outcome(changed: int, call_id: str, transcript: str, offset: int) -> ToolOutcome | None:
    """How a call ended, whose file `changed` at that time. None if the transcript does not say."""
    with logged(OSError, ValueError, AttributeError):
        deadline = min(changed, time.time_ns()) + _WRITTEN_WITHIN_NS
        while not (result := result_of(call_id, transcript, offset)):
            if time.time_ns() > deadline:
                return None
            time.sleep(0.02)
        ended = datetime.fromisoformat(result["timestamp"].replace("Z", "+00:00"))
        is_later = changed // 10**6 > round(ended.timestamp() * 1000)
        return ToolOutcome(bool(result.get("is_error")), is_later)
    return None


def _edited(text: str, given: Mapping[str, Any]) -> str | None:
    old, new = given.get("old_string"), given.get("new_string")
    if not (isinstance(old, str) and isinstance(new, str) and old in text and (old or not text)):
        return None
    return text.replace(old, new, -1 if given.get("replace_all") else 1)
