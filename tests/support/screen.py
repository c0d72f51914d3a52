"""Interactive Claude Code in a terminal: what the user sees and types.

    with Screen(world) as screen:
        screen.begin("Bash", command="sh fetch.sh")
        assert "other.test" in screen.question()
        screen.answer(True)

The model makes one planned call for each prompt, and then gives the keyboard back.
"""

import json
import os
import queue
import re
import shlex
import subprocess
import time
import uuid

from tests.support.claude import (
    BYPASS,
    CHECKOUT,
    PROMPTING,
    STEP_TIMEOUT,
    claude_binary,
    claude_environment,
    trust,
)
from tests.support.claude_api import Dialogue, ScriptedApi
from tests.support.live import eventually, running
from tests.support.remote import program

_IDLE = r"─\n❯\s*\n─+\n(?!(?s:.*)esc to interrupt)"  # noqa: RUF001
_POINTER = "❯"  # noqa: RUF001


class _Turns(Dialogue):
    def reply(self, request):
        if self.blocks.empty():
            self.blocks.put({"type": "text", "text": "ok"})
        return super().reply(request)


class Screen:
    def __init__(
        self, world, mode=PROMPTING, *, plugin=CHECKOUT, arguments=(), columns=120, model=None
    ):
        """With a plain `Dialogue` as its `model`, a turn goes on until that ends it."""
        self._tmux = [program("tmux"), "-u", "-S", world.base / f"tmux-{uuid.uuid4().hex[:6]}"]
        self._api = ScriptedApi()
        self._model = self._api.main = model or _Turns()
        self._skip_the_welcome(world)
        environ = claude_environment(world.env, self._api.url)
        if BYPASS[1] in mode and os.geteuid() == 0:
            environ["IS_SANDBOX"] = "1"
        argv = [claude_binary(), *mode, *arguments, *(["--plugin-dir", plugin] if plugin else [])]
        size = ["-x", str(columns), "-y", "100"]
        command = f"exec {shlex.join(map(str, argv))}"
        start = [*self._tmux, "-f", os.devnull, "new", "-d", *size, command]
        subprocess.run(start, cwd=world.project, env=environ, check=True)
        self.pid = int(self._ask_tmux("display", "-p", "#{pane_pid}"))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.kill(self.pid, 9)
        eventually(lambda: not running(self.pid))
        self._api.close()

    @property
    def context(self):
        """All that the model was last sent."""
        return json.dumps(self._model.messages)

    def text(self):
        return self._ask_tmux("capture-pane", "-p", "-S", "-")

    def words(self):
        """The screen as one line, so that wrapping does not matter."""
        return _words(self.text())

    def shows(self, pattern):
        self._until(lambda: re.search(pattern, self.words()), f"expected {pattern!r}")

    def type(self, line):
        """Enter a prompt, a `/command` or a `! command`, once Claude Code is idle."""
        in_the_box = rf"─\n[{_POINTER}!]\s+{re.escape(line.lstrip('! ')[:40])}"
        self.await_idle()
        self._ask_tmux("send-keys", "-l", line)
        self._until(lambda: re.search(in_the_box, self.text()), f"{line} was not typed")
        self._ask_tmux("send-keys", "Enter")
        self._until(lambda: not re.search(in_the_box, self.text()), f"{line} was not taken")

    def await_idle(self):
        self._until(lambda: re.search(_IDLE, self.text()), "it did not come to rest")

    def plan(self, tool, **tool_input):
        """Have the model make this call when it is next asked."""
        call = {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", "name": tool}
        self._model.results = queue.Queue()
        self._model.blocks.put({**call, "input": tool_input})

    def begin(self, tool, **tool_input):
        self.plan(tool, **tool_input)
        self.type("go")

    def result(self):
        """Of the call that was begun. The user must not be asked first."""
        self._until(lambda: self.dialog() or not self._model.results.empty(), "no result")
        assert not self._model.results.empty(), f"the user was asked: {self.dialog()}"
        return self._model.results.get()

    def call(self, tool, **tool_input):
        self.begin(tool, **tool_input)
        return self.result()

    def dialog(self):
        """The words of the dialog or prompt that is open now, if one is."""
        below_the_last_rule = self.text().rpartition("─\n")[2]
        is_open = "esc to cancel" in below_the_last_rule.lower()
        return _words(below_the_last_rule) if is_open else ""

    def question(self):
        self._until(self.dialog, "the user was not asked")
        time.sleep(0.6)  # a new dialog drops keys for a moment, and nothing shows when that ends
        return self.dialog()

    def answer(self, yes, choice=None):
        if "Decline" not in self.question():
            self.press("Enter" if yes else "Escape")
            if not yes:  # that ends the turn, so the model hears of it with the next prompt
                self.type("go on")
            return
        if choice:
            self.press("Right")
            while not re.search(rf"{_POINTER} (\S )?{choice}", self.dialog()):
                self.press("Down")
            self.press("Enter")
        while f"{_POINTER} {'Accept' if yes else 'Decline'}" not in self.dialog():
            self.press("Down")
        self.press("Enter")

    def press(self, key):
        before = self.dialog()
        self._ask_tmux("send-keys", key)
        self._until(lambda: self.dialog() != before, f"{key} did nothing")

    def _until(self, seen, problem):
        deadline = time.monotonic() + STEP_TIMEOUT
        while not seen():
            assert time.monotonic() < deadline, f"{problem}:\n{self.text().rstrip()[-3000:]}"
            time.sleep(0.1)

    def _ask_tmux(self, *words):
        return subprocess.check_output([*self._tmux, *words], encoding="utf-8")

    @staticmethod
    def _skip_the_welcome(world):
        trust(world.env, world.project)
        state = json.loads(world.path("~/.claude.json").read_text())
        state |= {"hasCompletedOnboarding": True}
        state |= {"customApiKeyResponses": {"approved": ["dummy-key"]}}
        world.write("~/.claude.json", json.dumps(state))
        world.settings("user", {"skipDangerousModePermissionPrompt": True})


def _words(text):
    return " ".join(re.sub("[─╌│]", " ", text).split())
