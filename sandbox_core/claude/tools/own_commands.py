"""Lone `pinfold` commands. Inside the sandbox they could grant nothing and would see too little.

No shell runs for these: whatever `pinfold` means on the PATH, this program answers.
"""

from __future__ import annotations

import re
import subprocess
import sys
from typing import TYPE_CHECKING

from sandbox_core.claude.tools import grant_requests, revoking, undo_commands, why_answers
from sandbox_core.host import given_settings
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.policy.shell_syntax import plain_commands, value_of
from sandbox_core.policy.proposal import Proposal
from sandbox_core.writes.held import proposals as held_commands

if TYPE_CHECKING:
    from sandbox_core.session.session import Session

REPORT_SECONDS = 120
# Each verb with the options under which it changes nothing and comes to an end.
_REPORTS = re.compile(
    r"(status|doctor|suggest|credentials|log|jobs)"
    r"( --json| --all| --help| (-n|--last|--kind)[ =][a-z0-9]+)*"
)


def own_arguments(line: str, cwd: str, home: str) -> tuple[str, ...] | None:
    """What follows `pinfold`, if the line is that one command and nothing else."""
    if not re.match(r"\s*pinfold\s", line):
        return None
    commands = plain_commands(line)
    if not commands or len(commands) > 1:
        return None
    values = [value_of(word, {"HOME": home, "PWD": cwd}) for word in commands[0][1:]]
    arguments = tuple(value for value in values if value is not None)
    return arguments if len(arguments) == len(values) else None


def propose(session: Session, arguments: tuple[str, ...], cwd: str) -> Proposal | None:
    """None for one that runs in the sandbox, as any other program does."""
    verb, *words = arguments
    if not {"-h", "--help"} & {*words}:
        if verb == "allow":
            return grant_requests.propose(session, words, cwd)
        if verb == "revoke":
            return revoking.propose(session, words, cwd)
        if verb in undo_commands.VERBS:
            return undo_commands.propose(session, arguments, cwd)
        if verb in held_commands.VERBS:
            return held_commands.propose(session, verb, words, cwd)
    return Proposal(lambda: _report(session, arguments, cwd)) if is_report(arguments) else None


def is_report(arguments: tuple[str, ...]) -> bool:
    if _question_in(arguments):
        return True
    one_word_each = not any(" " in argument for argument in arguments)
    return one_word_each and bool(_REPORTS.fullmatch(" ".join(arguments)))


def _report(session: Session, arguments: tuple[str, ...], cwd: str) -> tuple[int, str]:
    """The exit status and the output."""
    if question := _question_in(arguments):  # answered here, where the session's grants are known
        kind, target, as_json = question
        decision = why_answers.verdict(session, kind, target, cwd)
        return int(not decision.allowed), why_answers.render(decision, as_json)
    given = {given_settings.VARIABLE: str(session.folder / given_settings.COPY)}
    try:
        done = subprocess.run(
            [sys.executable, "-I", "-m", "sandbox_core", *arguments],
            cwd=session.place.start,  # not the model's folder, where it could plant settings
            env={**session.environ, **given, "CLAUDE_CONFIG_DIR": session.place.config_dir},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=REPORT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise PinfoldError(f"{arguments[0]} gave no answer in {REPORT_SECONDS} s.") from None
    return done.returncode, session.redact(done.stdout).rstrip("\n")


def _question_in(arguments: tuple[str, ...]) -> tuple[str, str, bool] | None:
    match arguments:
        case ["why", "--json", kind, *words]:
            words.insert(0, "--json")
        case ["why", kind, *words]:
            pass
        case _:
            return None
    target, as_json = why_answers.target_in(kind, words)
    return (kind, target, as_json) if kind in why_answers.KINDS and target is not None else None
