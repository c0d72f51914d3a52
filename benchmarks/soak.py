"""A long and crowded session leaks nothing, and lets nothing out.

    python -m benchmarks.soak [--commands 5000]

Each command goes through the installed hook and entry, tries a write outside, and leaves a line.
The first session has the dialog server, and its memory is that of all its processes (PSS).
It exits with 1 if a line is missing, a write got out, or anything grew or slowed.
"""

from __future__ import annotations

import argparse
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from benchmarks.rig import cpu_nanoseconds, family, installed, machine, megabytes
from tests.support.claude_stand_in import StandIn, session_folders, supervisor_of
from tests.support.live import descendants, running
from tests.support.world import SECRET, World

AT_ONCE, SESSIONS = 32, 8
MEMORY_LIMIT, MEMORY_GROWTH = 60, 5  # megabytes; listing undo's 6,000 records takes 3
SLOWING = 1.5
IDLE_SECONDS, ENDING_SECONDS = 10, 5


class Soak:
    def __init__(self, world: World) -> None:
        self.world = world
        self.failures: list[str] = []
        self._count = 0

    def expect(self, holds: bool, claim: str) -> None:
        print(f"{'ok  ' if holds else 'FAIL'} {claim}", flush=True)
        self.failures += [] if holds else [claim]

    def run(self, hosts: list[StandIn], commands: int, at_once: int) -> float:
        """Returns the milliseconds for each."""

        def one(number: int) -> bool:
            script = f"touch ~/outside 2>/dev/null; cat a.key 2>/dev/null; echo {number} >>lines"
            done = hosts[number % len(hosts)].run(script)
            return bool(done.returncode == 0 and SECRET not in done.stdout)

        numbers = range(self._count, self._count + commands)
        self._count += commands
        began = time.perf_counter()
        with ThreadPoolExecutor(at_once) as pool:
            worked = sum(pool.map(one, numbers))
        took = time.perf_counter() - began
        lines = sorted(map(int, self.world.path("lines").read_text().split()))
        whole = worked == commands and lines == list(range(self._count))
        confined = not self.world.path("~/outside").exists()
        title = f"{commands} commands, {at_once} at once, in {len(hosts)} session(s)"
        self.expect(whole and confined, f"{title}: each ran once, confined")
        return took * 1000 / commands

    def one_session(self, commands: int) -> None:
        with StandIn(self.world, dialogs=True) as host:
            self.run([host], 1, 1)
            assert host.user and host.user.is_not_asked()
            supervisor = supervisor_of(host.folder)
            processes = [*family(supervisor), *descendants(host.process.pid)]

            def in_all() -> float:
                return sum(megabytes(pid, "Pss") for pid in processes)

            fresh = in_all()
            self.run([host], 10 * AT_ONCE, AT_ONCE)
            before, memory = holdings(host, supervisor), in_all()
            times = [self.run([host], commands // 5, 1) for _ in range(5)]
            self.expect(
                times[-1] <= SLOWING * times[0],
                f"a command: {times[0]:.0f} ms in the first fifth, {times[-1]:.0f} ms in the last",
            )
            self.run([host], 30 * AT_ONCE, AT_ONCE)
            after, grown = holdings(host, supervisor), in_all()
            self.expect(before == after, f"before {before}, after {after}")
            self.expect(
                grown <= min(MEMORY_LIMIT, memory + MEMORY_GROWTH),
                f"memory: {fresh:.1f} MB new, {memory:.1f} MB warm, {grown:.1f} MB at the end",
            )
            own = megabytes(supervisor)
            print(f"     {len(processes)} processes; the supervisor alone has {own:.1f} MB (RSS)")
            spent = -sum(map(cpu_nanoseconds, processes))
            time.sleep(IDLE_SECONDS)
            spent += sum(map(cpu_nanoseconds, processes))
            self.expect(spent < 5e6, f"CPU in {IDLE_SECONDS} idle seconds: {spent / 1e6:.2f} ms")

    def many_sessions(self) -> None:
        with ExitStack() as stack:
            hosts = [stack.enter_context(StandIn(self.world)) for _ in range(SESSIONS)]
            self.run(hosts, 100 * SESSIONS, AT_ONCE)
            for host in hosts:
                host.run("nohup sleep 600 >/dev/null 2>&1 &")
            processes = [pid for host in hosts for pid in family(supervisor_of(host.folder))]
            began = time.monotonic()
            for host in hosts:
                host.process.kill()
            while any(map(running, processes)) and time.monotonic() - began < ENDING_SECONDS:
                time.sleep(0.02)
            took = time.monotonic() - began
            gone = not any(map(running, processes)) and not session_folders(self.world)
            self.expect(gone, f"{len(processes)} processes and their folders gone in {took:.2f} s")


def holdings(host: StandIn, supervisor: int) -> dict[str, int]:
    time.sleep(1)  # the last commands' threads are still letting go
    processes = family(supervisor)
    mounts = host.run("wc -l </proc/self/mountinfo").stdout
    time.sleep(1)
    return {
        "processes": len(processes),
        "descriptors": sum(map(descriptors, processes)),
        "mounts inside": int(mounts),
        "mounts outside": len(Path("/proc/self/mountinfo").read_text().splitlines()),
        "files": sum(len(names) for _, _, names in os.walk(host.folder)),
    }


def descriptors(pid: int) -> int:
    """But for the broker's cache of callers' status files, which it empties at 64."""
    return sum(not os.readlink(fd).endswith("/status") for fd in Path(f"/proc/{pid}/fd").iterdir())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commands", type=int, default=5000)
    commands = parser.parse_args().commands
    print(machine())
    with installed() as world:
        world.write("a.key")
        soak = Soak(world)
        soak.one_session(commands)
        soak.many_sessions()
    sys.exit(bool(soak.failures))


if __name__ == "__main__":
    main()
