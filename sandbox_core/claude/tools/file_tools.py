"""Judges Read, Edit, Write and NotebookEdit by the rules that bind commands."""

from __future__ import annotations

import os
import re
import unicodedata
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from sandbox_core.claude.dialog.dialogs import Dialogs
from sandbox_core.claude.protocol import Json, ToolCall, permission
from sandbox_core.claude.tools.questions import denied, once
from sandbox_core.fs.links import real_path, resolve
from sandbox_core.policy.decision import Decision, printable
from sandbox_core.policy.grants import Grant
from sandbox_core.policy.masks import is_dotenv
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.patterns import tilde
from sandbox_core.report.audit.audit_log import new_call_id
from sandbox_core.report.explain.fixes import with_narrowest_fix
from sandbox_core.report.waiting import Wish

if TYPE_CHECKING:
    from sandbox_core.session.session import Session

# Commands see their own copies of these. The host's hold Claude Code's environment and open
# files, and links such as /proc/self/cwd lead elsewhere for it than they do here.
_HOST_ONLY = re.compile(r"/proc/([0-9]+|self|thread-self|kcore)|/dev/(?!null\Z).+", re.I | re.S)
# These give every file of a macOS volume another name, which holds no link to resolve.
_ALIASES = re.compile(r"/\.(vol|nofollow|resolve)", re.I)
_RULE = Origin(Scope.BUILTIN, "the host's processes and devices")
PATH_KEYS = {
    "Read": "file_path",
    "Edit": "file_path",
    "MultiEdit": "file_path",
    "Write": "file_path",
    "NotebookEdit": "notebook_path",
}
MAX_STAND_IN_SHOWN = 20_000


def judge_path(session: Session, action: Literal["read", "write"], path: str) -> Decision:
    """Decide whether a tool in Claude Code's own process may read or write `path`."""
    if leads_to_the_host(path):
        reason = "it leads to the host's processes or devices, which the sandbox does not show"
        fix = "A command sees the sandbox's own /proc and /dev."
        return Decision(False, action, tilde(path, session.place.home), reason, _RULE, (fix,))
    decision = session.look().decide(action, path)
    composed = unicodedata.normalize("NFC", path)  # Claude Code may open this spelling instead.
    if decision.allowed and composed != path and os.path.lexists(composed):
        return judge_path(session, action, composed)
    return decision


def leads_to_the_host(path: str) -> bool:
    """Whether any step of resolving `path` passes through a place that commands do not share."""
    route = resolve(path, stop=lambda step: _HOST_ONLY.fullmatch(step) or _ALIASES.fullmatch(step))
    return bool(route.stopped_at)


def before_file_tool(session: Session, dialogs: Dialogs, call: ToolCall) -> Json:
    """The gate's reply. It is empty for what is allowed, so that the user's own prompts stay."""
    home = session.place.home
    path = call.path(PATH_KEYS[call.tool], home)
    decision = judge_path(session, "read" if call.tool == "Read" else "write", path)
    stand_in = session.stand_in(path)
    if stand_in and call.tool == "Read":
        return _showing(stand_in, tilde(path, home), call)
    if stand_in and is_dotenv(path):
        return denied(session, decision)
    if stand_in:
        return denied(session, masked("write", tilde(path, home)))
    if decision.allowed:
        return _recorded(session, call, path, {})
    decision = with_narrowest_fix(session.look(), decision, path)
    if call.tool == "Read":
        return unless_agreed(session, dialogs, call, decision, path)
    from sandbox_core.claude.tools.edit_approval import approval, needs_only_a_yes

    if needs_only_a_yes(session, decision, path):
        outcome = approval(session, dialogs, call, decision, path)
        if not isinstance(outcome, Decision):
            return _recorded(session, call, path, outcome)
        decision = outcome
    return denied(session, decision)


def unless_agreed(
    session: Session, dialogs: Dialogs, call: ToolCall, decision: Decision, path: str
) -> Json:
    """Return the reply to a refused read: a question under an `ask` rule, and else a denial."""
    if not decision.asks:
        return denied(session, decision)
    return once(session, dialogs, call, decision, wishes_for(session, "read", decision, path))


def wishes_for(
    session: Session, action: Literal["read", "write"], decision: Decision, path: str
) -> list[Wish]:
    """Return the grant that would settle a question about `path` later, if there is one."""
    can_grant = decision.grantable and action not in session.settings().grant_locks
    return [Wish.for_grant(Grant(action, real_path(path)), session.place.home)] * can_grant


def masked(action: str, subject: str) -> Decision:
    """The refusal of anything but a Read on a file that holds a masked credential."""
    fix = "Read shows it with stand-ins. Only the user can change it."
    return Decision(False, action, subject, "it holds a masked credential", fixes=(fix,))


def _recorded(session: Session, call: ToolCall, path: str, reply: Json) -> Json:
    """Tell the log and undo of a write that is about to happen, and pass `reply` on."""
    if call.tool != "Read":
        call_id = new_call_id()
        session.audit.record("edit", tool=call.tool, path=path, call=call_id)
        if not session.why_no_undo():
            session.undo.before_tool(
                session.settings(), call.tool, path, call.input, call_id, (call.id, call.transcript)
            )
    return reply


def _showing(stand_in: str, subject: str, call: ToolCall) -> Json:
    """Answer a Read of a masked file with a denial that carries the stand-in's text.

    Pointing the call at the stand-in would fail open, since another hook's rewrite replaces this
    one's.
    """
    lines = Path(stand_in).read_text(errors="replace").splitlines()
    offset, limit = call.input.get("offset"), call.input.get("limit")
    first = max(offset, 1) if isinstance(offset, int) else 1
    count = max(limit, 0) if isinstance(limit, int) else None
    text = "\n".join(f"{n}\t{line}" for n, line in enumerate(lines[first - 1 :][:count], first))
    if len(text) > MAX_STAND_IN_SHOWN:
        text = text[:MAX_STAND_IN_SHOWN] + "\n(cut short: pass `offset` for more)"
    heading = f"pinfold: {subject} holds a masked credential. Commands see this, and can use it:"
    return permission("deny", f"{printable(heading)}\n{text}")
