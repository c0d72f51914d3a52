"""A lock that the user's git holds cannot be broken, and one that is left over can."""

import subprocess
from contextlib import contextmanager

import pytest

from tests.git.test_daily import out
from tests.support.live import Live, eventually
from tests.support.world import linux_only

pytestmark = linux_only


@contextmanager
def users_commit(world, folder):
    """The user's `commit -a`, which holds the index's lock while its editor is open."""
    world.write(f"{folder}/README.md", "the user's\n")
    editing = world.path("~/editing")
    editor = f"touch {editing}; read line; echo theirs >"
    command = ["git", "-c", f"core.editor={editor}", "commit", "-qa"]
    with subprocess.Popen(
        command, cwd=world.path(folder), env=world.env, stdin=subprocess.PIPE
    ) as git:
        eventually(editing.exists)
        yield
    assert git.returncode == 0


@pytest.mark.parametrize("way", ["rm $L", "mv $L x", "mv y $L", "cat y > $L", "ln $L x"])
def test_the_users_commit_keeps_its_lock(world, way):
    script = f"echo planted > y; L=.git/index.lock; {way}"
    with Live(world) as live:
        with users_commit(world, "."):
            assert "the user's git (process" in "".join(live.run(script).notes)
        assert out(world, "git log -1 --format=%s; git status --short README.md") == "theirs"
        world.host("cp .git/index .git/index.lock")
        live.works(script)


def test_so_does_one_in_a_linked_worktree(world):
    world.host("git worktree add -q side")
    with Live(world) as live, users_commit(world, "side"):
        live.fails("rm .git/worktrees/side/index.lock")
        live.works("touch new; git add new")


def test_a_left_over_lock_is_removed_beside_an_editors_git(world):
    world.host("touch .git/index.lock .git/config.lock")
    reader = ["git", "-c", "a.b=c", "cat-file", "--batch"]
    with subprocess.Popen(reader, cwd=world.path("."), env=world.env, stdin=subprocess.PIPE):
        assert world.run("rm .git/*.lock && touch new && git add new").returncode == 0
