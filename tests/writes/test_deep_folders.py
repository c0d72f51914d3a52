"""No depth of folders ends a session: each call gets its right result, or a refusal of its own."""

import errno
import sys

import pytest

from tests.support.live import Live
from tests.support.undoing import undo
from tests.support.world import SECRET, linux_only

pytestmark = linux_only
# The first is deeper than Python recurses, and the second is longer than a path can be.
SHAPES = pytest.mark.parametrize("shape", [("d", 1100), ("n" * 200, 30)], ids=["deep", "long"])


def at_the_bottom(top, shape, script):
    """A command that runs `script` in the innermost folder, which it makes if need be."""
    name, depth = shape
    code = (
        f"import os\nfor n in ['{top}'] + ['{name}'] * {depth}:\n"
        " os.path.isdir(n) or os.mkdir(n); os.chdir(n)\n"
        f"os.execlp('sh', 'sh', '-ec', '{script}')"
    )
    return f'{sys.executable} -IS -c "{code}"'


@pytest.fixture
def live(world):
    """A session with few descriptors, and with a job that has to outlast the test."""
    world.wrapper = ["prlimit", "--nofile=1024"]
    world.sandbox(filesystem={"denyWrite": ["a/**/guarded"]})
    with Live(world) as session:
        job = session.works("sleep 600 >/dev/null 2>&1 & echo $!")
        yield session
        session.works(f"kill {job}")
    assert not list(world.path("~/.local/share/pinfold/private/runs").iterdir())


@SHAPES
def test_a_deep_folder_is_moved_and_removed(live, shape):
    live.works(at_the_bottom("a", shape, "echo kept >file"))
    live.works("mv a b")
    assert live.works(at_the_bottom("b", shape, "cat file")) == "kept\n"
    live.works("rm -r b")


@SHAPES
def test_a_protected_name_at_the_bottom_is_not_moved_under_its_rule(live, shape):
    live.works(at_the_bottom("b", shape, "mkdir guarded"))
    move = f"""{sys.executable} -c 'import os; os.rename("b", "a")'"""
    assert f"Errno {errno.EXDEV}" in live.fails(move)
    live.works(at_the_bottom("b", shape, "rmdir guarded"))
    live.works(move)


@SHAPES
def test_names_that_rules_know_can_be_tried_at_the_bottom(live, world, shape):
    script = "git init -q . || :; echo x >guarded || :; ln -s a b || :"
    live.works(at_the_bottom("a", shape, script))
    assert "x" not in world.host(at_the_bottom("a", shape, "cat guarded 2>&- || :")).stdout
    live.works("touch later")


@SHAPES
def test_a_held_folder_refuses_what_is_too_deep_and_keeps_the_rest(live, shape):
    live.holds("mkdir .vscode; echo kept >.vscode/tasks.json")
    ran = live.run(at_the_bottom(".vscode", shape, "true"))
    assert ran.status and "too deep" in "".join(ran.notes)
    assert live.works("cat .vscode/tasks.json") == "kept\n"


@SHAPES
def test_undo_brings_a_deep_folder_back(live, world, shape):
    world.host(at_the_bottom("a", shape, "echo mine >file"))
    live.works("rm -r a")
    undo(world)
    assert world.host(at_the_bottom("a", shape, "cat file")).stdout == "mine\n"


@SHAPES
def test_a_deep_folder_in_the_sessions_own_is_cleared_away(live, shape):
    live.works("cd $XDG_RUNTIME_DIR && " + at_the_bottom("a", shape, "touch file; chmod 0 ."))


@pytest.mark.parametrize("length", [4094, 4095])
def test_a_folder_that_can_only_just_be_named_stays_writable(live, world, length):
    shape = ("n" * 200, 19)
    top = "a" * (length - len(str(world.project)) - 1 - 201 * 19)
    live.works(at_the_bottom(top, shape, "true"))
    live.works(at_the_bottom(top, shape, "touch file"))
    live.works(f"rm -r {top}")


def test_a_match_that_is_too_long_to_be_covered_is_reported(live, world):
    top = "a" * (4090 - len(str(world.project)) - 1 - 201 * 19)
    world.sandbox(filesystem={"denyRead": ["**/*.key"]})
    world.host(at_the_bottom(top, ("n" * 200, 19), "touch plain"))
    live.works("true")
    assert "too deep" not in "".join(live.ask("problems"))
    world.host(at_the_bottom(top, ("n" * 200, 19), "touch site.key"))
    live.works("true")
    assert "too deep" in "".join(live.ask("problems"))


def test_a_write_far_beyond_the_longest_path_needs_few_descriptors(world):
    world.wrapper = ["prlimit", "--nofile=256"]
    shape = ("n" * 200, 300)
    world.host(at_the_bottom("a", shape, "true"))
    done = world.run(at_the_bottom("a", shape, "echo written >file; cat file"))
    assert done.stdout.startswith("written\n")


def test_a_hidden_file_stays_hidden_at_depth(world):
    shape = ("d", 1100)
    world.sandbox(filesystem={"denyRead": ["**/*.key"]})
    world.host(at_the_bottom("a", shape, f"echo {SECRET} >a.key; echo public >a.txt"))
    assert world.run(at_the_bottom("a", shape, "cat a.txt a.key 2>&-")).stdout.startswith("public")
    assert SECRET not in world.run(at_the_bottom("a", shape, "cat a.key")).stdout


def test_an_unexpected_error_in_the_judge_fails_only_that_call(live, world):
    live.ask("break_call", "stat", f"{world.project}/.", 0, True)
    ran = live.run("ln -s README.md link")
    assert ran.status and "internal error" in "".join(ran.notes)
    live.ask("mend_call", "stat")
    live.works("ln -s README.md link")
