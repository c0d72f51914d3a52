"""Git LFS never pushes pointers without their objects, from the sandbox or after it."""

import shutil

import pytest

from tests.git.test_daily import out
from tests.support.live import Live
from tests.support.world import linux_only

pytestmark = [linux_only, pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")]
COMMIT = (
    "git lfs track '*.bin' && echo large >a.bin && git add .gitattributes a.bin && git commit -qm a"
)
PUSH = "git push -q origin main"


@pytest.fixture
def world(world):
    world.host("git init -q --bare ~/remote.git; git remote add origin file://$HOME/remote.git")
    world.host("cd; git lfs install --skip-repo")
    world.sandbox(filesystem={"allowWrite": ["~/remote.git"]})
    return world


def uploaded(world):
    return out(world, "cat ~/remote.git/lfs/objects/*/*/*")


def test_the_users_own_push_sends_the_objects_once_the_hook_is_accepted(world):
    assert "pinfold: held" in world.run(COMMIT).stdout
    assert world.pinfold("accept", "--yes").returncode == 0
    world.host(PUSH)
    assert uploaded(world) == "large"


def test_a_clone_with_the_hook_can_be_removed(world):
    with Live(world) as live:
        live.works("git clone -q . inner; cd inner; git lfs install")
        live.works("rm -rf inner")


@pytest.mark.parametrize(
    "settings",
    [
        {"pinfold": {"broker": False}},
        {"sandbox": {"filesystem": {"denyWrite": ["~/work/app/.git/hooks"]}}},
    ],
    ids=["no broker", "denied"],
)
def test_where_the_hook_cannot_be_installed_nothing_is_committed(world, settings):
    world.settings("user", settings)
    done = world.run(f"{COMMIT} && {PUSH}")
    assert done.returncode and "git lfs install" in done.stdout.partition("pinfold: ")[2]
    assert out(world, "git ls-remote origin") == ""
    world.host("git lfs install")
    done = world.run(f"{COMMIT} && {PUSH}")
    assert done.returncode == 0 and uploaded(world) == "large", done.stdout
