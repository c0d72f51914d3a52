"""Looking at a tree and at the undo store, for the tests of undo."""

import json
import os
import stat

from sandbox_core.host.folders import Folders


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
