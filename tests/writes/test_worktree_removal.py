"""`git worktree remove` finishes, or changes nothing."""

import pytest

from tests.git.test_daily import out
from tests.support.live import Live, Refused
from tests.support.world import linux_only

pytestmark = linux_only
W = ".claude/worktrees/w"
TRACKED = (".claude/settings.json", ".claude/commands/a.md", ".mcp.json", ".vscode/tasks.json")


@pytest.fixture
def world(world):
    for name in (*TRACKED, ".envrc", ".husky/pre-commit", "a", "src/b", "z"):
        world.write(name, "{}")
    world.host("git add -A; git commit -qm more; git config core.hooksPath .husky/_")
    world.sandbox("user", filesystem={"denyRead": ["~/work/**/*.key"]})
    return world


def state(world, folder):
    return out(world, f"find {folder} .git/worktrees ! -name index.lock | sort; git worktree list")


@pytest.mark.parametrize("folder", [W, "trees/w"])
def test_it_finishes_with_the_projects_own_protected_files(world, folder):
    world.host(f"git worktree add -q {folder}")
    with Live(world) as live:
        live.works(f"git worktree remove {folder}")
    assert not world.path(folder).exists() and not world.path(".git/worktrees").exists()


@pytest.mark.parametrize(
    ("folder", "step", "obstacle"),
    [
        (W, "echo {} >.claude/settings.local.json", "settings.local.json"),
        (W, "echo mine >.claude/commands/a.md", "w/.claude,"),
        (W, "echo secret >src/site.key", "site.key"),
        (W, "git init -q inner; echo : >inner/.git/hooks/pre-commit", "pre-commit"),
        ("../w", "true", "~/work/w,"),
    ],
)
def test_it_changes_nothing_if_it_could_not_finish(world, folder, step, obstacle):
    world.host(f"git worktree add -q {folder}; cd {folder}; {step}")
    world.write("tidy.sh", f"git worktree remove -f {folder}")
    before = state(world, folder)
    done = world.run("sh tidy.sh")
    assert done.returncode and "Nothing was removed" in done.stdout and obstacle in done.stdout
    assert state(world, folder) == before
    world.host("sh tidy.sh")


def test_without_the_broker_it_is_not_begun(world):
    world.settings("user", {"pinfold": {"broker": False}})
    world.host(f"git worktree add -q {W}")
    before = state(world, W)
    with Live(world) as live:
        with pytest.raises(Refused, match="would stop halfway"):
            live.run(f"git -C . worktree remove --force {W}")
        live.works(f"echo git worktree remove {W}")
    assert "would stop halfway" in world.pinfold("run", "git", "worktree", "remove", "w").stdout
    assert state(world, W) == before
