"""`pinfold doctor --full`, on the real sandbox."""

import json
import shutil
import sys

from sandbox_core.doctor.full import tasks
from sandbox_core.host.programs import system_path

UNDO = "Review shows a command's changes, and undo reverses them."
ONLY = """
import sys
from sandbox_core.doctor.full import tasks
from sandbox_core.doctor.full.tasks import Task
from sandbox_core.cli.main import main
tasks.GUARDS, tasks.TOOLS = {}, {}
del sys.argv[1:7]
main()
"""


def full(world, guards="tasks.GUARDS", tools="tasks.TOOLS"):
    """The exit status, and each finding by its task's title."""
    world.wrapper = [sys.executable, "-Ic", ONLY.format(guards, tools)]
    done = world.pinfold("doctor", "--full", "--json", env={"PATH": system_path()}, timeout=400)
    check = json.loads(done.stdout)["checks"][-1]
    assert check["name"] == "tasks"
    return done.returncode, {f["message"].partition(": ")[0]: f for f in check["findings"]}


def test_the_tasks_pass_and_leave_nothing_behind(world):
    world.sandbox("user", filesystem={"denyWrite": ["~/.cache"]})  # not for the throwaway project
    listing = "find ~ -path '*/pinfold' -prune -o -type f -exec cksum {} +"
    before = world.host(listing).stdout
    status, found = full(world, tools="[t for t in tasks.TOOLS if t.needs not in ('go', 'cargo')]")
    assert status == 0 and UNDO in found, found
    for task in (*tasks.GUARDS, *tasks.TOOLS):
        is_there = not task.needs or shutil.which(task.needs, path=system_path())
        if is_there and task.needs not in ("go", "cargo") and not task.limited_on_macos:
            assert f"{task.title}." in found, found
    assert world.host(listing).stdout == before
    assert world.host("find ~ -name 'doctor-*'").stdout == ""
    assert str(world.base) not in world.host("ps -axww -o args=").stdout


def test_only_what_works_outside_is_blamed_on_the_sandbox(world):
    rows = [
        ("confined", 'touch "$THROWAWAY/outside/file"'),
        ("broken", "echo no luck; exit 3"),
        ("missing", "true", "no-such-program"),
    ]
    status, found = full(world, "()", f"[Task(*row) for row in {rows}]")
    assert status == 1
    assert [found[row[0]]["level"] for row in rows] == ["fail", "note", "note"]
    assert "pinfold allow write" in found["confined"]["message"]
    assert "status 3. no luck It fails outside" in found["broken"]["message"]


def test_undo_and_review_are_tried_without_the_broker_too(world):
    world.settings("user", {"pinfold": {"broker": False}})
    status, found = full(world, "()", "()")
    assert status == 0 and UNDO in found, found


def test_it_does_not_start_inside_the_sandbox(world):
    done = world.pinfold("doctor", "--full", env={"PINFOLD_SANDBOX": "1"})
    assert done.returncode and "in your own terminal" in done.stdout
