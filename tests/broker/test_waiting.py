"""Every wait for the broker ends, and says what it was for. So does the broker's own end."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.live import Live, command_lines, eventually, sandbox_processes
from tests.support.world import linux_only

pytestmark = linux_only

HOLDER = """
import sys
from sandbox_core.broker.lock import brokers_paused
with brokers_paused(sys.argv[1]):
    print("held", flush=True)
    sys.stdin.read()
print("released", flush=True)
"""


def patched(world, code):
    """Have the session's own process run `code` first."""
    start = "import runpy, sys; runpy.run_path(sys.argv[-1], run_name='__main__')"
    world.wrapper = [sys.executable, "-Ic", f"{code}\n{start}"]
    return world


def holding_the_lock(world, **options):
    (lock,) = world.home.rglob("broker.lock")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    holder = subprocess.Popen([sys.executable, "-Ic", HOLDER, lock, "undo"], **pipes, **options)
    assert holder.stdout.readline() == b"held\n"
    return holder


def own_log(world):
    return next(world.home.rglob("pinfold.log")).read_text()


def test_a_suspended_undo_is_named_and_holds_up_only_writes(world):
    patched(world, "from sandbox_core.broker import lock as b; b.PATIENCE_SECONDS = 1")
    with Live(world) as live:
        live.works("true")
        with holding_the_lock(world) as holder:
            holder.send_signal(signal.SIGSTOP)
            try:
                live.works("cd .git && cat HEAD >/dev/null")
                assert "busy" in live.fails("for n in $(seq 30); do echo x >new; done")
                told = live.told()
            finally:
                holder.send_signal(signal.SIGCONT)
        assert "`pinfold undo`" in told and f"kill -CONT {holder.pid}" in told
        assert not world.path("new").exists()
        live.works("echo x >new")


def test_ctrl_z_takes_effect_once_the_lock_is_free(world):
    with Live(world) as live:
        live.works("true")
        with holding_the_lock(world, preexec_fn=os.setpgrp) as holder:
            holder.send_signal(signal.SIGTSTP)
            holder.stdin.close()
            os.waitid(os.P_PID, holder.pid, os.WSTOPPED)
            live.works("echo x >new")
            holder.send_signal(signal.SIGCONT)
            assert holder.stdout.read() == b"released\n"


def test_a_slow_verdict_is_taken(world):
    slow = """
import time
from sandbox_core.writes.judge import WriteJudge
judge = WriteJudge.__call__
def slowly(self, question, *content):
    time.sleep(5.3 * question.path.endswith("/link"))
    return judge(self, question, *content)
WriteJudge.__call__ = slowly
"""
    with Live(patched(world, slow)) as live:
        live.works("ln -s README.md link; test -L link")


def test_a_broker_that_hangs_is_ended_and_the_path_is_named(world):
    hang = """
import os
from sandbox_core.confine.linux import broker_client
from sandbox_core.writes.judge import WriteJudge
broker_client.HUNG_SECONDS = 1.5
judge, close, (stuck, freed) = WriteJudge.__call__, broker_client.BrokerClient.close, os.pipe()
def never(self, question, *content):
    question.path.endswith("/on-a-dead-mount") and os.read(stuck, 1)
    return judge(self, question, *content)
WriteJudge.__call__ = never
broker_client.BrokerClient.close = lambda self: (os.write(freed, b"x"), close(self))
"""
    with Live(patched(world, hang)) as live:
        ran = live.run("ln -s README.md on-a-dead-mount")
        assert ran.status != 0 and "for a call on on-a-dead-mount" in "".join(ran.notes)
        live.works("echo x >new")


def test_the_log_says_how_a_broker_ended(world):
    with Live(world) as live, ThreadPoolExecutor() as pool:
        live.works("true")
        broker = sandbox_processes(command_lines(live.pid)).broker
        job = pool.submit(live.run, ": >began; sleep 60")
        eventually(world.path("began").exists)
        os.kill(broker, signal.SIGKILL)
        assert "pinfold.log says why" in "".join(job.result().notes)
    assert "the broker was ended by signal 9" in own_log(world)


def test_the_log_says_where_a_broker_crashed(world):
    bad_order = """
from sandbox_core.confine.linux.broker_client import BrokerClient
BrokerClient.tally = lambda self: self._order("screen", "a secret")
"""
    with Live(patched(world, bad_order)) as live:
        live.run("true")
    assert "the broker has crashed: ValueError at " in own_log(world)
    assert "loop.py:" in own_log(world) and "secret" not in own_log(world)


@pytest.mark.parametrize("part", ["broker", "tracer"])
def test_it_can_make_only_the_calls_that_it_needs(world, part):
    attempts = f"""
import ctypes, errno, os, socket
from sandbox_core.broker import seccomp
libc = ctypes.CDLL(None, use_errno=True)
def tried():
    results = []
    for call in (
        lambda: libc.execv(b"/nothing", None), lambda: libc.kill(os.getpid(), 0),
        lambda: libc.socket(socket.AF_INET, socket.SOCK_DGRAM, 0), lambda: libc.unshare(0),
        lambda: libc.mount(b"", b"/nothing", b"", 0, None),
    ):
        results.append(call() < 0 and ctypes.get_errno() in (errno.ENOSYS, errno.EPERM))
    return results
before = tried()
seccomp.confine_{part}()
print(any(before[:4]), all(tried()))
"""
    assert world.call([sys.executable, "-Ic", attempts]).stdout == "False True\n"
    with Live(world) as live:
        live.works("true")
        processes = sandbox_processes(command_lines(live.pid))
        keeper, confined = (
            int(Path(f"/proc/{pid}/status").read_text().split("Seccomp_filters:")[1].split()[0])
            for pid in (processes.keeper, getattr(processes, part))
        )
    assert confined == keeper + 1
