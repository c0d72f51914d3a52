"""How the gate asks the user about a tool call. Every such question takes this one path.

Claude Code's own prompt has no time limit, and in several modes it may be dropped unseen. So it is
used only where someone approves calls anyway, and pinfold's dialog asks everywhere else.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from sandbox_core.claude.dialog.dialogs import NO, Answer, Dialogs
from sandbox_core.claude.dialog.forms import COLUMNS, Form, TooLong
from sandbox_core.claude.protocol import Json, ToolCall, permission
from sandbox_core.policy.decision import ASKS_FIRST, Decision, printable
from sandbox_core.report.waiting import Wish

if TYPE_CHECKING:
    from sandbox_core.session.session import Session

MANUAL = ("default", "manual")
_SWITCH = "Or the user can switch to manual mode, where Claude Code asks."


def uses_prompt(dialogs: Dialogs, call: ToolCall) -> bool:
    """Return whether a question about `call` goes to Claude Code's prompt, and not to a dialog."""
    is_watched = dialogs.has_prompt_tool or (dialogs.attended and call.mode in MANUAL)
    return is_watched and not dialogs.absence(afresh=True)


def ask(
    session: Session,
    dialogs: Dialogs,
    call: ToolCall,
    form: Form,
    refusal: Decision,
    wishes: Sequence[Wish] = (),
) -> Decision | None:
    """Ask in a dialog, and return None for a yes, or else `refusal` with its cause and fixes.

    Without `wishes`, a yes covers only this call, and the request is named after `refusal`.
    """
    wishes = wishes or [Wish(f"{refusal.action} {refusal.subject}")]
    try:
        answer = dialogs.ask(form, wishes)
    except TooLong as error:
        answer = Answer(str(error).rstrip("."))
    if answer.yes:
        return None
    refusal = replace(refusal, asks=False)
    if answer == NO:
        for grant in (wish.grant for wish in wishes if wish.grant and wish.grant.kind == "host"):
            session.asker.declined(grant.hosts[0].host)
        return replace(refusal, reason=answer.why_not, fixes=("Do not work around it.",))
    can_switch = dialogs.attended and call.mode not in MANUAL and not dialogs.absence()
    # Nobody would be asked first, so the model is not told to expect that.
    fixes = (*(fix.removesuffix(ASKS_FIRST) for fix in refusal.fixes), *[_SWITCH] * can_switch)
    reason = f"{refusal.reason}, and {answer.why_not}"
    return replace(refusal, reason=reason, fixes=(*fixes, *filter(None, [answer.advice])))


def agreed(call: ToolCall) -> Json:
    """Return the gate's reply after a yes. In plan mode, Claude Code's own judgement stays."""
    return {} if call.mode == "plan" else permission("allow", "The user said yes.")


def denied(session: Session, decision: Decision) -> Json:
    """Log a refusal, and return the gate's reply to it."""
    session.audit.decision(decision)
    return permission("deny", decision.explain())


def once(
    session: Session,
    dialogs: Dialogs,
    call: ToolCall,
    decision: Decision,
    wishes: Sequence[Wish] = (),
) -> Json:
    """Return the reply to a call that an `ask` rule covers. A yes opens nothing beyond it."""
    subject = f"pinfold: {decision.action} {decision.subject}, this once?"
    notes = (f"It is asked since {decision.reason}.", f"Rule: {decision.origin}")
    if uses_prompt(dialogs, call):
        return permission("ask", printable(" ".join((subject, *notes))))
    refusal = ask(session, dialogs, call, Form(subject, notes), decision, wishes)
    return denied(session, refusal) if refusal else agreed(call)


def about_a_command(question: str, line: str) -> Form:
    """Return a dialog about a command, which the user must be able to read in full."""
    note = f"Command: {line}"
    is_whole = len(note) <= COLUMNS and note.isascii() and note.isprintable()
    return Form(question, (note,), () if is_whole else line.split("\n"))
