"""What a tool call costs: with no sandbox, Claude Code's own, pinfold and sandbox-runtime.

    python -m benchmarks.calls --srt PATH [--files 100000]

The rivals take turns, call by call, so that a busy machine slows them alike.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path

from benchmarks.rig import (
    DENIED,
    childrens_cpu_nanoseconds,
    cpu_nanoseconds,
    family,
    installed,
    machine,
)
from tests.support.claude import Claude, trust
from tests.support.claude_stand_in import session_folders, supervisor_of
from tests.support.world import World

Timer = Callable[[], float]
FILES_PER_FOLDER = 100
LARGE_BYTES = 5_000_000
_WITHOUT_LOCAL = ["--setting-sources", "user,project"]
_IMPORTS = """
import gc, os; gc.disable()
import sandbox_core.cli.terminal.confined_run, sandbox_core.confine.linux.linux_sandbox
import sandbox_core.egress.gateway, platformdirs; os._exit(0)
"""


def medians(timers: Mapping[str, Timer], rounds: int) -> dict[str, float]:
    """In milliseconds."""
    taken: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(rounds):
        for name, timer in timers.items():
            taken[name].append(timer() * 1000)
            time.sleep(0.05)  # one rival's tidying up must not land in the next one's turn
    return {name: statistics.median(times) for name, times in taken.items()}


def show(title: str, figures: Mapping[str, float], note: str = "") -> None:
    listed = ", ".join(f"{name} {value:.1f}" for name, value in figures.items())
    print(f"{title} (ms): {listed}{note and f'; {note}'}", flush=True)


@cache
def launchers(world: World) -> dict[str, Callable[..., Claude]]:
    """The same project for each, from a home of its own."""
    found = {}
    for name in ("none", "built-in"):
        other = World(world.base / name)
        other.sandbox("user", enabled=name == "built-in", failIfUnavailable=True)
        env = {**world.env, "HOME": str(other.home)}
        trust(env, world.project)
        found[name] = partial(Claude, world.project, env, plugin=None, arguments=_WITHOUT_LOCAL)
    return {**found, "pinfold": partial(Claude, world.project, world.env, plugin=None)}


def call(claude: Claude, tool: str, **tool_input: object) -> float:
    result = claude.call(tool, **tool_input)
    assert not result.failed, result.text
    return float(result.seconds)


def program(world: World, *argv: str | Path) -> float:
    began = time.perf_counter()
    subprocess.run(argv, cwd=world.project, env=world.env, check=True, stdin=subprocess.DEVNULL)
    return time.perf_counter() - began


def installed_python(world: World) -> Path:
    (python,) = world.path("~/.local/share/pinfold/venvs").glob("*/bin/python")
    return python


def commands(world: World, rounds: int) -> None:
    with ExitStack() as stack:
        sessions = {name: stack.enter_context(new()) for name, new in launchers(world).items()}
        timers = {name: partial(call, s, "Bash", command="true") for name, s in sessions.items()}
        medians(timers, 2)
        assert sessions["pinfold"].bash("touch ~/outside").failed
        before = spent(world, sessions)
        got = medians(timers, rounds)
        after = spent(world, sessions)
    share = (got["pinfold"] - got["none"]) / (got["built-in"] - got["none"])
    show("Bash call", got, f"added, pinfold / built-in: {share:.2f}")
    show("  Its CPU", {name: (after[name] - before[name]) / rounds / 1e6 for name in after})


def spent(world: World, sessions: Mapping[str, Claude]) -> dict[str, int]:
    """Nanoseconds of CPU so far."""
    plain, confined = (sessions[name].process.pid for name in ("none", "pinfold"))
    (folder,) = (f for f in session_folders(world) if f.name.startswith(f"{confined}@"))
    supervisor, *helpers = family(supervisor_of(folder))
    return {
        "Claude Code alone": cpu_nanoseconds(plain),
        "its shell": childrens_cpu_nanoseconds(plain),
        "Claude Code with pinfold": cpu_nanoseconds(confined),
        "gate and entry": childrens_cpu_nanoseconds(confined),
        "supervisor": cpu_nanoseconds(supervisor),
        "broker and runner": sum(map(cpu_nanoseconds, helpers)),
        "confined shell": sum(map(childrens_cpu_nanoseconds, helpers)),
    }


def first_command(world: World, rounds: int) -> None:
    def timer(new: Callable[[], Claude], whole: bool) -> float:
        began = time.perf_counter()
        with new() as claude:
            alone = call(claude, "Bash", command="true")
            launched = time.perf_counter() - began
            claude.finish()  # Clearing up after a kill would slow the next launch.
        return launched if whole else alone

    for title, whole in (("First command", False), ("Launch to first result", True)):
        timers = {name: partial(timer, new, whole) for name, new in launchers(world).items()}
        got = medians(timers, rounds)
        show(title, got, f"pinfold / built-in: {got['pinfold'] / got['built-in']:.2f}")


def file_tools(world: World, rounds: int) -> None:
    elsewhere = world.path("~/work/not-opted-in")
    elsewhere.mkdir()
    trust(world.env, elsewhere)
    rivals = dict(launchers(world))
    rivals["not opted in"] = partial(Claude, elsewhere, world.env, plugin=None)
    hook = {"type": "command", "command": "/bin/sh", "args": ["-c", ":"]}
    idle = ["--settings", json.dumps({"hooks": {"PreToolUse": [{"hooks": [hook]}]}})]
    rivals["empty-hook"] = partial(rivals["none"], arguments=[*_WITHOUT_LOCAL, *idle])
    del rivals["built-in"]
    numbers = iter(range(10**9))

    def read(claude: Claude, file: Path) -> float:
        file.write_text(f"{next(numbers)} old\n")  # an unchanged file is not read again
        return call(claude, "Read", file_path=str(file))

    def edit(claude: Claude, file: Path) -> float:
        read(claude, file)
        return call(claude, "Edit", file_path=str(file), old_string="old", new_string="new")

    with ExitStack() as stack:
        sessions = {name: stack.enter_context(new()) for name, new in rivals.items()}
        files = {n: (elsewhere if " " in n else world.project) / "note.txt" for n in sessions}
        for title, timer in (("Read call", read), ("Edit call", edit)):
            got = medians({n: partial(timer, s, files[n]) for n, s in sessions.items()}, rounds)
            show(title, got, f"added by pinfold: {got['pinfold'] - got['none']:.1f}")
    python = installed_python(world)
    bare = {
        "python -c ''": partial(program, world, python, "-c", ""),
        "python -I -S -c ''": partial(program, world, python, "-I", "-S", "-c", ""),
    }
    show("For scale", medians(bare, rounds))


def long_inputs(world: World, rounds: int) -> None:
    numbers, content = iter(range(10**9)), f"{'x' * 79}\n" * (LARGE_BYTES // 80)

    def write(new: Callable[[], Claude]) -> float:
        # Each gets a session of its own, since every later request would carry the content.
        file = world.path(f"large-{next(numbers)}.txt")
        with new() as claude:
            call(claude, "Bash", command="true")
            taken = call(claude, "Write", file_path=str(file), content=content)
            claude.finish()
        file.unlink()
        return taken

    rivals = launchers(world)
    with rivals["pinfold"]() as claude:
        lines = {"plain": "cat README.md", "here-document": "cat <<E\nhello\nE"}
        timers = {name: partial(call, claude, "Bash", command=at) for name, at in lines.items()}
        got = medians(timers, rounds)
    show("A command", got, f"here-document / plain: {got['here-document'] / got['plain']:.2f}")
    timers = {name: partial(write, rivals[name]) for name in ("none", "pinfold")}
    got = medians(timers, max(rounds // 6, 1))
    show("A Write of 5 MB", got, f"pinfold / none: {got['pinfold'] / got['none']:.2f}")


def wrappers(world: World, srt: Path, rounds: int) -> None:
    files = {"denyRead": DENIED, "allowWrite": ["."], "denyWrite": []}
    settings = {"network": {"allowedDomains": [], "deniedDomains": []}, "filesystem": files}
    world.write("~/.srt-settings.json", json.dumps(settings))
    pinfold = world.path("~/.local/bin/pinfold")
    timers = {
        "srt true": partial(program, world, srt, "true"),
        "pinfold run -- true": partial(program, world, pinfold, "run", "--", "true"),
        "its imports alone": partial(program, world, installed_python(world), "-I", "-c", _IMPORTS),
    }
    got = medians(timers, rounds)
    show("One program", got, f"pinfold / srt: {got['pinfold run -- true'] / got['srt true']:.2f}")


def fill(project: Path, files: int) -> None:
    for number in range(files // FILES_PER_FOLDER):
        folder = project / f"src/{number // 100}/{number}"
        folder.mkdir(parents=True)
        for name in range(FILES_PER_FOLDER):
            (folder / f"{name}.py").touch()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--srt", type=Path, help="sandbox-runtime's program")
    parser.add_argument(
        "--files", type=int, default=0, help="time Bash calls in so large a project"
    )
    parser.add_argument("--rounds", type=int, default=60)
    options = parser.parse_args()
    print(machine())
    with installed() as world:
        fill(world.project, options.files)
        commands(world, options.rounds)
        if options.files:
            first_command(world, 1)
            return
        first_command(world, max(options.rounds // 6, 1))
        file_tools(world, options.rounds)
        long_inputs(world, options.rounds)
        if options.srt:
            wrappers(world, options.srt.resolve(), max(options.rounds // 3, 1))


if __name__ == "__main__":
    main()
