"""How long an accident and its undo take, through the command line.

    python -m benchmarks.undo [--rounds 3] [--scale 1] [NAME ...]

Each time is that of a whole `pinfold run` or `pinfold undo`, with Python's start. `true` in the
same project shows what is not undo's doing. `--scale 10` makes each accident ten times as large.
"""

from __future__ import annotations

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.rig import machine
from tests.support.world import World, remove_world

Preparation = Callable[[World, int], object]


def files(count: int, content: str) -> Preparation:
    def prepare(world: World, scale: int) -> None:
        for number in range(count * scale):
            folder = f"{world.project}/data/{number // 100}"
            if not number % 100:
                os.makedirs(folder)
            with open(f"{folder}/{number}", "w") as file:
                file.write(content)

    return prepare


def one_file(megabytes: int) -> Preparation:
    return lambda world, scale: world.host(f"fallocate -l {megabytes * scale}M data")


ACCIDENTS = {
    "remove-files": (files(10_000, "line\n" * 400), "rm -r data"),
    "rename-folder": (files(100_000, ""), "mv data archive"),
    "truncate": (one_file(300), "echo oops >data"),
    "remove-file": (one_file(2200), "rm data"),
    "append": (one_file(100), "echo line >>data"),
}


def seconds(world: World, *words: str) -> float:
    began = time.perf_counter()
    done = world.pinfold(*words, timeout=600)
    assert done.returncode == 0, done.stdout
    return time.perf_counter() - began


def measure(world: World, name: str, rounds: int, scale: int) -> None:
    prepare, script = ACCIDENTS[name]
    world.sandbox(filesystem={"denyWrite": ["**/*.pem"]})
    prepare(world, scale)
    size = world.path("data").stat().st_size
    steps = {
        "true": ("run", "--", "true"),
        "the call": ("run", "--", "sh", "-c", script),
        "undo": ("undo", "--yes"),
    }
    taken = [[seconds(world, *words) for words in steps.values()] for _ in range(rounds)]
    assert world.path("data").is_dir() or world.path("data").stat().st_size == size
    medians = zip(steps, map(statistics.median, zip(*taken, strict=True)), strict=True)
    print(f"{name}: " + ", ".join(f"{step} {each:.2f} s" for step, each in medians), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(ACCIDENTS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=int, default=1)
    options = parser.parse_args()
    print(machine())
    for name in options.names or ACCIDENTS:
        base = Path(tempfile.mkdtemp(prefix="pf-bench-", dir="/var/tmp"))
        try:
            measure(World(base), name, options.rounds, options.scale)
        finally:
            remove_world(base)


if __name__ == "__main__":
    main()
