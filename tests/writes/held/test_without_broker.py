"""With no broker, protected paths are read-only, and still nothing of the user's is moved."""

import json
import os
import shlex
import signal

import pytest

from tests.git.test_daily import out, quietly
from tests.support.live import Live, descendants, eventually, running
from tests.support.reduced import reduce
from tests.support.world import PINFOLD, linux_only
from tests.writes.held.test_holding import JOB

pytestmark = linux_only

STATE = "ls -A . .git; cat .git/info/exclude"


@pytest.fixture
def world(world):
    return reduce(world, "listener-taken")


@pytest.mark.parametrize("must_confine", [True, False])
def test_nothing_runs_until_the_user_has_chosen_to_go_without_it(world, must_confine):
    world.write("~/.claude/settings.json", "{}")
    world.sandbox("user", failIfUnavailable=must_confine)
    world.settings("project", {"pinfold": {"broker": False}})  # A repository cannot choose that.
    world.host("git add -A; git commit -qm settings")
    refused = world.pinfold("run", "touch", "ran")
    assert refused.returncode and not world.path("ran").exists()
    for words in ("another program", "To get it back", "pinfold.broker to false", "live hooks"):
        assert words in refused.stdout
    assert "Nothing runs unless" in " ".join(world.pinfold("status", "--all").stdout.split())
    report = world.pinfold("doctor")
    assert report.returncode and "To get it back" in report.stdout
    world.settings("user", {"pinfold": {"broker": False}})
    assert world.run("touch ran").returncode == 0 and world.path("ran").exists()


def test_absent_names_are_shut_and_git_sees_no_placeholder(world):
    world.sandbox(
        "user", filesystem={"denyWrite": ["~/work/app/deploy/prod.json", "~/work/app/yarn.lock"]}
    )
    before = out(world, STATE)
    with Live(world) as live:
        live.works(JOB)
        for name in (
            ".mcp.json",
            ".vscode/a",
            ".claude/a",
            ".envrc",
            ".git/commondir",
            "deploy/prod.json",
        ):
            live.fails(f"mkdir -p $(dirname {name}); echo planted >{name}")
        assert not world.path("yarn.lock").exists()
        assert out(world, "git status --short") == ""
        quietly(live, "touch new; git add -A; git commit -qm new; git rm -q new")
        assert out(world, "git show --name-only --format=") == "new"
    assert out(world, STATE) == before


def test_what_the_user_makes_meanwhile_stays_and_is_not_ignored(world):
    with Live(world) as live:
        live.works(JOB)
        world.host(
            "mkdir -p .vscode; echo mine | tee .vscode/a .mcp.json\n"
            "git config alias.st '!echo mine'"
        )
        eventually(lambda: out(world, "git status --short") == "?? .mcp.json\n?? .vscode/")
        live.fails("echo x >.mcp.json")
    assert out(world, "cat .mcp.json .vscode/a; git st").split() == ["mine"] * 3


def test_the_next_session_clears_what_a_killed_one_left(world):
    before = out(world, STATE)
    with Live(world) as live:
        live.works(JOB)
        inside = descendants(live.pid)
        os.kill(live.pid, signal.SIGKILL)
    eventually(lambda: not any(map(running, inside)))
    assert world.path(".mcp.json").exists()
    world.run("true")
    assert out(world, STATE) == before


def test_a_new_repositorys_hook_is_reported_and_left(world):
    with Live(world) as live:
        quietly(live, "git init -q clean")
        # In one step, since a repository is shut as soon as it is noticed.
        planted = "mkdir -p n/x/hooks; touch n/x/hooks/pre-commit; mv n/x n/.git"
        (note,) = live.run(planted).notes
        assert "n/.git" in note and "hooks/pre-commit" in note
        live.fails("touch clean/.git/hooks/pre-commit")
    assert world.path("n/.git/hooks/pre-commit").exists()


def test_a_placeholder_in_a_new_repository_is_not_reported(world):
    with Live(world) as live:
        quietly(live, "git init -q n; until [ -s n/.git/commondir ]; do sleep .05; done")
        planted = "mkdir -p p/x; echo ~/elsewhere >p/x/commondir; mv p/x p/.git"
        assert "commondir is unsafe" in "".join(live.run(planted).notes)


def test_what_a_command_leaves_in_gits_data_is_reported_and_no_exec_line_stays_live(world):
    world.host("git commit -qm 2 --allow-empty; ln -s elsewhere .git/mine")
    with Live(world) as live:
        quietly(live, "git rebase -q --exec true HEAD~")
        said = "".join(
            live.run("git rebase -x false -x 'touch ~/ran' HEAD~; ln -s ~/x .git/new").notes
        )
        assert "commented out" in said and "its new" in said and "mine" not in said
    assert "# exec touch ~/ran" in world.path(".git/rebase-merge/git-rebase-todo").read_text()
    world.host("git rebase --continue; git rebase --continue")
    assert not world.path("~/ran").exists()


def test_doctor_says_what_is_off(world):
    world.pinfold("enable", "--yes")
    said = " ".join(world.pinfold("doctor").stdout.split())
    assert "The broker is off, since pinfold.broker is false" in said


def test_status_claims_no_broker_outside_or_inside(world):
    def claims():
        inside = world.run(f"{shlex.join(PINFOLD)} status --json >inside")
        assert "hides your user settings" in inside.stdout
        texts = world.pinfold("status", "--json").stdout, world.path("inside").read_text()
        reports = map(json.loads, texts)
        return {report["broker"]["available"] for report in reports}

    assert claims() == {False}
    said = world.pinfold("status", "--all").stdout
    assert "no change is held" in said and "not available" not in said
    assert "pinfold.broker is false" in said
    world.wrapper = []
    world.settings("user", {"pinfold": {"broker": True}})
    assert claims() == {True}
    assert "no change is held" not in world.pinfold("status", "--all").stdout
