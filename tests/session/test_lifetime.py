"""Jobs outlive their command but not their session, and any part can be killed."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.live import (
    Live,
    command_lines,
    descendants,
    eventually,
    running,
    sandbox_processes,
    until,
)
from tests.support.world import linux_only


@linux_only
def test_a_later_command_sees_and_stops_a_job(world):
    with Live(world) as live:
        live.works(
            "setsid sleep 300 & echo $! >pid"
            if sys.platform == "linux"
            else "sleep 300 & echo $! >pid"
        )
        live.works("kill $(cat pid); while kill -0 $(cat pid) 2>/dev/null; do sleep 0.02; done")
        live.fails("kill -0 $(cat pid)")


@linux_only
@pytest.mark.parametrize("killed", [False, True])
def test_nothing_outlives_the_session(world, killed):
    with Live(world) as live:
        live.works("setsid sh -c 'trap \"\" TERM HUP; sleep 300' &")
        started = eventually(lambda: (found := descendants(live.pid))[4:] and found)
        if killed:
            os.kill(live.pid, signal.SIGKILL)
    eventually(lambda: not any(map(running, started)))
    assert world.run("true").returncode == 0
    assert not list(world.path("~/.local/share/pinfold/private/runs").iterdir())


@linux_only
@pytest.mark.parametrize("part", ["init", "keeper", "broker", "runner", "tracer"])
def test_killing_a_part_fails_the_command_and_the_next_one_works(world, part):
    with Live(world) as live, ThreadPoolExecutor() as pool:
        command = pool.submit(live.run, f": >began; {until('go')}")
        eventually(world.path("began").exists)
        lines = command_lines(live.pid)
        init = max(pid for pid, line in lines.items() if "init.py" in line and "bwrap" not in line)
        victim = init if part == "init" else getattr(sandbox_processes(lines), part)
        os.kill(victim, signal.SIGKILL)
        if part in ("keeper", "broker"):
            eventually(lambda: not running(victim))
            world.write("go")
        ran = command.result()
        # A command needs the keeper only to start, and the broker only to write.
        if part in ("init", "runner", "tracer"):
            assert ran.status == -signal.SIGKILL
            assert "sandbox was killed" in ran.notes[-1]
        live.works("echo x >again")
        live.fails("echo x >~/outside")
        eventually(lambda: not any(map(running, lines)))


@linux_only
def test_commands_and_policy_changes_leak_nothing(world):
    def held():
        live.works("true")
        processes = (live.pid, *descendants(live.pid))
        mounts = int(live.works("wc -l </proc/self/mountinfo"))
        return [len(os.listdir(f"/proc/{pid}/fd")) for pid in processes[:1]], len(processes), mounts

    def churn(rounds):
        for index in range(rounds):
            world.sandbox(filesystem={"denyRead": ["**/*.key", *["README.md"] * (index % 2)]})
            os.replace(world.write("draft"), world.path("a.key"))
            live.fails("mkdir -p d; rmdir d; cat a.key")

    with Live(world) as live:
        churn(2)
        *before, mounts = held()
        churn(30)
        *after, mounts_after = held()
    # The mounts can differ by one, while a leak would add one in each round or two.
    assert after == before and mounts_after <= mounts + 2
