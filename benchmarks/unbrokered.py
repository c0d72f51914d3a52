"""What undo without the broker adds to a call in a large project, against a small one.

    python -m benchmarks.unbrokered [--files 100000] [--rounds 40]

The times are a session's own, without Claude Code's, which would add the same to both.
"""

from __future__ import annotations

import argparse
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks.calls import FILES_PER_FOLDER, medians, show
from benchmarks.rig import machine, megabytes
from tests.support.live import Live
from tests.support.undoing import store
from tests.support.world import World, remove_world


def project(base: Path, count: int) -> World:
    world = World(base)
    world.settings("user", {"pinfold": {"broker": False}})
    for number in range(count):
        world.write(f"data/{number // FILES_PER_FOLDER}/{number}", f"{number}\n")
    return world


def seconds(live: Live, script: str) -> float:
    began = time.perf_counter()
    live.works(script)
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=40)
    options = parser.parse_args()
    print(machine())
    with ExitStack() as stack:
        base = Path(tempfile.mkdtemp(prefix="pf-bench-", dir="/var/tmp"))
        stack.callback(remove_world, base)
        worlds = {
            "small": project(base / "small", 10),
            "large": project(base / "large", options.files),
        }
        with Live(worlds["large"]) as live:
            show(
                "The first call, which waits for the copy", {"large": seconds(live, "true") * 1000}
            )
        assert len([*(store(worlds["large"]) / "shadow").glob("c*/*")]) >= options.files
        sessions = {name: stack.enter_context(Live(world)) for name, world in worlds.items()}
        for title, script, rounds in (
            ("A later session's first call", "true", 1),
            ("A call that changes nothing", "true", options.rounds),
            ("A call that changes one file", "echo more >>README.md", options.rounds),
        ):
            got = medians(
                {name: partial(seconds, s, script) for name, s in sessions.items()}, rounds
            )
            show(title, got, f"large / small: {got['large'] / got['small']:.2f}")
        print("Memory (MB):", *(f"{name} {megabytes(s.pid):.0f}" for name, s in sessions.items()))


if __name__ == "__main__":
    main()
