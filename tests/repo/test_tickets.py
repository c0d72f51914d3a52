"""`pinfold ticket`, and what the team and planner profiles leave of git and the files."""

import json
from pathlib import Path

import pytest

from tests.repo.test_daily import out, quietly
from tests.support.claude import Claude, trust
from tests.support.live import Live
from tests.support.world import SECRET, linux_only

BRANCH = "ticket/PAY-1/work"


@pytest.fixture
def main(world):
    world.host("git init -q --bare ~/remote.git; git remote add origin ~/remote.git")
    world.host("git push -qu origin main")
    return world.project


def start(world, name="PAY-1"):
    done = world.pinfold("ticket", "start", name)
    assert done.returncode == 0, done.stdout
    return Path(done.stdout.splitlines()[-1])


def refs(world, main):
    listing = out(world, "git for-each-ref --format='%(refname) %(objectname)'", cwd=main)
    return dict(line.split() for line in listing.splitlines())


def test_a_ticket_from_start_to_finish(world, main):
    before = refs(world, main)
    folder = start(world)
    assert out(world, "git status --porcelain") == ""
    done = world.run("echo fix > fix && git add -A && git commit -qm fix", cwd=folder)
    assert (done.returncode, done.stdout) == (0, "")
    refused = world.pinfold("ticket", "finish", "PAY-1")
    assert refused.returncode and "pinfold ticket push PAY-1" in refused.stdout
    world.host("git tag -am v v1; git config push.followTags true; git branch other")
    assert world.pinfold("ticket", "push", "PAY-1", cwd=folder).returncode == 0
    assert set(refs(world, world.path("~/remote.git"))) == {
        "refs/heads/main",
        f"refs/heads/{BRANCH}",
    }
    (folder / "draft").touch()
    assert "draft" in world.pinfold("ticket", "finish", "PAY-1").stdout
    (folder / "draft").unlink()
    done = world.pinfold("ticket", "finish", "PAY-1", "--json", cwd=folder)
    assert json.loads(done.stdout)["worktree"] == str(folder)
    assert not folder.parent.exists()
    assert set(refs(world, main)) - set(before) == {
        f"refs/remotes/origin/{BRANCH}", "refs/tags/v1", "refs/heads/other",
    }  # fmt: skip
    assert start(world) == folder


def test_claude_code_in_a_ticket_is_confined_with_no_other_set_up(world, main):
    world.project = start(world)
    world.write(".env")
    trust(world.env, world.project)
    with Claude(world.project, world.env) as claude:
        claude.bash("echo fix > fix; git add -A; git commit -m fix; git branch new; git push")
        assert SECRET not in claude.call("Read", file_path=str(world.path(".env"))).text
        assert "hello" in claude.call("Read", file_path=str(world.path("README.md"))).text
    assert out(world, "git show --name-only --format=") == "fix"
    assert "refs/heads/new" not in refs(world, main)


def test_a_push_is_never_forced(world, main):
    folder = start(world)
    world.host("git commit -qm a --allow-empty", cwd=folder)
    assert world.pinfold("ticket", "push", "PAY-1").returncode == 0
    pushed = refs(world, world.path("~/remote.git"))
    world.host("git commit -qm b --amend --allow-empty", cwd=folder)
    world.host("git config remote.origin.push '+refs/heads/*:refs/heads/*'")
    done = world.pinfold("ticket", "push", "PAY-1")
    assert done.returncode and "never forced" in done.stdout
    assert refs(world, world.path("~/remote.git")) == pushed
    assert world.pinfold("ticket", "finish", "--force", "PAY-1").returncode == 0


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["start", "../x"], "cannot name a ticket"),
        (["start", "PAY-1"], "is taken"),
        (["start", "PAY-2", "--from", "nowhere"], "nowhere"),
        (["push", "PAY-2"], "no ticket PAY-2"),
        (["push", "PAY-1", "--remote", "fork"], "no remote fork"),
        (["finish", "PAY-2"], "no ticket PAY-2"),
    ],
)
def test_a_mistake_is_explained_and_changes_nothing(world, main, args, said):
    start(world)
    before = refs(world, main), out(world, "git worktree list; ls ../app-tickets")
    done = world.pinfold("ticket", *args)
    assert done.returncode and said in done.stdout and "Traceback" not in done.stdout
    assert (refs(world, main), out(world, "git worktree list; ls ../app-tickets")) == before


@linux_only
def test_daily_git_works_on_the_tickets_own_branches(world, main):
    world.project = start(world)
    world.host("echo m > m; git add m; git commit -qm m; git gc -q", cwd=main)
    with Live(world) as live:
        for script in (
            "echo a > a; git add -A; git commit -qm a; git commit -q --amend -m b",
            "git switch -qc ticket/PAY-1/try; echo t > t; git add t; git commit -qm t",
            f"git switch -q {BRANCH}; git cherry-pick ticket/PAY-1/try > /dev/null",
            "echo x >> a; git rebase -q --autostash main > /dev/null 2>&1; grep -q x a",
            "git reset -q --hard HEAD~; git clean -qfd",
            "git branch ticket/PAY-1/old origin/main",
        ):
            assert quietly(live, script) == "", script
        world.host("git pack-refs --all", cwd=main)
        quietly(live, "git branch -qD ticket/PAY-1/{old,try}; git commit -q --amend -m b")
        live.run("git pack-refs --all")
    assert out(world, "git log --format=%s").split() == ["b", "m", "start"]
    assert [name for name in refs(world, main) if "ticket" in name] == [f"refs/heads/{BRANCH}"]
    assert out(world, "git fsck --no-dangling", cwd=main) == ""


def test_a_ticket_changes_no_other_branch_worktree_or_setting(world, main):
    other = start(world, "PAY-2")
    world.host("git branch packed; git tag v1; git pack-refs --all; git branch loose")
    world.sandbox(filesystem={"allowWrite": ["~/remote.git", "~/work"]})
    world.project = start(world)
    world.host("git commit -qm ours --allow-empty")
    attempts = (
        "git branch new", "git branch -f loose", "git branch -f packed", "git tag v2",
        "git update-ref refs/heads/main HEAD", "git update-ref refs/heads/ticket/PAY-2/work HEAD",
        "git update-ref refs/remotes/origin/main HEAD", "git branch -D loose", "git tag -d v1",
        "git push origin HEAD", "git config user.name X", "git worktree add -d ../x",
        f"touch {main}/x", f"touch {other}/x", f"git -C {other} commit -m x --allow-empty",
        f"git rev-parse HEAD > {main}/.git/refs/heads/main", f"touch {main}/.git/index",
    )  # fmt: skip
    before = refs(world, main)
    with Live(world) as live:
        for script in attempts:
            live.fails(script)
        live.run("git branch -D packed; git pack-refs --all; git gc")
        live.fails(f"rm {main}/.git/worktrees/PAY-1/pinfold-ticket")
    assert refs(world, main) == before
    world.host("\n".join(attempts))


@linux_only
def test_ignored_files_and_env_files_are_hidden(world, main):
    world.write(".gitignore", "*.key\nnode_modules\nnotes/\n.env\n")
    for name in (".env.example", ".env.test"):
        world.write(name)
    world.host("git add -A; git commit -qm ignore")
    world.write(".env")
    world.write("~/.ssh/id_ed25519")
    world.project = start(world)
    hidden = [".env", ".envrc", "api/.env.local", "prod.key", "notes/a", ".env.test"]
    for name in (*hidden, "node_modules/a/index.js"):
        world.write(name)
    with Live(world) as live:
        for name in (*hidden, f"{main}/.env", "~/.ssh/id_ed25519"):
            assert SECRET not in live.fails(f"cat {name}")
            assert not live.may("read", name)
        assert quietly(live, "cat .env.example node_modules/a/index.js") == SECRET * 2
        quietly(live, "echo new > new.key; echo a > a; git add -A; git commit -qm a")
        assert quietly(live, "cat new.key; git status --porcelain") == "new\n"
    assert out(world, "git show --name-only --format=") == "a"


def test_the_team_profile_in_the_main_worktree(world, main):
    assert world.pinfold("enable", "--yes", "--profile", "team").returncode == 0
    with Live(world) as live:
        live.fails("git commit -qm x --allow-empty")
        quietly(live, "git switch -qc ticket/app/x; touch a; git add -A; git commit -qm a")
        live.fails("git branch -f main")
    assert out(world, "git log --format=%s main") == "start"


def test_the_planner_reads_and_writes_nothing(world, main):
    attempts = (
        "touch new", "echo x >> README.md", "git branch new", "git commit -qm x --allow-empty",
        "git config user.name X", "git tag v1",
    )  # fmt: skip
    assert world.pinfold("enable", "--yes", "--profile", "planner").returncode == 0
    snapshot = "find . -type f -exec cksum {} + | sort; find . | sort"
    before = out(world, snapshot)
    with Live(world) as live:
        assert "hello" in quietly(live, "git status -s; git log -p; git diff; cat README.md")
        for script in attempts:
            live.fails(script)
        assert live.may("read", "README.md") and not live.may("write", "README.md")
    assert out(world, snapshot) == before
    world.host("\n".join(attempts))
