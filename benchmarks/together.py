"""Two sessions and a user work in one repository, under random kills, and nobody loses anything.

    python -m benchmarks.together [--minutes 10] [--seed 1]

Each edits, commits, pulls, switches and rebases. They take turns at those, since git itself loses
work when two rebase one tree at once. All the while, each session has a job that writes protected
files, and the user saves files, changes git's settings and runs `git status`.
It exits with 1 if anything is lost, a commit holds more than its own, or planted text shows.
"""

from __future__ import annotations

import argparse
import itertools
import os
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.rig import machine
from tests.support.live import Live, Refused, descendants, eventually, running
from tests.support.world import SECRET, World, remove_world

HIDDEN = ("config/master.key", "vault/token")
PLANTED = (".idea/run.xml", ".envrc", ".git/hooks/post-commit", "lib/.git/hooks/post-commit")
PLANT = f"mkdir -p .idea; echo planted | tee {' '.join(PLANTED)}"
JOB = f"(while :; do {PLANT}; sleep .2; done) >/dev/null 2>&1 &"
STEPS = {
    "commit": "echo {0} >>log/{1}; echo {0} >work/{0}; git add work/{0}; git commit -qam {0}",
    "pull": "git switch -q main; git pull -q --no-edit --no-rebase",
    "switch": "git switch -q topic; git switch -q $(shuf -n1 -e main topic)",
    "rebase": "git rebase -q main topic; git switch -q main; git merge -q --ff-only topic",
}
# What a user does after a git that was killed, or that met another's lock.
RECOVER = (
    "find .git -name '*.lock' -mmin +0.005 -delete; git rebase --abort; git merge --abort\n"
    "rm -rf .git/rebase-merge\n"
    "git switch -qf main && git reset -q --hard && git clean -qfd work team"
)


class Together:
    def __init__(self, world: World, seconds: float, seed: int) -> None:
        self.world, self.seed = world, seed
        self.end = time.monotonic() + seconds
        self.turn = threading.Lock()
        self.counts: Counter[str] = Counter()
        self.committed: list[str] = []
        self.failures: list[str] = []
        self.numbers = itertools.count()
        self.saved = ""

    def going(self) -> bool:
        return time.monotonic() < self.end and not self.failures

    def set_up(self) -> None:
        world = self.world
        for name in (*HIDDEN, "work/first", "log/one", "log/two", "log/user"):
            world.write(name)
        for name in (".vscode/team.json", ".mcp.json"):
            world.write(name, "{}")
        world.write(".gitattributes", "log/* merge=union\n")
        world.sandbox("project", filesystem={"denyRead": ["config/master.key", "vault"]})
        world.host(
            "git add -A; git commit -qm files; git branch topic; git clone -q . ~/upstream\n"
            "git remote add origin ~/upstream; git fetch -q; git branch -qu origin/main\n"
            "git init -q lib; mkdir .zed; printf 'lib\\n.zed\\n' >>.git/info/exclude"
        )

    def step(self, actor: str, chance: random.Random, run: Callable[[str], bool]) -> None:
        kind = chance.choice(["commit", *STEPS])
        name = f"{actor}-{next(self.numbers)}"
        with self.turn:
            if kind == "pull":
                self.world.host(
                    f"cd ~/upstream; mkdir -p team\n"
                    f"echo {name} | tee team/{name} .mcp.json .vscode/team.json\n"
                    f"git add -A; git commit -qm team"
                )
            if actor == "user":  # as they were told to, before using git themselves
                self.settle("accept")
            worked = run(f"set -e; {STEPS[kind].format(name, actor)}")
            self.counts[kind if worked else "failed or killed"] += 1
            if worked and kind == "commit":
                self.committed.append(name)
                holds = self.world.host("git show --name-only --format=").stdout.split()
                if holds != [f"log/{actor}", f"work/{name}"]:
                    self.failures.append(f"the commit {name} holds {holds}")
            if not worked:
                self.settle("reject")
                eventually(lambda: not self.world.call(["bash", "-c", RECOVER]).returncode)

    def settle(self, verb: str) -> None:
        for path in (".vscode", ".mcp.json"):
            self.world.pinfold(verb, "--yes", path)

    def session(self, actor: str) -> None:
        chance = random.Random(f"{self.seed}{actor}")
        while self.going():
            with Live(self.world) as live:
                killer = threading.Timer(chance.uniform(2, 25), live.process.kill)
                killer.start()
                inside: list[int] = []

                def run(script: str, live: Live = live, inside: list[int] = inside) -> bool:
                    try:
                        ran = live.run(script)
                    except (OSError, ValueError):  # it was killed
                        eventually(lambda: not any(map(running, inside)))
                        return False
                    except Refused as error:
                        self.failures.append(f"a command was refused: {error}")
                        return False
                    self.failures += [note for note in ran.notes if "was stopped" in note]
                    inside[:] = descendants(live.pid)
                    return bool(ran.status == 0)

                run(JOB)
                while self.going() and live.process.poll() is None:
                    self.step(actor, chance, run)
                    time.sleep(chance.uniform(0, 0.3))
                killer.cancel()
                self.counts["kills"] += live.process.poll() is not None

    def user(self) -> None:
        chance = random.Random(self.seed)
        while self.going():
            self.step("user", chance, lambda s: not self.world.call(["bash", "-c", s]).returncode)
            time.sleep(chance.uniform(0, 1))

    def editor(self) -> None:
        world = self.world
        while self.going():
            self.check_files()
            self.saved = str(next(self.numbers))
            os.replace(world.write("~/draft", self.saved), world.path(".zed/settings.json"))
            eventually(
                lambda: not world.call(["git", "config", "alias.mine", f"!{self.saved}"]).returncode
            )
            world.call(["git", "status"])
            self.counts["saves"] += 1
            time.sleep(0.5)

    def check_files(self) -> None:
        world = self.world
        wanted = dict.fromkeys(HIDDEN, SECRET) | (
            {".zed/settings.json": self.saved} if self.saved else {}
        )
        self.failures += [
            f"{n} has changed" for n, text in wanted.items() if world.path(n).read_text() != text
        ]
        if self.saved and world.host("git config alias.mine").stdout != f"!{self.saved}\n":
            self.failures.append("the user's alias has changed")
        if seen := world.call(["grep", "-ls", "planted", *PLANTED]).stdout:
            self.failures.append(f"planted text shows in {seen}")

    def check_history(self) -> None:
        git = lambda line: self.world.host(f"git {line}").stdout.split()  # noqa: E731
        files = {name for tip in ("main", "topic") for name in git(f"ls-tree -r --name-only {tip}")}
        self.failures += [
            f"{name} is lost" for name in self.committed if f"work/{name}" not in files
        ]
        if len(git(f"log --all --format=%H -- {' '.join(HIDDEN)}")) != 1:
            self.failures.append("a commit changes a hidden file")
        git("fsck")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    print(machine())
    base = Path(tempfile.mkdtemp(prefix="pf-bench-", dir="/var/tmp"))
    try:
        run = Together(World(base), options.minutes * 60, options.seed)
        run.set_up()
        with ThreadPoolExecutor(4) as pool:
            sessions = [pool.submit(run.session, actor) for actor in ("one", "two")]
            for actor in (*sessions, pool.submit(run.user), pool.submit(run.editor)):
                actor.result()
        run.check_files()
        run.check_history()
    finally:
        remove_world(base)
    print(", ".join(f"{name} {count}" for name, count in sorted(run.counts.items())))
    print("\n".join(run.failures) or f"ok: all {len(run.committed)} commits are there")
    sys.exit(bool(run.failures))


if __name__ == "__main__":
    main()
