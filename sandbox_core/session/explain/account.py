"""The lines that follow a command's own output."""

from __future__ import annotations

from fnmatch import fnmatchcase

from sandbox_core.policy.decision import Decision, PinfoldError
from sandbox_core.policy.shell_intent import last_folder
from sandbox_core.session.explain.evidence import complaints
from sandbox_core.session.explain.hints import hints
from sandbox_core.session.explain.limit_hints import limit_hints
from sandbox_core.session.explain.refusals import refusals_in
from sandbox_core.session.session import Outcome, Session

MAX_SHOWN = 4


def explain(session: Session, command: str, output: str, cwd: str, outcome: Outcome) -> list[str]:
    """`output` is the end of what it printed. A pipe hides a failure, so status 0 counts too."""
    try:
        folder = last_folder(command, cwd, session.place.home) if complaints(output) else cwd
        found = list(dict.fromkeys(refusals_in(session, output, folder)))
        advice = hints(session, command, output, outcome.status)
        advice += (
            limit_hints(session.settings().limits, command, output, outcome.status, outcome.notes)
            if output
            else ()
        )
    except (PinfoldError, OSError):  # the next call says what is wrong; this one has its result
        found, advice = [], []
    for decision in found:
        session.audit.decision(decision)
    # A job's refused telemetry would otherwise follow every command that works.
    news = [d for d in outcome.refusals if session.first_mention(d) or outcome.status]
    shown = [d for d in (*news, *found) if not _ignored(session, command, d)]
    for decision in shown:
        session.refused(decision)
    lines = [decision.explain() for decision in shown[:MAX_SHOWN]]
    if (more := len(shown) - MAX_SHOWN) > 0:
        refusals = "refusal is" if more == 1 else "refusals are"
        lines.append(f"pinfold: {more} more {refusals} in `pinfold log`.")
    return [*lines, *advice, *outcome.notes]


def _ignored(session: Session, command: str, decision: Decision) -> bool:
    """`sandbox.ignoreViolations`: any part of the command, and any part of the path or host."""
    subject = decision.subject
    whole = session.place.home + subject[1:] if subject.startswith("~") else subject
    return any(
        (pattern in command or fnmatchcase(command, pattern))
        and any(part in subject or part in whole for part in parts)
        for pattern, parts in session.settings().ignore_violations.items()
    )
