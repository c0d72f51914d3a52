"""What pinfold's own commands take in a terminal.

    python -m benchmarks.verbs [--files 100000] [--rounds 10]

`status` and `why` are timed in a small project and in a large one, each with a session running.
"""

from __future__ import annotations

import argparse
import subprocess
import time
from functools import partial
from pathlib import Path

from benchmarks.calls import call, fill, installed_python, medians, program, show
from benchmarks.projects import another_project, session
from benchmarks.rig import installed, machine
from tests.support.world import World


def verb(world: World, project: Path, *words: str) -> float:
    argv, began = [world.path("~/.local/bin/pinfold"), *words], time.perf_counter()
    subprocess.run(argv, cwd=project, env=world.env, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def the_help(world: World, rounds: int) -> None:
    timers = {
        "import click": partial(program, world, installed_python(world), "-c", "import click"),
        "pinfold --help": partial(verb, world, world.project, "--help"),
    }
    got = medians(timers, rounds)
    show("The help", got, f"ratio: {got['pinfold --help'] / got['import click']:.2f}")


def reports(world: World, large: Path, rounds: int) -> None:
    projects = {"small": world.project, "large": large}
    with session(world, world.project) as one, session(world, large) as other:
        for claude in (one, other):
            call(claude, "Bash", command="true")
        for words in (["status"], ["why", "read", "README.md"]):
            timers = {name: partial(verb, world, at, *words) for name, at in projects.items()}
            got = medians(timers, rounds)
            show(words[0], got, f"large / small: {got['large'] / got['small']:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=10)
    options = parser.parse_args()
    print(machine())
    with installed() as world:
        the_help(world, options.rounds)
        large = another_project(world, "large")
        fill(large, options.files)
        reports(world, large, options.rounds)


if __name__ == "__main__":
    main()
