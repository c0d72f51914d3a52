"""How long a review of 2,000 calls and 10,000 files takes: python -m benchmarks.review"""

from __future__ import annotations

import tempfile
import time
from pathlib import Path

from benchmarks.rig import machine
from tests.support.live import Live
from tests.support.world import World, remove_world

CALLS = 2000


def work(world: World) -> None:
    """Each call rewrites two committed files, adds two, and removes one."""
    for call in range(CALLS):
        for name in "abc":
            world.write(f"src/{call % 50}/{name}{call}.py", f"x = {call}\n" * 40)
    world.host("git add -A; git commit -qm files")
    with Live(world) as live:
        for call in range(CALLS):
            written = f"for name in a b d e; do echo y = {call} >${{name}}{call}.py; done"
            live.works(f"cd src/{call % 50}; {written}; rm c{call}.py")


def main() -> None:
    world = World(Path(tempfile.mkdtemp(prefix="pf-bench-", dir="/var/tmp")))
    try:
        work(world)
        print(machine())
        for options in ((), ("--json",), ("--diff",), ("--html", str(world.base / "page.html"))):
            began = time.monotonic()
            assert world.pinfold("review", *options).returncode == 0
            print(f"review {' '.join(options[:1]):6}  {time.monotonic() - began:.2f} s")
        print(f"the page has {(world.base / 'page.html').stat().st_size / 1e6:.1f} MB")
    finally:
        remove_world(world.base)


if __name__ == "__main__":
    main()
