"""Grep searches what is not hidden.

Hidden files are left out of the search itself. Filtering the output would still leak: counts, page
limits and offsets would tell whether a pattern had matched in them.
"""

from __future__ import annotations

import os
import re
import unicodedata
from typing import TYPE_CHECKING

from sandbox_core.claude.dialog.dialogs import Dialogs
from sandbox_core.claude.protocol import Json, ToolCall, specific, withheld
from sandbox_core.claude.tools.file_tools import judge_path, masked, unless_agreed
from sandbox_core.claude.tools.questions import denied
from sandbox_core.fs.links import real_path
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.policy.patterns import inside, tilde

if TYPE_CHECKING:
    from sandbox_core.session.session import Session

MAX_EXCLUSIONS = 10_000  # Each becomes two of ripgrep's arguments.
_HOST_FOLDERS = ("/proc", "/dev")


def search_root(session: Session, path: str) -> tuple[str, list[str]]:
    """The real folder that a search of `path` walks, and what it must leave out there."""
    root = real_path(path)
    composed = real_path(unicodedata.normalize("NFC", path))
    if composed != root and os.path.exists(composed):
        if os.path.exists(root) and not os.path.samefile(root, composed):
            raise PinfoldError("refused a search of a folder whose name has two spellings.")
        root = composed
    if root in _HOST_FOLDERS:
        raise PinfoldError(f"refused to search the host's {root}. A command sees the sandbox's.")
    hidden = [*session.look().hidden_under(root), *_HOST_FOLDERS]
    return root, sorted({path for path in hidden if path != root and inside(path, root)})


def before_grep(session: Session, dialogs: Dialogs, call: ToolCall) -> Json:
    """Refuse a search of a hidden path, or add globs that make it skip the hidden files."""
    path = call.path("path", session.place.home, default="")
    if not (decision := judge_path(session, "read", path)).allowed and not decision.asks:
        return denied(session, decision)
    if session.stand_in(path):
        return denied(session, masked("search", tilde(path, session.place.home)))
    exclusions = _exclusions(session, path)
    if len(exclusions) > MAX_EXCLUSIONS:
        raise PinfoldError(
            f"refused a search that must skip more than {MAX_EXCLUSIONS} hidden paths. "
            "Search a smaller folder, or run grep as a command."
        )
    reply = {} if decision.allowed else unless_agreed(session, dialogs, call, decision, path)
    if not exclusions:
        return reply
    # The exclusions come last, since ripgrep obeys the last glob that matches.
    glob = " ".join(filter(None, (call.text("glob", ""), *exclusions)))
    fields = reply.get("hookSpecificOutput", {})
    return specific("PreToolUse", **fields, updatedInput={**call.input, "glob": glob})


def after_grep(session: Session, call: ToolCall) -> Json:
    """Withhold the result if another hook's rewrite, or a swapped link, undid `before_grep`."""
    path = call.path("path", session.place.home, default="")
    decision = judge_path(session, "read", path)
    readable = (decision.allowed or decision.asks) and not session.stand_in(path)
    exclusions = _exclusions(session, path)
    last_globs = call.text("glob", "").split()[-len(exclusions) :]
    if readable and (not exclusions or last_globs == exclusions):
        return {}
    return withheld("Grep", "the search did not skip the hidden files")


def _exclusions(session: Session, path: str) -> list[str]:
    """A negated glob for each hidden path. To ripgrep, a leading `/` is the searched folder."""
    root, hidden = search_root(session, path)
    folding = session.policy().files.folding
    return ["!" + _as_glob(found[len(root.rstrip("/")) :], folding) for found in hidden]


def _as_glob(path: str, folding: bool) -> str:
    """Spell `path` as a glob, with a wildcard wherever Claude Code would split or respell it."""

    def spelled(character: str) -> str:
        if not character.isascii():
            return character if character.isalnum() and not folding else "*"
        if folding and character.isalpha():
            return f"[{character.lower()}{character.upper()}]"
        return character if character.isalnum() or character in "/._-+=@~%" else "?"

    return re.sub(r"\*+", "*", "".join(map(spelled, path)))
