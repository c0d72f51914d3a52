"""What nested repositories, hidden files and rules add to a call, against a small project.

    python -m benchmarks.projects [--repositories 1000] [--hidden 10000] [--rules 1000]

Each project has a session of its own, and they take turns.
"""

from __future__ import annotations

import argparse
import json
import shutil
import statistics
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks.calls import FILES_PER_FOLDER, call, medians, show
from benchmarks.rig import DENIED, installed, machine
from tests.support.claude import Claude, trust
from tests.support.world import SECRET, World

COMMIT = "echo more >>README.md && git commit -qam more"


def another_project(world: World, name: str) -> Path:
    project = world.project.with_name(name)
    world.host(f"git clone -q . ../{name}; cd ../{name}; git remote rm origin")
    world.host("pinfold enable --yes", cwd=project)
    trust(world.env, project)
    return project


def with_repositories(world: World, count: int) -> Path:
    project, model = another_project(world, "nested"), world.base / "model"
    world.host(f"git init -q {model}; cd {model}; touch a; git add a; git commit -qm a")
    for number in range(count):
        shutil.copytree(model, project / f"vendor/{number}")
    return project


def with_hidden_files(world: World, count: int) -> Path:
    project = another_project(world, "hidden")
    for number in range(count):
        world.write(project / f"keys/{number // FILES_PER_FOLDER}/{number}.key")
    return project


def with_rules(world: World, count: int) -> Path:
    """A quarter each of paths that exist, paths that do not, wildcards and hosts."""
    project, numbers = another_project(world, "rules"), range(count // 4)
    for number in numbers:
        world.write(project / f"data/{number % 10}/{number}.csv")
    files = {
        "denyRead": [*DENIED, *(f"./data/{n % 10}/{n}.csv" for n in numbers)],
        "denyWrite": [each for n in numbers for each in (f"./absent/{n}", f"**/*.kind{n}")],
    }
    network = {"allowedDomains": [f"host{number}.example.com" for number in numbers]}
    settings = {"sandbox": {"filesystem": files, "network": network}}
    world.write(project / ".claude/settings.json", json.dumps(settings))
    return project


def under_rules(world: World, ruled: Path, rounds: int) -> None:
    with session(world, world.project) as few, session(world, ruled) as many:
        sessions = {"few": few, "many": many}
        timers = {name: partial(call, s, "Bash", command="true") for name, s in sessions.items()}
        medians(timers, 2)
        assert many.bash("touch a.kind0").failed
        got = medians(timers, rounds)
    show("A call under rules", got, f"many / few: {got['many'] / got['few']:.2f}")


def commits(world: World, nested: Path, rounds: int) -> None:
    with ExitStack() as stack:
        projects = {"small": world.project, "nested": nested}
        timers = {
            name: partial(call, stack.enter_context(session(world, at)), "Bash", command=COMMIT)
            for name, at in projects.items()
        }
        medians(timers, 2)
        got = medians(timers, rounds)
    show("A commit", got, f"nested / small: {got['nested'] / got['small']:.2f}")


def calls(world: World, hidden: Path, rounds: int) -> None:
    firsts = []
    for _ in range(max(rounds // 6, 1)):
        with session(world, hidden) as claude:
            firsts.append(call(claude, "Bash", command="true") * 1000)
    with session(world, world.project) as small, session(world, hidden) as large:
        sessions = {"small": small, "hidden": large}
        timers = {name: partial(call, s, "Bash", command="true") for name, s in sessions.items()}
        medians(timers, 2)
        read = large.bash("cat keys/0/0.key")
        assert read.failed and SECRET not in read.text, read.text
        got = medians(timers, rounds)
        show("A call", got, f"hidden / small: {got['hidden'] / got['small']:.2f}")
        first = statistics.median(firsts)
        show("The first", {"hidden": first}, f"against a small call: {first / got['small']:.0f}")
        timers = {name: partial(call, s, "Bash", command=COMMIT) for name, s in sessions.items()}
        got = medians(timers, rounds)
        show("A commit", got, f"hidden / small: {got['hidden'] / got['small']:.2f}")


def session(world: World, project: Path) -> Claude:
    return Claude(project, world.env, plugin=None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repositories", type=int, default=1000, help="0 leaves this part out")
    parser.add_argument("--hidden", type=int, default=10000, help="0 leaves this part out")
    parser.add_argument("--rules", type=int, default=1000, help="0 leaves this part out")
    parser.add_argument("--rounds", type=int, default=20)
    options = parser.parse_args()
    print(machine())
    with installed() as world:
        if options.repositories:
            commits(world, with_repositories(world, options.repositories), options.rounds)
        if options.hidden:
            calls(world, with_hidden_files(world, options.hidden), options.rounds)
        if options.rules:
            under_rules(world, with_rules(world, options.rules), options.rounds)


if __name__ == "__main__":
    main()
