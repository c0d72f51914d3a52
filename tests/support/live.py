"""One session that lasts for several commands, as under Claude Code, but without it."""

import json
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace


@dataclass
class Ran:
    status: int
    output: str
    notes: list


class Refused(Exception):
    pass


class Live:
    def __init__(self, world):
        self.world = world
        self._notes = []
        driver = Path(__file__).with_name("driver.py")
        self.process = subprocess.Popen(
            [*world.wrapper, sys.executable, "-I", driver],
            cwd=world.project,
            env=world.env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.pid = int(self.process.stdout.readline())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate(timeout=60)

    def ask(self, *request):
        print(json.dumps(request), file=self.process.stdin, flush=True)
        reply = json.loads(self.process.stdout.readline())
        if "error" in reply:
            raise Refused(reply["error"])
        return reply["result"]

    def run(self, script):
        """It must start: a dead sandbox passes no test."""
        ran = Ran(**self.ask("run", f"echo started\n{script}"))
        assert ran.output.startswith("started\n"), ran
        ran.output = ran.output.removeprefix("started\n")
        self._notes += ran.notes
        return ran

    def told(self):
        """The notes that commands have got since this was last asked."""
        notes, self._notes = self._notes, []
        return "\n".join(notes)

    def works(self, script):
        ran = self.run(script)
        assert ran.status == 0, ran
        return ran.output

    def fails(self, script):
        ran = self.run(script)
        assert ran.status != 0, f"`{script}` should have failed: {ran}"
        return ran.output

    def holds(self, script):
        """It succeeds, and what it wrote is held."""
        ran = self.run(script)
        assert ran.status == 0 and "pinfold: held" in "".join(ran.notes), ran

    def may(self, action, name):
        """The file tools' answer."""
        return self.ask("judge", action, [str(self.world.path(name))])[0]


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def until(name):
    """Shell text that waits for a file to exist."""
    return f"until [ -e {name} ]; do sleep 0.02; done"


def descendants(pid):
    """Linux only."""
    try:
        files = list(Path(f"/proc/{pid}/task").glob("*/children"))
        children = [int(child) for file in files for child in file.read_text().split()]
    except OSError:
        return []
    return [p for child in children for p in (child, *descendants(child))]


def command_lines(pid, file="cmdline"):
    """Of its descendants, without those that end meanwhile. "comm" gives names. Linux only."""
    lines = {}
    for each in descendants(pid):
        with suppress(FileNotFoundError, ProcessLookupError):
            lines[each] = Path(f"/proc/{each}/{file}").read_text()
    return lines


def sandbox_processes(lines):
    """The keeper and its forks, which it starts in this order."""
    pids = sorted(pid for pid, line in lines.items() if "keeper" in line)
    return SimpleNamespace(
        **dict(zip(("keeper", "broker", "runner", "tracer"), pids, strict=False))
    )


def running(pid):
    """Linux only."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False
