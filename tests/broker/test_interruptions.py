"""Before Linux 5.19, a signal takes a call back even while the broker is making it."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support.doctor import Report
from tests.support.live import command_lines, eventually, sandbox_processes
from tests.support.reduced import LINUX_5_15, NO_PTRACE
from tests.support.world import PINFOLD, linux_only

pytestmark = linux_only

# The broker asks the supervisor about each of these calls, so they wait while that is stopped.
CALLER = """
import ctypes, os, signal, sys
libc = ctypes.CDLL(None, use_errno=True)
signal.signal(signal.SIGUSR1, lambda *_: None)
os.set_blocking(1, False)
signal.set_wakeup_fd(1)
name = ctypes.create_string_buffer(100)
print("ready", flush=True)
for line in sys.stdin:
    restarts, name.value, call = line.encode().split()
    signal.siginterrupt(signal.SIGUSR1, restarts == b"no")
    if call == b"symlink":
        result = libc.symlink(b"README.md", name)
    else:
        result = libc.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
        result = result if result < 0 else os.write(result, b"content")
    print(result if result >= 0 else os.strerror(ctypes.get_errno()), flush=True)
"""


class Caller:
    def __init__(self, process):
        self.process = process
        assert process.stdout.readline() == b"ready\n"
        lines = command_lines(process.pid)
        (self.pid,) = (pid for pid, line in lines.items() if "caller.py" in line)
        self.broker = sandbox_processes(lines).broker

    def call(self, line):
        self.process.stdin.write(f"{line}\n".encode())
        return self.process.stdout.readline().decode().strip()

    def interrupted(self, line):
        os.kill(self.process.pid, signal.SIGSTOP)
        try:
            os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)
            before = self._broker_state()
            self.process.stdin.write(f"{line}\n".encode())
            eventually(lambda: self._has_rested_since(before))
            os.kill(self.pid, signal.SIGUSR1)
            assert self.process.stdout.read(1) == bytes([signal.SIGUSR1])
        finally:
            os.kill(self.process.pid, signal.SIGCONT)
        return self.process.stdout.readline().decode().strip()

    def _broker_state(self):
        lines = Path(f"/proc/{self.broker}/status").read_text().splitlines()
        return [line for line in lines if line.startswith(("State:", "voluntary_ctxt"))]

    def _has_rested_since(self, before):
        now = self._broker_state()
        time.sleep(0.1)
        return before != now == self._broker_state() and "sleeping" in now[0]


@pytest.fixture
def caller(world):
    script = world.write("caller.py", CALLER)
    # Without a tracer, the handler runs before the call is repeated.
    argv = [*LINUX_5_15, *NO_PTRACE, *PINFOLD, "run", "--", sys.executable, "-I", script]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(argv, cwd=world.project, env=world.env, **pipes) as process:
        yield Caller(process)


def test_a_call_that_is_restarted_is_made_once(world, caller):
    assert caller.interrupted("yes link symlink") == "0"
    assert caller.call("yes link symlink") == "File exists"
    assert caller.interrupted("yes config open") == "7"
    assert caller.call("yes config open") == "File exists"
    assert world.path("link").is_symlink() and world.path("config").read_text() == "content"


def test_only_the_same_call_gets_the_result_that_was_missed(world, caller):
    assert caller.interrupted("no one symlink") == "Interrupted system call"
    assert caller.call("no one symlink") == "0"
    assert caller.interrupted("no two symlink") == "Interrupted system call"
    assert caller.call("no three symlink") == "0"
    assert world.path("three").is_symlink()


def test_writes_are_refused_and_undone(world):
    world.wrapper = LINUX_5_15
    assert world.run("rm README.md; echo x >.bashrc").returncode != 0
    assert not (world.path(".bashrc").exists() or world.path("README.md").exists())
    assert world.pinfold("undo", "--yes").returncode == 0
    assert world.path("README.md").read_text() == "hello\n"
    assert Report(world).failed == []
