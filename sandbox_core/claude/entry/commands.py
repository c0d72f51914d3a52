"""Carrying out one command that has reached the entry, as the gate admitted it."""

from __future__ import annotations

import os
import shlex
import signal
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from sandbox_core.claude import wire
from sandbox_core.claude.admissions import Admission
from sandbox_core.claude.entry.outside import outside_body
from sandbox_core.claude.entry.script import (
    CHAINED,
    Script,
    carry_back,
    output_tail,
    shell_argv,
    split_prefix,
    with_snapshot,
    with_tail,
)
from sandbox_core.claude.entry.shell_snapshot import SnapshotCopy
from sandbox_core.claude.entry.socket_caller import EntryCaller
from sandbox_core.claude.gate.hook_events import Gate
from sandbox_core.claude.search_paths import outside_environment
from sandbox_core.host.programs import sandbox_can_change, system_program
from sandbox_core.policy.decision import Decision, printable
from sandbox_core.policy.shell_exclusion import near_miss
from sandbox_core.report.audit.audit_log import new_call_id
from sandbox_core.report.explain.account import explain
from sandbox_core.session.session import Job, Session, Shell

_NO_ENV_FILE = "pinfold: this command runs outside the sandbox, and so without CLAUDE_ENV_FILE."
_STILL_ASKING = "pinfold: the user is still being asked about {subject}. After a yes, try again."
_NO_PREFIX = "pinfold: this command runs without your shell prefix, which commands could change."


@dataclass(frozen=True)
class ScriptRequest:
    """A script as the entry hands it over, with its folder and its variables."""

    text: str
    script: Script
    cwd: str
    environ: Mapping[str, str]

    @classmethod
    def of(cls, fields: list[bytes]) -> ScriptRequest:
        if len(fields) < 2 or not fields[1].startswith(b"/"):
            raise wire.BadMessage("the call lacks a script or a directory")
        text, cwd, *variables = map(os.fsdecode, fields)
        pairs = (variable.partition("=") for variable in variables)
        return cls(text, Script.parse(text), cwd, {name: value for name, _, value in pairs if name})


class CommandRunner:
    """Runs a session's commands. `in_background` runs a function on another thread."""

    def __init__(
        self, session: Session, gate: Gate, in_background: Callable[[Callable[[], None]], object]
    ) -> None:
        self._session = session
        self._gate = gate
        self._snapshot = SnapshotCopy(session)
        self._in_background = in_background

    def carry_out(self, admission: Admission, call: ScriptRequest, channel: EntryCaller) -> None:
        """Run or refuse the command as `admission` says, and send the entry its status."""
        proposal = admission.proposal
        if admission.kind == "sandboxed":
            proposal = self._gate.typed.ungated(call.script.command, call.cwd)
        if proposal:
            status, text = self._gate.carry_out(proposal)
            channel.print(1, text)
        elif admission.kind == "refused":
            channel.print(2, admission.warning)
            reason = admission.warning.removeprefix("pinfold: ").partition("\n")[0].rstrip(".")
            self._session.audit.decision(Decision(False, "run", call.script.command, reason))
            status = 1
        elif admission.kind == "outside" and admission.untouched:
            hand_back(channel, "exec", _argv(call.text, call.environ), call.environ)
            return
        elif admission.kind == "outside" and call.script.command:
            channel.print(2, admission.warning)
            status = self._outside(call, channel)
        else:
            if admission.warning and admission.kind == "sandboxed":
                channel.print(2, admission.warning)
            if admission.grants:
                channel.print(2, self._gate.open_hosts(admission.grants))
            status = self._sandboxed(call, channel)
        channel.release_fds()  # Whoever reads the command's output is waiting for its end.
        channel.send("exit", str(status))

    def _sandboxed(self, call: ScriptRequest, channel: EntryCaller) -> int:
        session, script = self._session, call.script
        label = script.command or call.text
        last_directory = _new_name(session.scratch)
        names = dict.fromkeys(script.exported(), "") | dict(call.environ)

        def argv(hiding_again: str) -> list[str]:
            # What commands see in place of a start-up file sources the snapshot by this name.
            snapshot = self._snapshot.of(script.snapshot)
            naming = f"export PINFOLD_SNAPSHOT={shlex.quote(snapshot)}"
            body = script.with_step(f"{hiding_again}; {naming}")
            text = with_tail(body, str(last_directory)) if script.cwd_file else call.text
            return _argv(with_snapshot(text, snapshot), call.environ)

        job = session.start(Shell(names, argv), call.environ, call.cwd, channel.fds, label=label)
        self._in_background(lambda: pass_signals(channel, job))
        outcome = job.wait()
        carry_back(last_directory, script.cwd_file, session.place.temp)
        tail = output_tail(channel.fds[2])
        lines = explain(label, tail, call.cwd, outcome, session.audit, session.mailbox)
        channel.print(2, "\n".join(lines))
        if outcome.status and (miss := near_miss(label, session.settings().excluded_commands)):
            channel.print(2, printable(f"pinfold: this ran in the sandbox, since {miss}."))
        if outcome.status and (subject := self._gate.hosts.open):
            channel.print(2, _STILL_ASKING.format(subject=subject))
        return outcome.status

    def _outside(self, call: ScriptRequest, channel: EntryCaller) -> int:
        """Have the entry run the command, which so keeps any limits that Claude Code put on it."""
        files = self._session.look().command_files
        environ = outside_environment(call.environ, files)
        if sandbox_can_change(environ.get("SHELL", ""), files):
            environ["SHELL"] = system_program(os.path.basename(_shell(environ))) or "/bin/sh"
        if environ.get(CHAINED) and sandbox_can_change(split_prefix(environ[CHAINED])[0], files):
            del environ[CHAINED]
            channel.print(2, _NO_PREFIX)
        if call.script.has_env_file:
            channel.print(2, _NO_ENV_FILE)
        audit, call_id = self._session.audit, new_call_id()
        audit.record(
            "command", command=call.script.command, cwd=call.cwd, sandboxed=False, call=call_id
        )
        last_directory = _new_name(self._session.folder)
        text = with_tail(outside_body(call.script, environ, files), str(last_directory))
        hand_back(channel, "spawn", _argv(text, environ), environ)
        while (message := channel.receive()) and message[0] != b"ended":
            continue
        carry_back(last_directory, call.script.cwd_file, self._session.place.temp)
        status = int(message[1]) if message else -signal.SIGKILL
        audit.ended(call_id, call.script.command, status)
        return status


def pass_signals(channel: EntryCaller, job: Job) -> None:
    """Send `job` each signal that the entry gets, and kill it once the entry has gone."""
    while (message := channel.receive()) and message[0] == b"signal" and message[-1].isdigit():
        job.signal(int(message[-1]))
    job.signal(signal.SIGKILL)  # Either the entry was killed, or the job is over already.


def hand_back(channel: EntryCaller, how: str, argv: list[str], environ: Mapping[str, str]) -> None:
    """Have the relay run `argv` outside: in its place for "exec", or as its child for "spawn"."""
    channel.release_fds()
    channel.send(how, str(len(argv)), *argv, *map("=".join, environ.items()))


def _argv(text: str, environ: Mapping[str, str]) -> list[str]:
    return shell_argv(_shell(environ), text, environ)


def _shell(environ: Mapping[str, str]) -> str:
    return environ.get("SHELL") or "/bin/sh"  # Claude Code sets it to the shell that it chose.


def _new_name(folder: Path) -> Path:
    return folder / f"cwd-{os.urandom(8).hex()}"
