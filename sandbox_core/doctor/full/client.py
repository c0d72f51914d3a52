"""Stands in for Claude Code: calls the gate and the entry, and answers the dialogs."""

from __future__ import annotations

import fcntl
import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from sandbox_core.claude.supervisor.session_folder import session_folders
from sandbox_core.host import client_version
from sandbox_core.host.folders import ASSETS, Folders
from sandbox_core.log import logged
from sandbox_core.policy.decision import PinfoldError

SECONDS = 120
_CLOSING_SECONDS = 10
# The process that the supervisor takes for Claude Code. It ends with its pipe, and so with doctor.
_PROCESS = """
import os, subprocess, sys
subprocess.Popen(["/bin/sh", sys.argv[1]])
os.close(0), os.close(1), os.read(int(sys.argv[2]), 1)
"""


class Client:
    """A session as the hooks see one, of a Claude Code that was started with `arguments`.

    It says yes only to a dialog that has the words `agreed`.
    """

    def __init__(
        self,
        project: Path,
        folders: Folders,
        environ: Mapping[str, str],
        arguments: Sequence[str],
        agreed: str,
    ) -> None:
        self._project, self._folders, self._agreed = project, folders, agreed
        self._connected = threading.Event()
        version = "-".join(map(str, client_version.OLDEST))
        self._environ = {
            **environ,
            "AI_AGENT": f"claude-code_{version}_doctor",
            "CLAUDE_CODE_SHELL_PREFIX": str(folders.entry),
        }
        self._socket, theirs = socket.socketpair()
        lifeline, self._lifeline = os.pipe()
        python = [sys.executable, "-I", "-S", "-X", "utf8", "-c", _PROCESS]
        with theirs, open(lifeline, "rb"):
            self._process = subprocess.Popen(
                [*python, str(ASSETS / "hooks/dialog"), str(lifeline), *arguments],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=subprocess.DEVNULL,
                cwd=project,
                env=self._environ,
                pass_fds=[lifeline],
                start_new_session=True,
            )
        self._environ["CLAUDE_PID"] = str(self._process.pid)

    def start(self) -> None:
        """Greet the dialog server and start the session, or raise PinfoldError."""
        greeting = {"protocolVersion": "2025-11-25", "capabilities": {"elicitation": {"form": {}}}}
        self._send(id="greeting", method="initialize", params=greeting)
        self._send(method="notifications/initialized")
        self._send(id="ping", method="ping")  # Only the supervisor will answer this.
        threading.Thread(target=self._answer, daemon=True).start()
        self._gate(hook_event_name="SessionStart", source="startup")
        self._connected.wait(_CLOSING_SECONDS)  # If it times out, the dialog's task says so.

    def objection(self, tool: str, mode: str = "default", **tool_input: str) -> str:
        """Return the gate's reason for refusing this call or asking about it, if it does."""
        reply = self._gate(
            mode, hook_event_name="PreToolUse", tool_name=tool, tool_input=tool_input
        )
        verdict = reply.get("hookSpecificOutput", {})
        is_stopped = verdict.get("permissionDecision") in ("deny", "ask")
        return str(verdict.get("permissionDecisionReason") or "refused") if is_stopped else ""

    def bash(self, command: str, mode: str = "default") -> tuple[int, str]:
        """Run `command`, which has no single quote, and return its status and output.

        In any permission `mode` but the default, the gate asks its questions in a dialog.
        """
        if objection := self.objection("Bash", mode, command=command):
            return 1, objection
        temp = Path(self._environ["TMPDIR"])
        ended_in = shlex.quote(str(temp / "claude-0000-cwd"))
        script = f"true && eval '{command}' < /dev/null && pwd -P >| {ended_in}"
        argv = [str(self._folders.entry), script]
        return run_logged(argv, self._project, self._environ, self._project.parent / "output")

    def close(self) -> None:
        """Return once the supervisor has ended, and its sandbox with it."""
        os.close(self._lifeline)
        self._process.wait()
        with logged(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
        deadline = time.monotonic() + _CLOSING_SECONDS
        for folder in session_folders(self._folders.sessions):
            with suppress(FileNotFoundError), open(folder.path / "lock") as lock:
                while time.monotonic() < deadline:
                    with suppress(BlockingIOError):
                        fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
                        break
                    time.sleep(0.02)

    def _gate(self, mode: str = "default", **event: object) -> dict[str, Any]:
        event |= {"cwd": str(self._project), "permission_mode": mode}
        try:
            done = subprocess.run(
                ["/bin/sh", ASSETS / "hooks/gate"],
                input=json.dumps(event).encode() + b"\n",
                capture_output=True,
                cwd=self._project,
                env={**self._environ, "CLAUDE_PROJECT_DIR": str(self._project)},
                timeout=SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise PinfoldError(f"the hook gave no answer in {SECONDS} s.") from None
        if done.returncode or not done.stdout.startswith(b"{"):
            said = " ".join(os.fsdecode(done.stderr).split())
            raise PinfoldError(f"the hook ended with status {done.returncode}: {said}")
        return dict(json.loads(done.stdout))

    def _answer(self) -> None:
        with logged(OSError, ValueError), self._socket.makefile("rb") as lines:
            for message in map(json.loads, lines):
                if message.get("id") == "ping":
                    self._connected.set()
                elif message.get("method") == "elicitation/create":
                    yes = self._agreed in message["params"]["message"]
                    self._send(id=message["id"], result={"action": "accept" if yes else "decline"})

    def _send(self, **fields: object) -> None:
        self._socket.sendall(json.dumps({"jsonrpc": "2.0", **fields}).encode() + b"\n")


def run_logged(
    argv: Sequence[str], cwd: Path, environ: Mapping[str, str], log: Path
) -> tuple[int, str]:
    """Run a program with its output in a file, as Claude Code does, where pinfold can read it."""
    log.unlink(missing_ok=True)
    with open(log, "ab") as output:
        process = subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=cwd,
            env=environ,
            start_new_session=True,
        )
        try:
            process.wait(SECONDS)
        except subprocess.TimeoutExpired:
            output.write(b"\nIt was stopped after %d s.\n" % SECONDS)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    return process.wait(), log.read_text(errors="replace")
