"""The real Claude Code, driven one tool call at a time.

    with Claude(world.project, world.env) as claude:
        assert "hello" in claude.bash("echo hello").text

The environment must name a throwaway HOME. This checkout is loaded as a plugin, unless
`plugin=None`; the project still has to opt in.
"""

import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.claude_api import Dialogue, ScriptedApi, text_of
from tests.support.live import descendants

CHECKOUT = Path(__file__).resolve().parents[2]
STEP_TIMEOUT = 90

PROMPTING = ("--permission-mode", "manual")  # a would-be prompt comes back as a failed result
UNATTENDED = (
    *PROMPTING,
    "--allowedTools",
    "Agent,Bash,Monitor,Read,Edit,Write,NotebookEdit,Grep,Glob,WebFetch",
)
BYPASS = ("--permission-mode", "bypassPermissions")


def claude_binary():
    """The program that tests/run installed."""
    binary = os.environ.get("PINFOLD_TEST_CLAUDE")
    if not binary:
        pytest.skip("PINFOLD_TEST_CLAUDE does not name Claude Code; tests/run sets it")
    return binary


def older_claude(version):
    folder = os.environ.get("PINFOLD_TEST_OLDER_CLAUDES")
    if not folder:
        pytest.skip("PINFOLD_TEST_OLDER_CLAUDES is not set; tests/run sets it")
    return str(Path(folder, version).resolve(strict=True))


def claude_environment(environ, url):
    return {
        **{name: str(value) for name, value in environ.items()},
        "ANTHROPIC_API_KEY": "dummy-key",
        "ANTHROPIC_BASE_URL": url,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }


def containment(base):
    kept = [path for path in (CHECKOUT, Path(sys.prefix)) if path.is_relative_to("/tmp")]
    argv = ["bwrap", "--die-with-parent", "--ro-bind", "/", "/", "--dev-bind", "/dev", "/dev"]
    argv += ["--bind", "/proc", "/proc", "--bind", base, base, "--tmpfs", "/tmp"]
    return argv + [word for path in kept for word in ("--ro-bind", path, path)]


def trust(environ, project):
    """Accept the folder's trust dialog, as its user has."""
    file = Path(environ.get("CLAUDE_CONFIG_DIR", environ["HOME"])) / ".claude.json"
    state = json.loads(file.read_text()) if file.exists() else {}
    state.setdefault("projects", {}).setdefault(str(project), {})["hasTrustDialogAccepted"] = True
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(state))


class Agent:
    """Makes tool calls as the model would."""

    def __init__(self, dialogue, claude):
        self._dialogue = dialogue
        self._claude = claude

    def call(self, tool, **tool_input):
        self.send(tool, **tool_input)
        return self.result()

    def bash(self, command, **options):
        return self.call("Bash", command=command, **options)

    def send(self, tool, **tool_input):
        """Start a call without waiting for its `result`."""
        call_id = f"toolu_{uuid.uuid4().hex}"
        self._dialogue.blocks.put(
            {"type": "tool_use", "id": call_id, "name": tool, "input": tool_input}
        )

    def result(self):
        return self._claude.take(self._dialogue.results)

    def end_turn(self):
        self._dialogue.blocks.put({"type": "text", "text": "done"})

    @property
    def context(self):
        """All the text that the model was last sent, but for the system prompt."""
        return text_of(self._dialogue.messages)


class Claude(Agent):
    """One `claude -p` process. With `approve`, each prompt is put to that function.

    Claude Code's own sandbox makes placeholder files in every folder above the project that it can
    write. `contained` leaves it only the folder that holds the home, and a /tmp of its own.
    """

    def __init__(
        self,
        cwd,
        environ,
        mode=UNATTENDED,
        *,
        plugin=CHECKOUT,
        arguments=(),
        approve=None,
        contained=False,
    ):
        argv = containment(Path(environ["HOME"]).parent) if contained else []
        argv += [claude_binary(), "-p", "--verbose", *mode, *arguments]
        argv += ["--input-format", "stream-json", "--output-format", "stream-json"]
        argv += ["--plugin-dir", str(plugin)] if plugin else []
        argv += ["--permission-prompt-tool", "stdio"] if approve else []
        self._api = ScriptedApi()
        super().__init__(self._api.main, self)
        environ = claude_environment(environ, self._api.url)
        if BYPASS[1] in mode and os.geteuid() == 0:
            environ["IS_SANDBOX"] = "1"  # its documented switch for root in a throwaway container
        self.output = []  # each line that Claude Code printed
        self.prompts = []  # each request for permission
        self._approve = approve
        self._turns = queue.Queue()
        self.process = subprocess.Popen(
            argv,
            cwd=cwd,
            env=environ,
            text=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        threading.Thread(target=self._listen, daemon=True).start()
        self._say("go")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        # Claude Code's own sandbox leaves its relays running if it is killed.
        for pid in descendants(self.process.pid) if self.process.poll() is None else ():
            with suppress(OSError):
                if Path(f"/proc/{pid}/comm").read_text() == "socat\n":
                    os.kill(pid, signal.SIGKILL)
        self.process.kill()
        self.process.wait()
        self._api.close()

    def subagent(self):
        """Start one. After its `end_turn`, the Agent call's own `result` is due."""
        prompt = f"subagent {uuid.uuid4().hex}"
        dialogue = self._api.subagents[prompt] = Dialogue()
        self.send("Agent", description="test", prompt=prompt, subagent_type="general-purpose")
        return Agent(dialogue, self)

    def slash(self, command):
        """End this turn, type a built-in command such as /clear, and begin the next turn."""
        self.end_turn()
        self.take(self._turns)
        self._say(command)
        self.take(self._turns)
        self._say("go on")

    def finish(self):
        """End the process the way a finished task does."""
        self.end_turn()
        self.take(self._turns)
        self.process.stdin.close()
        self.process.wait(STEP_TIMEOUT)

    def take(self, source):
        deadline = time.monotonic() + STEP_TIMEOUT
        while time.monotonic() < deadline and self.process.poll() is None:
            try:
                return source.get(timeout=0.2)
            except queue.Empty:
                continue
        raise AssertionError("Claude Code ended or stalled:\n" + "".join(self.output)[-3000:])

    def _say(self, text):
        self._write({"type": "user", "message": {"role": "user", "content": text}})

    def _write(self, message):
        print(json.dumps(message), file=self.process.stdin, flush=True)

    def _listen(self):
        for line in self.process.stdout:
            self.output.append(line)
            message = json.loads(line) if line.startswith("{") else {}
            if message.get("type") == "result":
                self._turns.put(message)
            elif message.get("type") == "control_request":
                self._answer_prompt(message["request_id"], message["request"])

    def _answer_prompt(self, request_id, request):
        self.prompts.append(request)
        answer = {"behavior": "deny", "message": "The user said no."}
        if self._approve(request):
            answer = {"behavior": "allow", "updatedInput": request["input"]}
        response = {"subtype": "success", "request_id": request_id, "response": answer}
        self._write({"type": "control_response", "response": response})
