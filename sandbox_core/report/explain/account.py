"""Puts together the lines that follow a command's own output."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import islice

from sandbox_core.host.ways_out import without_open_port
from sandbox_core.policy.background_hosts import background_host, may_be_wanted
from sandbox_core.policy.decision import Decision, PinfoldError, printable, some
from sandbox_core.policy.shell_intent import last_folder
from sandbox_core.report.audit.audit_log import AuditLog
from sandbox_core.report.explain.evidence import complaints
from sandbox_core.report.explain.hints import hints, limit_hints, may_hide_a_failure
from sandbox_core.report.explain.refusals import refusals_in, refusals_of
from sandbox_core.report.mailbox import Mailbox
from sandbox_core.report.outcome import Outcome
from sandbox_core.snapshot import Snapshot

MAX_SHOWN = 4
MAX_LOGGED = 20
# The part of a temporary or dated name that differs from run to run.
_VARYING = r"(?<![A-Za-z0-9])(?=[A-Za-z0-9]+?[A-Z0-9]|\d)[A-Za-z0-9]{6,}(?!\w*/)|\d{2,}(?!\w*/)"


def explain(
    command: str, output: str, cwd: str, outcome: Outcome, audit: AuditLog, mailbox: Mailbox
) -> list[str]:
    """Returns the lines to print after a command. It also logs the refusals, and posts them.

    `output` is the end of what the command printed. A pipe hides a failure, so a command with
    status 0 is explained too, but then each refusal and each hint is told only once a session.
    """
    now = outcome.snapshot
    try:
        found = _found(command, output, cwd, outcome)
        advice = hints(command, output, outcome, mailbox)
        met = limit_hints(now.settings.limits, command, output, outcome.status, outcome.notes)
    except (PinfoldError, OSError):  # The next call says what is wrong. This one has its result.
        found, advice, met = [], [], []
    for decision in found[:MAX_LOGGED]:
        audit.decision(decision, call=outcome.call)

    def is_due(mention: object) -> bool:
        return mailbox.first_mention(mention) or bool(outcome.status)

    judged = {write.decision: write.error for write in outcome.writes if write.decision}
    worded = {decision.explain() for decision in judged}
    notes = [note for note in outcome.notes if note not in worded]
    # A refusal that gave the command no error is told each time, since nothing else shows it.
    own = [decision for decision, error in judged.items() if not error or is_due(decision)]
    ruled = (*map(without_open_port, outcome.refusals), *found)
    heeded = [decision for decision in ruled if not _ignored(now, command, decision)]
    quiet = [d for d in heeded if _is_quiet(d, command, output, outcome.status)]
    heeded = [decision for decision in heeded if decision not in quiet]
    due = [*own, *_one_for_each_fix(d for d in heeded if is_due(_loosely(d)))]
    # After a success, refusals share one line. Where a pipe or a list may hide a failure, only
    # connections do, since tools make many that they can do without.
    has_succeeded = not (outcome.status or may_hide_a_failure(command))
    minor = [d for d in due if d not in own and (has_succeeded or d.action in ("reach", "send"))]
    minor = [] if outcome.status else minor
    due = [decision for decision in due if decision not in minor]
    shown = due[: max(MAX_SHOWN, len(own))]
    for decision in (*shown, *minor):
        mailbox.refused(decision)
    lines = [decision.explain() for decision in shown]
    if more := len(due) - len(shown):
        refusals = "refusal is" if more == 1 else "refusals are"
        lines.append(f"pinfold: {more} more {refusals} in `pinfold log`.")
    lines += [_in_one_line(minor)] if minor else []
    if wanted := [host for d in quiet if may_be_wanted(host := background_host(d))]:
        advice += [_about_wanted(sorted(set(wanted)))] if outcome.status else []
    fixes = [fix for decision in (*judged, *heeded) for fix in decision.fixes]
    new: Iterable[str] = (
        text for text in advice if not any(map(text.endswith, fixes)) and is_due(text)
    )
    if has_succeeded:
        new = islice(new, 0 if lines else 1)
    return [*lines, *(printable(f"pinfold: {text}") for text in new), *met, *notes]


def _is_quiet(decision: Decision, command: str, output: str, status: int) -> bool:
    """Whether it is a tool's own telemetry or update check, which only the log need have."""
    if not (host := background_host(decision)) or host in command:
        return False
    return not (
        host in output and (status or (may_be_wanted(host) and may_hide_a_failure(command)))
    )


def _about_wanted(hosts: list[str]) -> str:
    return (
        f"refused to reach {some(hosts)}, which browsers contact on their own. If the command "
        f"needs one, run: pinfold allow host {'HOST' if hosts[1:] else hosts[0]}"
    )


def _in_one_line(decisions: list[Decision]) -> str:
    """The first refusal with its rule and its fix, and the names of the others."""
    first, *others = decisions
    line, *details = (part.strip() for part in first.explain().split("\n"))
    if others:
        named = some([f"{each.action} {each.subject}" for each in others])
        line += f" Also refused to {named}: see `pinfold log`."
    return "  ".join((line, *details))


def _found(command: str, output: str, cwd: str, outcome: Outcome) -> list[Decision]:
    """The refusals behind failed writes and printed errors.

    Those that the output names come first, since they are the likeliest cause.
    """
    now = outcome.snapshot
    found = list(refusals_of(now, outcome.writes))
    if complaints(output):
        folder = last_folder(command, cwd, now.place.home)
        seen = {each.subject for each in found}  # The broker knows what was tried, and so the fix.
        found += (each for each in refusals_in(now, output, folder) if each.subject not in seen)
    return sorted(dict.fromkeys(found), key=lambda d: os.path.basename(d.subject) not in output)


def _loosely(decision: Decision) -> Decision:
    """The refusal without what differs from run to run, so that a repeat is recognised."""
    if decision.action != "write":
        return decision
    return replace(decision, subject=re.sub(_VARYING, "*", decision.subject), fixes=())


def _one_for_each_fix(decisions: Iterable[Decision]) -> list[Decision]:
    """Keeps one refusal for each rule and fix, so that a hundred files count as one."""
    first: dict[object, Decision] = {}
    for each in decisions:
        first.setdefault(
            (each.origin, each.fixes) if each.action in ("read", "write") else each, each
        )
    return list(first.values())


def _ignored(now: Snapshot, command: str, decision: Decision) -> bool:
    """Whether `sandbox.ignoreViolations` matches a part of the command and of the subject."""
    subject = decision.subject
    whole = now.place.home + subject[1:] if subject.startswith("~") else subject
    return any(
        (pattern in command or fnmatchcase(command, pattern))
        and any(part in subject or part in whole for part in parts)
        for pattern, parts in now.settings.ignore_violations.items()
    )
