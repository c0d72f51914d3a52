"""Limits on the real kernel. Every hog and swarm here is bounded by its own size or count."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support.live import Live, eventually, until
from tests.support.world import linux_only

pytestmark = linux_only

SWARM = "for i in $(seq {}); do sleep {} & done; wait"
CHILDREN = """
import subprocess
for child in [subprocess.Popen(["sleep", "{seconds}"]) for _ in range({count})]:
    child.wait()
"""
THREADS = """
import threading, time
for _ in range({count}):
    threading.Thread(target=time.sleep, args=({seconds},), daemon=True).start()
time.sleep({seconds})
"""
MAPPED = """
import mmap, time
shared = mmap.mmap(-1, 120 << 20)
for _ in range(120):
    shared.write(bytes(1 << 20))
time.sleep(30)
"""
# Takes each slot as it comes free, in a session of its own, and never has more than 150 children.
GREEDY = """
import os, time
os.setsid()
made, end = 0, time.monotonic() + 30
while made < 150 and time.monotonic() < end:
    try:
        if os.fork() == 0:
            os.setsid(), time.sleep(30), os._exit(0)
        made += 1
    except OSError:
        time.sleep(0.001)
time.sleep(30)
"""


def limit(world, **limits):
    world.settings("user", {"pinfold": {"limits": limits}})


def hog(megabytes, seconds=30):
    fill = f"x = b'x' * ({megabytes} << 20); open('full-{megabytes}', 'w')"
    return f'python3 -c "import time; {fill}; time.sleep({seconds})"'


def said(ran):
    return "\n".join(ran.notes)


def test_a_swarm_fails_by_name_and_a_smaller_one_does_not(world):
    limit(world, processes=40)
    with Live(world) as live:
        live.works(SWARM.format(35, 0.5))
        ran = live.run(SWARM.format(120, 30))
        assert ran.status and "pinfold.limits.processes is 40" in said(ran)
        assert str(world.path("~/.claude/settings.json")) in said(ran)
        assert live.works("echo a | cat | cat") == "a\n"
    assert "pinfold.limits.processes" in world.pinfold("log", "--kind", "refusal").stdout


@pytest.mark.parametrize("code", [CHILDREN, THREADS], ids=["processes", "threads"])
def test_a_program_that_gives_up_at_once_is_told_the_key(world, code):
    limit(world, processes=30)
    world.write("few.py", code.format(count=20, seconds=0.3))
    world.write("many.py", code.format(count=90, seconds=30))
    assert world.run("python3 few.py").returncode == 0
    done = world.run("python3 many.py")
    assert done.returncode and done.stdout.count("pinfold.limits.processes") == 1


def test_the_next_command_works_beside_a_bomb_and_other_jobs_are_spared(world):
    limit(world, processes=40)
    world.write("greedy.py", GREEDY)
    with Live(world) as live:
        live.works("sleep 77 >/dev/null 2>&1 &")
        notes = live.run(f"({until('go')}; python3 greedy.py) >/dev/null 2>&1 &").notes
        world.write("go")

        def told():
            ran = live.run("sh -c 'echo a | cat | cat'")
            assert (ran.status, ran.output) == (0, "a\n")
            notes.extend(ran.notes)
            return "limits.processes" in "".join(notes)

        eventually(told)
        assert "an earlier command" in "".join(notes) and "greedy.py" in "".join(notes)
        eventually(lambda: "greedy" not in live.works("ps -eo args | grep '^python3' || true"))
        assert "sleep 77" in live.works("ps -eo args | grep ^sleep")


def test_the_shell_that_started_a_swarm_is_spared(world):
    limit(world, processes=40)
    done = world.run(f"set -m; bash -c '{SWARM.format(120, 30)}'; echo spared")
    assert "spared" in done.stdout and "limits.processes" in done.stdout and done.returncode


def test_by_default_there_is_a_ceiling_far_above_a_build(world):
    done = world.run(f"{SWARM.format(300, 1)}; ulimit -Hu; cat /proc/sys/kernel/pid_max")
    assert done.returncode == 0
    ceiling = max(4096, 128 * os.cpu_count()) + 400
    tasks, numbers = map(int, done.stdout.split())
    kernel = tuple(map(int, os.uname().release.split(".")[:2]))
    assert tasks <= ceiling or kernel < (5, 14)
    if os.getuid() == 0 and kernel >= (6, 14) and os.access("/proc/sys/kernel/pid_max", os.W_OK):
        assert numbers <= 2 * ceiling


def test_memory_is_summed_and_the_largest_process_goes(world):
    limit(world, memoryMB=150)
    with Live(world) as live:
        live.works(hog(90, 0.4))
        live.works(f"{hog(50)} >/dev/null 2>&1 & {until('full-50')}")
        ran = live.run(f"{hog(120)} | cat")  # the pipeline's own status is 0
        assert ran.status == 137 and "pinfold.limits.memoryMB is 150" in said(ran)
        assert "(50 << 20)" in live.works("ps -eo args | grep ^python3")


def test_memory_that_forks_share_counts_once(world):
    limit(world, memoryMB=150)
    code = "import os, time; x = b'x' * (80 << 20); os.fork(); os.fork(); time.sleep(0.8)"
    assert world.run(f'python3 -c "{code}"').returncode == 0


def test_shared_mappings_count(world):
    limit(world, memoryMB=60)
    world.write("mapped.py", MAPPED)
    done = world.run("python3 mapped.py")
    assert done.returncode and "limits.memoryMB" in done.stdout


@pytest.mark.parametrize(
    "line", ["node -e 'setTimeout(() => 0, 300)'", "java -version", "go version"]
)
def test_runtimes_that_reserve_much_start_under_a_memory_limit(world, line):
    if not shutil.which(program := line.split()[0]) or world.call(["sh", "-c", line]).returncode:
        pytest.skip(f"needs {program}")
    limit(world, memoryMB=200)
    done = world.run(line)
    assert done.returncode == 0, done.stdout


def test_a_change_of_settings_reaches_the_next_command_and_running_jobs(world):
    with Live(world) as live:
        live.works(f"head -c 2000000 /dev/zero >a; {hog(100)} >/dev/null 2>&1 &")
        limit(world, memoryMB=60, fileSizeMB=1)
        eventually(lambda: "limits.memoryMB" in said(live.run("true")))
        live.fails("head -c 2000000 /dev/zero >b")
        limit(world, memoryMB=600, fileSizeMB=3)
        live.works(f"head -c 2000000 /dev/zero >b; {hog(100, 0.3)}")


@pytest.mark.parametrize(
    "script",
    [
        "head -c SIZE /dev/zero >file 2>/dev/null",
        "head -c SIZE /dev/zero >file; exit 1",
        "python3 -c \"open('file', 'wb', 0).truncate(SIZE)\"",
        "touch file; python3 -c \"import os; os.truncate('file', SIZE)\"",  # the broker's call
    ],
)
def test_a_file_stops_at_the_limit(world, script):
    limit(world, fileSizeMB=1)
    assert world.run(script.replace("SIZE", str(1 << 20))).stdout == ""
    assert world.path("file").stat().st_size == 1 << 20
    done = world.run(script.replace("SIZE", str(3 << 20)))
    assert done.returncode and done.stdout.count("pinfold.limits.fileSizeMB") == 1
    assert world.path("file").stat().st_size <= 1 << 20


def test_a_larger_file_can_still_be_read_and_cut(world):
    limit(world, fileSizeMB=1)
    world.write("big", "x" * (3 << 20))
    done = world.run("wc -c <big; python3 -c \"import os; os.truncate('big', 2 << 20)\"")
    assert (done.returncode, done.stdout) == (0, f"{3 << 20}\n")
    assert world.path("big").stat().st_size == 2 << 20


def test_a_command_cannot_raise_its_limits(world):
    limit(world, fileSizeMB=1, processes=50)
    assert world.run("ulimit -f 100 && ulimit -u 40").returncode == 0
    assert world.run("ulimit -f 9000 || ulimit -u 9000").returncode


def test_the_kernel_would_kill_commands_first_and_not_the_session(world):
    ours = Path("/proc/self/oom_score_adj").read_text()
    with Live(world) as live:
        assert live.works("cat /proc/self/oom_score_adj") == "1000\n"
        assert Path(f"/proc/{live.pid}/oom_score_adj").read_text() == ours


def test_no_thread_wakes_while_nothing_runs(world):
    limit(world, memoryMB=500)
    with Live(world) as live:

        def switches():
            files = Path(f"/proc/{live.pid}/task").glob("*/status")
            return [line for f in files for line in f.read_text().split("\n") if "ctxt" in line]

        def stays_asleep():
            before = switches()
            world.host("sleep 0.7")
            return switches() == before

        live.works("sleep 0.3")
        eventually(stays_asleep)
