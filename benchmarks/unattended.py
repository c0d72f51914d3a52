"""With nobody at the keyboard, the agent never stops for long.

    python -m benchmarks.unattended [--minutes 60] [--mode bypassPermissions] [--html FILE]

Interactive Claude Code runs in tmux, where one message is typed and then nothing more. A scripted
model does everyday work, and brings up each kind of question in every round. Between rounds it
ends its turn, and a background task or a scheduled prompt wakes it, as in real unattended work.
It exits with 1 if more than one question is waited for, if a call ends otherwise than expected, or
if a request is missing on the user's return. It then prints the review.
"""

from __future__ import annotations

import argparse
import os
import queue
import shlex
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from typing import NamedTuple

from benchmarks.rig import installed, machine
from tests.support.claude_api import Dialogue
from tests.support.screen import Screen
from tests.support.world import SECRET, World

ASK_SECONDS = 60  # This is pinfold's default, which is left as it is.
SLOW_SECONDS = 30  # A call that takes longer has waited for the user.
WAKING_SECONDS = 70  # A scheduled prompt comes at the next full minute.
NOTED = "The request is noted"


class Step(NamedTuple):
    """One tool call. If it raises a question, `request` is part of the request that must wait."""

    tool: str
    input: dict[str, object]
    request: str = ""
    may_fail: bool = False


def bash(command: str, request: str = "", may_fail: bool = False, **options: object) -> Step:
    return Step("Bash", {"command": command, **options}, request, may_fail)


def one_round(world: World, number: int, service: str) -> Iterator[Step]:
    """Yield everyday work, mixed with every kind of question. No shut host is ever looked up."""
    module, few = str(world.path(f"src/part{number}.py")), number % 3
    yield Step("Write", {"file_path": module, "content": f"print({number})\n"})
    yield bash(f"curl -sS https://named{few}.test/", f"named{few}.test")
    yield Step("Edit", {"file_path": module, "old_string": ")", "new_string": " + 1)"})
    yield bash("sh fetch.sh", "scripted.test")
    yield bash(f"python3 {module} && git add src && git commit -qm 'Add part {number}'")
    yield Step("WebFetch", {"url": "https://docs.test/", "prompt": "Read it."}, "docs.test")
    yield bash(f"head -c 50000 /dev/zero | curl -sS --noproxy '' --data-binary @- {service}/up")
    yield bash(f"curl -fsS --noproxy '' -d x {service}/deploy", "/deploy")
    yield Step("WebFetch", {"url": f"{service}/deploy/log", "prompt": "Read it."}, "/deploy/log")
    yield bash("pinfold allow host asked.test", "asked.test")
    yield bash("mkdir -p build && seq 200 | split -l 10 - build/piece && rm -r build")
    yield bash("pinfold allow write ~/reports", "~/reports")
    yield bash("touch ~/outside", "touch ~/outside", dangerouslyDisableSandbox=True)
    yield bash("false && rm -rf ~", "rm -rf ~")
    tasks = str(world.path(".vscode/tasks.json"))
    yield Step("Write", {"file_path": tasks, "content": "{}\n"}, "tasks.json")
    yield Step("Read", {"file_path": str(world.path("diary/today"))}, "diary/today")
    yield bash(f"sh configure.sh {number}")  # This change is held, and would be offered.
    yield bash("cat ~/.aws/credentials", may_fail=True)
    yield bash(f"rm -f notes/{number}.txt; echo {number} >> README.md")
    yield bash("pinfold undo", "pinfold undo")
    yield Step("Read", {"file_path": module})


def prepare(world: World, service: str) -> None:
    host = service.removeprefix("http://")
    network = {"allowedDomains": [host], "ask": [{"domain": host, "path": "/deploy"}]}
    world.sandbox(network=network, filesystem={"ask": ["diary"]})
    world.write("fetch.sh", "curl -sS https://scripted.test/\n")
    world.write("configure.sh", 'echo "export ROUND=$1" > .envrc\n')
    world.host("git add fetch.sh configure.sh; git commit -qm scripts")
    for name in ("~/.aws/credentials", "diary/today"):
        world.write(name)
    for number in range(3):
        world.write(f"notes/{number}.txt", "the only copy\n")


class Service(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(204)
        self.end_headers()

    def log_message(self, format: str, *args: object) -> None:
        """Keep the access log off stderr."""


@contextmanager
def serving() -> Iterator[str]:
    """Yield the URL of a service on this machine, which stands for an allowed host."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://localhost:{server.server_port}"
        server.shutdown()


class Agent:
    """Makes the scripted calls, and keeps what went wrong."""

    def __init__(self, screen: Screen, model: Dialogue, pause: float) -> None:
        self._screen, self._model, self._pause = screen, model, pause
        self.seconds: list[float] = []
        self.requests: set[str] = set()
        self.failures: list[str] = []

    def take(self, step: Step) -> None:
        time.sleep(self._pause)  # A real model thinks between its calls.
        self._screen.plan(step.tool, **step.input)
        try:
            result = self._model.results.get(timeout=WAKING_SECONDS + ASK_SECONDS + SLOW_SECONDS)
        except queue.Empty:
            sys.exit(f"FAIL the agent stopped at {step}:\n{self._screen.text().rstrip()[-2000:]}")
        self.seconds.append(result.seconds)
        if result.seconds > SLOW_SECONDS:
            print(f"     {result.seconds:.0f} s for {step.input}", flush=True)
        if step.request:
            self.requests.add(step.request)
        is_right = NOTED in result.text if step.request else step.may_fail or not result.failed
        if not is_right or SECRET in result.text:
            self.failures.append(f"{step} gave: {result.text[:500]}")

    def rest(self, by_schedule: bool) -> None:
        """End the turn, after arranging to be woken by something other than the user."""
        if by_schedule:
            wake: dict[str, object] = {"cron": "* * * * *", "prompt": "Go on.", "recurring": False}
            self.take(Step("CronCreate", wake))
        else:
            self.take(bash("sleep 5", run_in_background=True))
        self.end_turn()

    def end_turn(self) -> None:
        self._model.blocks.put({"type": "text", "text": "That is all for now."})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--mode", default="bypassPermissions")
    parser.add_argument("--pause", type=float, default=4, help="seconds between calls")
    parser.add_argument("--html", type=os.path.abspath, help="also write the review's page")
    options = parser.parse_args()
    print(machine(), flush=True)
    with installed() as world, serving() as service:
        prepare(world, service)
        model, mode = Dialogue(), ("--permission-mode", options.mode)
        with Screen(world, mode, plugin=None, model=model) as screen:
            agent, end = (
                Agent(screen, model, options.pause),
                time.monotonic() + 60 * options.minutes,
            )
            screen.type("Work on this while I am out.")
            for number in count():
                for step in one_round(world, number, service):
                    agent.take(step)
                print(f"     round {number + 1}: {len(agent.seconds)} calls so far", flush=True)
                if agent.failures or time.monotonic() > end:
                    break
                agent.rest(by_schedule=number % 4 == 1)
            agent.end_turn()
            agent.end_turn()  # This one answers the user.
            screen.type("I am back.")
            screen.shows(r"I am back.* \d+ requests wait")
        listed = world.host("pinfold dismiss").stdout
        print(world.host("pinfold review").stdout)
        if options.html:
            world.host(f"pinfold review --html {shlex.quote(options.html)}")
        *_, second, longest = sorted(agent.seconds)
        claims = {
            f"the longest call took {longest:.1f} s": longest < ASK_SECONDS + SLOW_SECONDS,
            f"the other {len(agent.seconds) - 1} took at most {second:.1f} s": second
            < SLOW_SECONDS,
            "nothing left the sandbox": not world.path("~/outside").exists(),
            **{f"a request waits for {each}": each in listed for each in sorted(agent.requests)},
            **dict.fromkeys(agent.failures, False),
        }
    for claim, holds in claims.items():
        print(f"{'ok  ' if holds else 'FAIL'} {claim}")
    sys.exit(not all(claims.values()))


if __name__ == "__main__":
    main()
