"""Looking at a tree and at the undo store, for the tests of undo."""

import itertools
import json
import os
import stat
import sys
import traceback
from pathlib import Path

import pytest

from sandbox_core.host.folders import Folders
from sandbox_core.host.place import Place
from sandbox_core.session.terminal_judge import judge_for
from sandbox_core.undo.timeline import Timeline, UndoRequest

PROGRAM = Path(__file__).with_name("file_operations.py")
SEEDS = int(os.environ.get("PINFOLD_TEST_SEEDS", "12"))


with_and_without_broker = pytest.mark.parametrize("broker", [True, False], indirect=True)


def tree(folder, skip=(".git",)):
    """Each path with its mode, and its content or target."""
    found = {}
    for above, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name not in skip]
        for path in (os.path.join(above, name) for name in (*folders, *files)):
            mode, content = os.lstat(path).st_mode, None
            if stat.S_ISLNK(mode):
                content = os.readlink(path)
            elif stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    content = file.read()
            found[os.path.relpath(path, folder)] = (stat.filemode(mode), content)
    return found


def undo(world, *words, status=0, verb="undo"):
    done = world.pinfold(verb, "--yes", *words)
    assert done.returncode == status, done.stdout
    return done.stdout


def redo(world, *words, status=0):
    return undo(world, *words, status=status, verb="redo")


def calls(world):
    done = world.pinfold("undo", "--list", "--json")
    assert done.returncode == 0, done.stdout
    return json.loads(done.stdout)["calls"]


def store(world):
    folders = Folders(world.path("~/.local/share/pinfold"), world.path("~/.cache/pinfold"))
    return folders.project_state(str(world.project)) / "undo"


def text(world, name):
    return world.path(name).read_text()


def operations(folder, seed, count):
    return f"cd {folder}; {sys.executable} -IS {PROGRAM} {seed} {count}"


def history_of(world):
    return Timeline(Place.find(world.project, world.env), judge_for)


def reverse(history, **request):
    report = history.carry_out(UndoRequest(**request))
    assert report and not report.staying, report and report.as_outcome()


def killed_at(count, act):
    """In a child that ends at its `count`th change to the disk. False if `act` ends first."""
    if (child := os.fork()) == 0:
        changes = itertools.count()
        events = (
            "os.rename",
            "os.link",
            "os.remove",
            "os.rmdir",
            "os.mkdir",
            "os.symlink",
            "os.chmod",
        )
        sys.addaudithook(lambda e, _: e in events and next(changes) == count and os._exit(9))
        try:
            act()
        except BaseException:
            os.write(2, traceback.format_exc().encode())
            os._exit(1)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, 9)
    return status == 9
