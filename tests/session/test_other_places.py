"""Rules hold in worktrees, subfolders, other projects and second mounts, and take nothing away."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support.live import Live, descendants
from tests.support.reduced import prepared
from tests.support.world import SECRET, linux_only

JOB = "nohup sleep 300 >/dev/null 2>&1 &"


@pytest.fixture
def shared(world):
    """A project whose settings are committed, as a team's are."""
    world.sandbox("project", filesystem={"denyRead": ["secrets"]})
    world.write(".mcp.json", "{}")
    world.write("secrets/key")
    world.host("git add -A; git commit -qm settings")
    return world


def test_a_relative_denial_holds_in_claude_codes_worktrees(shared):
    with Live(shared) as live:
        live.works("true")
        shared.host("git worktree add -q .claude/worktrees/w")
        assert "hello" in live.works("cat .claude/worktrees/w/README.md")
        assert SECRET not in live.fails("cat .claude/worktrees/w/secrets/key")
        assert not live.may("read", ".claude/worktrees/w/secrets/key")


@linux_only
def test_a_new_worktree_keeps_the_settings_that_it_shares(shared):
    with Live(shared) as live:
        live.works(JOB)
        shared.host("git worktree add -q .claude/worktrees/w")
        assert live.run("true").notes == []
        assert shared.host("git -C .claude/worktrees/w status --porcelain").stdout == ""
        assert "held" in str(live.run("echo x >.claude/worktrees/w/.mcp.json").notes)
        planting = "mkdir -p .claude/worktrees/v/.claude; cd $_; echo '{\"a\": 1}' >settings.json"
        assert "held" in str(live.run(planting).notes)
        own = ".claude/worktrees/own"
        assert live.run(f"git worktree add -q {own}").notes == []
        assert shared.host(f"git -C {own} status --porcelain").stdout == ""
    assert not shared.path(".claude/worktrees/v/.claude/settings.json").exists()


def test_a_subfolders_settings_are_protected_and_a_packages_are_not(world):
    for folder in ("pkg", "node_modules/dep", "clone"):
        world.write(f"{folder}/.claude/settings.json", "{}")
    world.host("git init -q clone")
    with Live(world) as live:
        live.holds("echo x >pkg/.claude/settings.json")
        assert not live.may("write", "pkg/.claude/settings.json")
        live.works("touch pkg/other; rm -r node_modules clone; cp -r pkg copy")
        live.works("rm -r copy")


def test_another_project_that_is_opened_keeps_what_runs_later(world):
    world.write("~/other/.vscode/tasks.json", "{}")
    world.host("git init -q ~/other")
    world.sandbox(filesystem={"allowWrite": ["~/other"]})
    with Live(world) as live:
        live.works("echo x >~/other/file")
        live.holds("echo x >~/other/.vscode/tasks.json")


def test_the_tools_keep_plans_and_memory_where_commands_do_not_write(world):
    world.settings("user", {"autoMemoryDirectory": "~/memory"})
    world.settings("project", {"autoMemoryDirectory": "~/theirs"})
    names = ["~/memory/a.md", ".claude/plans/a.md", ".claude/agent-memory/x/MEMORY.md"]
    with Live(world) as live:
        for name in names:
            assert live.may("write", world.write(name))
            live.run(f"echo x >{name}")
            assert world.path(name).read_text() == SECRET
        assert not live.may("write", "~/theirs/a.md")


@linux_only
def test_a_second_mount_of_the_home_shows_nothing_hidden(world):
    world.write("~/.ssh/id_ed25519")
    (alias := world.base / "second name").mkdir()
    world.wrapper = prepared(f"mount --bind {world.home} '{alias}'")
    with Live(world) as live:
        assert "Dev" in live.works(f"cat '{alias}/.gitconfig'")
        assert SECRET not in live.fails(f"cat '{alias}/.ssh/id_ed25519'")
        assert not live.may("read", alias / ".ssh/id_ed25519")


@linux_only
def test_a_locale_that_is_not_utf_8_changes_nothing(world):
    making = ["localedef", "-i", "en_US", "-f", "ISO-8859-1", world.base / "latin"]
    if not shutil.which("localedef") or subprocess.run(making, capture_output=True).returncode:
        pytest.skip("needs localedef and the locale sources")
    world.write("clé.pem")
    world.write("clé.txt", "public")
    world.sandbox(filesystem={"denyRead": ["**/*.pem"]})
    latin = {"LOCPATH": str(world.base), "LANG": "latin"}
    asked = world.call([sys.executable, "-c", "import sys; print(sys.stdout.encoding)"], env=latin)
    assert asked.stdout == "iso8859-1\n"
    assert world.run("cat clé.txt clé.pem 2>/dev/null", env=latin).stdout == "public"


@linux_only
def test_a_job_that_lasts_does_not_keep_every_view(world):
    world.sandbox(filesystem={"denyRead": ["**/*.key"]})
    with Live(world) as live:
        live.works("(until test -e go; do sleep 0.05; done; cat late.key; touch done) &>seen &")
        held = []
        for _ in range(2):
            for number in range(20):
                world.write(f"{number}.key")
                live.works("true")
                world.path(f"{number}.key").unlink()
                live.works("true")
            keeper = next(p for p in descendants(live.pid) if b"keeper" in cmdline(p))
            held.append(len(os.listdir(f"/proc/{keeper}/fd")))
        world.write("late.key")
        live.works("touch go; until test -e done; do sleep 0.05; done")
    assert held[1] < held[0] + 20 and "denied" in world.path("seen").read_text()


def cmdline(pid):
    with open(f"/proc/{pid}/cmdline", "rb") as file:
        return file.read()


def test_a_project_that_becomes_a_repository_does_not_commit_the_local_file(world):
    shutil.rmtree(world.path(".git"))
    assert world.pinfold("enable", "--yes").returncode == 0
    assert world.run("git init -q; git add -A; git ls-files").stdout.split()[-1:] == ["README.md"]
    assert ".claude" not in world.host("git ls-files").stdout
    assert json.loads(world.pinfold("status", "--json").stdout)["enabled"]
    assert world.pinfold("disable").returncode == 0 and not world.path(".claude").exists()
