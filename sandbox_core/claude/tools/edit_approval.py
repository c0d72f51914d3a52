"""Asks the user about an Edit or a Write. A yes covers that one call, and opens nothing."""

from __future__ import annotations

import difflib
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from sandbox_core.claude.client_settings import prompts_by_itself
from sandbox_core.claude.dialog.dialogs import Dialogs
from sandbox_core.claude.dialog.forms import Form
from sandbox_core.claude.protocol import Json, ToolCall, permission
from sandbox_core.claude.tools import questions
from sandbox_core.claude.tools.file_tools import wishes_for
from sandbox_core.fs.links import real_path
from sandbox_core.policy.decision import Decision, printable
from sandbox_core.writes.held import versions
from sandbox_core.writes.held.news import short
from sandbox_core.writes.held.review import HELD, Change, Review

if TYPE_CHECKING:
    from sandbox_core.session.session import Session

_RUNS_LATER = "it can run programs outside the sandbox, so it needs the user's yes"


def needs_only_a_yes(session: Session, decision: Decision, path: str) -> bool:
    """Whether a yes would allow it: under an `ask` rule, or for a held file without settings."""
    policy = session.policy()
    if decision.asks:
        return True
    if "write" in policy.grant_locks or not policy.files.held_root(real := real_path(path)):
        return False
    return not Review(session.place).is_shared_settings(Change(real, HELD, None, None, Path()))


def approval(
    session: Session, dialogs: Dialogs, call: ToolCall, decision: Decision, path: str
) -> Json | Decision:
    """Have the user asked, and return the gate's reply, or else the refusal."""
    reason = "it needs the user's yes" if decision.asks else _RUNS_LATER
    fixes = decision.fixes if decision.asks else ("Ask the user to make this change themselves.",)
    refusal = replace(decision, asks=False, reason=reason, fixes=fixes)
    if (real := real_path(path)) != path and not (decision.asks and call.mode in questions.MANUAL):
        # The question would name another file, and a job could bend the link while it is open.
        return replace(refusal, fixes=(f"To have the user asked, name it as {real}.",))
    if _prompt_is_sure(session, dialogs, call, decision):
        name = short(real, session.place)
        question = f"pinfold: write {name}, this once? Rule: {decision.origin}"
        return permission("ask", printable(question))
    before = versions.read(path)
    form = _form(session, call, decision, path, before)
    wishes = wishes_for(session, "write", decision, path) if decision.asks else []
    if refused := questions.ask(session, dialogs, call, form, refusal, wishes):
        return refused
    if real_path(path) != path or versions.read(path) != before:
        return replace(refusal, reason="the file changed while the question was open")
    session.audit.record("grant", grant="edit", target=path, saved=False)
    return questions.agreed(call)


def _prompt_is_sure(session: Session, dialogs: Dialogs, call: ToolCall, decision: Decision) -> bool:
    """Return whether Claude Code is to ask, and would really put the question to the user."""
    if decision.asks and prompts_by_itself(session.place, decision.origin):
        # That rule is Claude Code's own, so it would prompt even after a yes in a dialog.
        return (dialogs.attended or dialogs.has_prompt_tool) and not dialogs.absence(afresh=True)
    # In any other mode, Claude Code drops an "ask" about writing a file that it guards, or refuses.
    # Its list of those is its own, and no step comes before the write at which to check.
    keeps_it = call.mode in (*questions.MANUAL, "acceptEdits")
    is_the_users = decision.asks or dialogs.prompt_is_the_users(call.tool)
    return keeps_it and is_the_users and questions.uses_prompt(dialogs, call)


def _form(
    session: Session,
    call: ToolCall,
    decision: Decision,
    path: str,
    before: versions.PathItem | None,
) -> Form:
    """Return the dialog that shows the change."""
    lines = [session.redact(line) for line in _change(call, before)]
    changed = [line for line in lines if line[:1] in ("+", "-")]
    added = sum(line[0] == "+" for line in changed)
    why = "an `ask` rule covers it" if decision.asks else "it can run programs outside the sandbox"
    verb = "change" if before else "create"
    return Form(
        f"pinfold: let Claude {verb} {short(path, session.place)}, this once?",
        (f"Lines: +{added} -{len(changed) - added}. You are asked since {why}.", *changed[:2]),
        lines,
    )


def _change(call: ToolCall, before: versions.PathItem | None) -> list[str]:
    """The lines of a diff. Where the new content cannot be worked out, the call's whole input."""
    old = before.data.decode(errors="replace") if before else ""
    if (new := call.edited(old)) is None:
        pairs = (f"{key}: {value}" for key, value in call.input.items() if "path" not in key)
        return [f"+{line}" for pair in pairs for line in pair.split("\n")]
    old_lines, new_lines = (t.removesuffix("\n").split("\n") if t else [] for t in (old, new))
    return list(difflib.unified_diff(old_lines, new_lines, lineterm="", n=2))[2:]
