"""What the broker costs the work that people really do, as ratios to no sandbox.

    python -m benchmarks.writes [--rounds 7] [--without-undo] [--without-tracer] [NAME ...]

The packages are fetched once, with your own npm and pip settings. The timed installs are offline.
Each piece of work is timed from inside its shell, and the rivals take turns. What pinfold does
once the command has ended, such as sealing undo's record, is given beside it.
"""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks.rig import DENIED, machine
from tests.support.live import Live
from tests.support.reduced import NO_PTRACE
from tests.support.world import World, remove_world

NPM_PACKAGES = "eslint@8.57.0 express@4.19.2 typescript@5.4.5 webpack@5.91.0"
PIP_PACKAGES = "flask==3.0.3 pytest==8.2.0 requests==2.32.3 rich==13.7.1"
TIMED = "set -e; cd {0}; sync; a=$(date +%s%N); {{ {1}; }} >/dev/null; echo $a $(date +%s%N)"


class Work(NamedTuple):
    prepare: Callable[[World, Path], object]
    before: str  # each round, untimed
    timed: str


def fetch(script: str) -> Callable[[World, Path], object]:
    return lambda _, folder: subprocess.run(
        script, shell=True, cwd=folder, check=True, capture_output=True
    )


def tree(files: int, then: str = ":") -> Callable[[World, Path], object]:
    def prepare(world: World, folder: Path) -> None:
        for number in range(files):
            world.write(folder / f"src/{number // 50}/{number}.txt", f"line {number}\n" * 200)
        world.host(then, cwd=folder)

    return prepare


def c_project(world: World, folder: Path) -> None:
    for number in range(60):
        body = (f'int f{number}_{n}(int x) {{ return printf("%d", x * {n}); }}' for n in range(30))
        world.write(folder / f"{number}.c", "\n".join(("#include <stdio.h>", *body)))
    world.write(folder / "main.c", "int main(void) { return 0; }")
    world.write(folder / "Makefile", "CFLAGS=-O2\nmain: $(patsubst %.c,%.o,$(wildcard *.c))\n")


NPM = "npm --cache .npm --no-audit --no-fund --ignore-scripts --no-omit-lockfile-registry-resolved"
PIP = f"{sys.executable} -m pip --disable-pip-version-check -q"
WORK = {
    "venv": Work(tree(0), "rm -rf .venv", f"{sys.executable} -m venv .venv"),
    "npm ci": Work(
        fetch(f"echo {{}} >package.json; {NPM} install {NPM_PACKAGES}"),
        "rm -rf node_modules", f"{NPM} ci --offline",
    ),
    "pip install": Work(
        fetch(f"{PIP} download -d wheels {PIP_PACKAGES}"),
        "rm -rf site",
        f"{PIP} install --no-index -f wheels -I --prefix site {PIP_PACKAGES} 2>&1",
    ),
    "C build": Work(c_project, "rm -f *.o main", "make -j2"),
    "forks": Work(tree(0), ":", "for i in $(seq 1000); do /bin/true; done"),
    "checkout": Work(
        tree(5000, "git init -q; git add -A; git commit -qm all"),
        "rm -rf src", "git checkout -q .",
    ),
    "rm -rf": Work(tree(10_000), "cp -r src copy", "rm -rf copy"),
    "reads": Work(tree(10_000), ":", "for i in 1 2 3 4 5; do grep -rc absent src || :; done"),
}  # fmt: skip


def measure(world: World, live: Live, name: str, rounds: int) -> None:
    work, folder = WORK[name], world.path(name.split()[0])
    folder.mkdir()
    work.prepare(world, folder)
    script = TIMED.format(folder, work.timed)
    rivals = {"none": lambda: world.host(script).stdout, "pinfold": lambda: live.works(script)}
    taken: dict[str, list[float]] = {rival: [] for rival in rivals}
    afterwards = []
    for _ in range(rounds):
        for rival, run in rivals.items():
            world.host(work.before, cwd=folder)  # outside, or undo would know the files already
            start, end = map(int, run().split()[-2:])
            taken[rival].append((end - start) / 1e6)
        afterwards.append((time.time_ns() - end) / 1e6)
    plain, confined = (statistics.median(times) for times in taken.values())
    ratio = f"{confined / plain:.2f}, then {statistics.median(afterwards):.0f} ms"
    print(f"{name}: no sandbox {plain:.0f} ms, pinfold {confined:.0f} ms, {ratio}", flush=True)
    world.host(f"rm -rf {folder}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(WORK))
    parser.add_argument("--without-undo", action="store_true")
    parser.add_argument("--without-tracer", action="store_true")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    print(machine())
    base = Path(tempfile.mkdtemp(prefix="pf-bench-", dir="/var/tmp"))
    try:
        world = World(base)
        world.sandbox("project", filesystem={"denyRead": DENIED})
        world.settings("user", {"pinfold": {"undo": {"enabled": not options.without_undo}}})
        world.wrapper = NO_PTRACE if options.without_tracer else []
        with Live(world) as live:
            live.fails("touch .bashrc")  # only the broker refuses a name that does not exist
            for name in options.names or WORK:
                measure(world, live, name, options.rounds)
    finally:
        remove_world(base)


if __name__ == "__main__":
    main()
