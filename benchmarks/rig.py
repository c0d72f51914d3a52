"""A throwaway home with this checkout installed in it, and ways to look at its processes."""

from __future__ import annotations

import os
import platform
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.support.claude import trust
from tests.support.installing import as_a_new_user, clone
from tests.support.live import descendants
from tests.support.world import World, remove_world

DENIED = ["**/.env", "**/*.key"]


@contextmanager
def installed() -> Iterator[World]:
    """pinfold is installed as a user would, and enabled in the project."""
    base = Path(tempfile.mkdtemp(prefix="pf-bench-", dir="/var/tmp"))
    try:
        world = World(base)
        as_a_new_user(world)
        world.sandbox("project", filesystem={"denyRead": DENIED})
        world.host("git add -A; git commit -qm settings")
        world.host(f"{clone(world)}/install.sh && pinfold enable --yes", timeout=600)
        trust(world.env, world.project)
        yield world
    finally:
        remove_world(base)


def machine() -> str:
    info = Path("/proc/cpuinfo").read_text()
    model = info.partition("model name")[2].partition("\n")[0].strip("\t: ")
    bwrap = subprocess.check_output(["bwrap", "--version"], text=True).strip()
    return (
        f"{os.cpu_count()} x {model}, Linux {platform.release()}, "
        f"Python {platform.python_version()}, {bwrap}"
    )


def family(pid: int) -> list[int]:
    return [pid, *descendants(pid)]


def megabytes(pid: int, field: str = "Rss") -> float:
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:")) / 1024


def cpu_nanoseconds(pid: int) -> int:
    tasks = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(task.read_text().split()[0]) for task in tasks)


def childrens_cpu_nanoseconds(pid: int) -> int:
    """Of those that it has waited for."""
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[13:15]
    return sum(map(int, ticks)) * 10**9 // os.sysconf("SC_CLK_TCK")
