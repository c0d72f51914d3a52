"""Calls the gate and the entry as Claude Code does, for tests that need to hold the processes."""

import fcntl
import json
import os
import socket
import subprocess
import uuid
from contextlib import nullcontext
from pathlib import Path

from tests.support.claude import CHECKOUT
from tests.support.live import eventually


def data_folder(world):
    return world.home / ".local/share/pinfold"


def install_python(world, python):
    """Have the scripts start the program `python` where they would start pinfold's Python."""
    for name in ("settings.sh", "supervisor.sh"):
        world.write(data_folder(world) / name, (CHECKOUT / "hooks" / name).read_text())
    world.write(data_folder(world) / "runtime.sh", f"PINFOLD_PYTHON={python}\n")


def session_folders(world):
    return sorted((data_folder(world) / "private/sessions").glob("*@*"))


def supervisor_of(folder):
    """The number of the process that supervises this session's folder, if any."""
    listing = subprocess.check_output(["ps", "-axww", "-o", "pid=,ppid=,args="], text=True)
    rows = [line.split(None, 2) for line in listing.splitlines()]
    found = {int(row[0]): int(row[1]) for row in rows if f".supervisor {folder} " in row[-1]}
    return next((pid for pid, parent in found.items() if parent not in found), None)


def holding(file):
    """A command that holds a lock on `file` until it is killed, in whatever namespace it runs."""
    code = "import fcntl, sys, time; f = open(sys.argv[1], 'w'); fcntl.flock(f, 2); time.sleep(300)"
    return f'python3 -c "{code}" {file}'


def is_held(file):
    try:
        with open(file) as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def tool_script(command, cwd_file, before=""):
    quoted = command.replace("'", "'\"'\"'")
    return f"{before}true && eval '{quoted}' < /dev/null && pwd -P >| {cwd_file}"


class User:
    """Claude Code's end of the dialog server, which is a child of `claude`."""

    def __init__(self, world, wrapper=()):
        self._socket, theirs = socket.socketpair()
        script = 'exec 3<&0; "$0" <&3 3<&- & exec sleep 600 <&- >&- 3<&-'
        with theirs:
            self.claude = subprocess.Popen(
                [*wrapper, "/bin/sh", "-c", script, CHECKOUT / "hooks/dialog"],
                env={**world.env, "CLAUDE_PROJECT_DIR": str(world.project)},
                stdin=theirs,
                stdout=theirs,
            )
        # The server would take a parent that is still a shell for one that stands between.
        name = Path(f"/proc/{self.claude.pid}/comm")
        eventually(lambda: not name.exists() or name.read_text() == "sleep\n")
        self._socket.settimeout(60)
        self._lines = self._socket.makefile("rb", buffering=0)
        capabilities = {"elicitation": {"form": {}}}
        greeting = {"protocolVersion": "2025-11-25", "capabilities": capabilities}
        self.send(id=0, method="initialize", params=greeting)
        self.greeting = self.receive()
        self.send(method="notifications/initialized")

    def close(self):
        self._lines.close()
        self._socket.close()

    def send(self, **fields):
        self._socket.sendall(json.dumps({"jsonrpc": "2.0", **fields}).encode() + b"\n")

    def receive(self):
        return json.loads(self._lines.readline())

    def is_not_asked(self):
        """Also waits until the server is connected."""
        self.send(id="ping", method="ping")
        return self.receive() == {"jsonrpc": "2.0", "id": "ping", "result": {}}

    def question(self):
        self._asked = self.receive()
        assert self._asked["method"] == "elicitation/create"
        return self._asked["params"]

    def answer(self, yes, **content):
        result = {"action": "accept", "content": content} if yes else {"action": "decline"}
        self.send(id=self._asked["id"], result=result)


class StandIn:
    def __init__(self, world, wrapper=(), logs=True, dialogs=False):
        self.logs = logs  # output goes to a file, as Bash's does, and not to a pipe
        self.world = world
        self.wrapper = wrapper  # what to start the gate, and so the supervisor, with
        self.entry = data_folder(world) / "entry"
        self.user = User(world, wrapper) if dialogs else None
        self.process = self.user.claude if dialogs else subprocess.Popen(["sleep", "600"])
        self.temp = world.base / f"tmp-{self.process.pid}"
        self.temp.mkdir()
        self.cwd_file = self.temp / "claude-0a1b-cwd"
        self.env = {
            **world.env,
            "AI_AGENT": "claude-code_2-1-358_harness",
            "CLAUDE_PID": str(self.process.pid),
            "CLAUDE_CODE_SHELL_PREFIX": str(self.entry),
            "TMPDIR": str(self.temp),
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        if self.user:
            self.user.close()
        eventually(lambda: not any(map(supervisor_of, self._folders())))

    @property
    def folder(self) -> Path:
        (folder,) = self._folders()
        return folder

    def gate(self, event, *args, shell="/bin/sh", **env):
        return subprocess.run(
            [*self.wrapper, shell, CHECKOUT / "hooks/gate", *args],
            input=event if isinstance(event, str) else json.dumps(event) + "\n",
            env={**self.env, "CLAUDE_PROJECT_DIR": str(self.world.project), **env},
            cwd=self.world.project,
            capture_output=True,
            text=True,
        )

    def event(self, tool, **tool_input):
        return {
            "hook_event_name": "PreToolUse",
            "cwd": str(self.world.project),
            "permission_mode": "default",
            "tool_name": tool,
            "tool_input": tool_input,
        }

    def decision(self, tool, shell="/bin/sh", **tool_input):
        done = self.gate(self.event(tool, **tool_input), shell=shell)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout).get("hookSpecificOutput", {}).get("permissionDecision")

    def reply(self, event, **env):
        done = self.gate(event, **env)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def prompt(self, event):
        """Show the user the prompt for the call that `event` announced."""
        shown = {key: value for key, value in event.items() if key != "tool_use_id"}
        assert self.reply({**shown, "hook_event_name": "PermissionRequest"}) == {}

    def start(self, command, before="", cwd=None, **env):
        """Give a command to the entry, without asking the gate first."""
        log = self.temp / f"{uuid.uuid4().hex}.output" if self.logs else None
        with open(log, "a") if log else nullcontext(subprocess.PIPE) as output:
            process = self._enter(command, before, cwd, env, output)
        process.log = log
        return process

    def _enter(self, command, before, cwd, env, output):
        return subprocess.Popen(
            [self.entry, tool_script(command, self.cwd_file, before)],
            env={**self.env, **env},
            cwd=cwd or self.world.project,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def run(self, command, before="", **options):
        """With a user who says yes, if asked."""
        decision = self.decision("Bash", command=command)
        assert decision != "deny"
        if decision == "ask":
            self.prompt(self.event("Bash", command=command))
        return finished(self.start(command, before, **options))

    def kill_supervisor(self):
        os.kill(supervisor_of(self.folder), 9)
        eventually(lambda: not is_held(self.folder / "lock"))

    def _folders(self):
        return [f for f in session_folders(self.world) if f.name.startswith(f"{self.process.pid}@")]


def finished(process):
    output = process.communicate(timeout=90)[0]
    if process.log:
        output = process.log.read_text()
        process.log.unlink()
    return subprocess.CompletedProcess(process.args, process.returncode, output)
