"""What a whole session costs, from launch to exit, and which of its steps the time goes to.

    python -m benchmarks.session [--rounds 3]

Each session makes a venv in a fresh project of 2,000 files, and then reads, edits, compiles and
commits twelve times. The rivals take turns, session by session.
"""

from __future__ import annotations

import argparse
import statistics
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from benchmarks.calls import call, launchers, show
from benchmarks.rig import installed, machine
from tests.support.claude import Claude
from tests.support.world import World

_SOURCE = """
rm -rf src .venv; printf '.venv\\n__pycache__\\n' >.gitignore
for d in {1..20}; do mkdir -p src/m$d; for f in {1..100}; do echo x = 0 >src/m$d/f$f.py; done; done
git add src .gitignore; git commit -qm source
"""
_COMMANDS = {
    "grep": "grep -rl x {} | head -3",
    "compile": ".venv/bin/python -m compileall -q {}",
    "here-document": "cat > {}/notes.md <<'E'\nnotes\nE",
    "diff": "git diff --stat",
    "commit": "git add src && git commit -qm step",
}


def a_session(project: Path, new: Callable[[], Claude]) -> Counter[str]:
    """The seconds that each kind of step took in all."""
    taken: Counter[str] = Counter()
    began = time.perf_counter()
    with new() as claude:
        taken["venv"] = call(claude, "Bash", command="python3 -m venv .venv")
        taken["launch"] = time.perf_counter() - began - taken["venv"]
        for number in range(1, 13):
            for name in ("f1.py", "f2.py"):
                file = {"file_path": str(project / f"src/m{number}/{name}")}
                taken["Read"] += call(claude, "Read", **file)
                taken["Edit"] += call(claude, "Edit", **file, old_string="0", new_string="1")
            for step, command in _COMMANDS.items():
                taken[step] += call(claude, "Bash", command=command.format(f"src/m{number}"))
        claude.finish()
    taken["all"] = time.perf_counter() - began
    return taken


def sessions(world: World, rounds: int) -> None:
    taken: dict[str, list[Counter[str]]] = {name: [] for name in launchers(world)}
    for _ in range(rounds):
        for name, new in launchers(world).items():
            world.host(_SOURCE)
            taken[name].append(a_session(world.project, new))
    for step in taken["none"][0]:
        got = {n: statistics.median(each[step] for each in taken[n]) * 1000 for n in taken}
        show(step, got, f"added by pinfold: {got['pinfold'] - got['none']:.0f}")
    share = (got["pinfold"] - got["none"]) / (got["built-in"] - got["none"])
    print(f"Added to a session, pinfold / built-in: {share:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(machine())
    with installed() as world:
        sessions(world, options.rounds)


if __name__ == "__main__":
    main()
