"""The user's own git does what they meant, or stops, while changes are held."""

import json
from contextlib import contextmanager

import pytest

from sandbox_core.host.place import Place
from sandbox_core.undo.recording import recorded_accept
from sandbox_core.writes.held import proposals
from tests.git.test_daily import out, quietly
from tests.support.live import Live, eventually
from tests.support.world import linux_only
from tests.writes.held.test_holding import JOB, commit, held

pytestmark = linux_only

TASKS, GONE, SKILL = ".vscode/tasks.json", ".vscode/gone.json", ".claude/skills/a/SKILL.md"
MOMENTS = ["job", "idle", "ended"]


@pytest.fixture
def world(world):
    """`other` changes a protected file, removes one and adds two."""
    for name in (TASKS, GONE):
        world.write(name, "old")
    world.host(f"touch -d yesterday {TASKS}; git add -A; git commit -qm old; git switch -qc other")
    world.host(f"mv {TASKS} ../saved; git rm -q {GONE}")
    commit(world, "newer", TASKS, SKILL, ".mcp.json", "app.py")
    world.host(f"git switch -q main; mv ../saved {TASKS}; git status")
    return world


@contextmanager
def after(world, script, moment):
    """Run the block while a job runs, between two commands, or once the session has ended."""
    with Live(world) as live:
        live.works(f"{JOB * (moment == 'job')}\n{script}")
        if moment != "ended":
            yield live
            return
    yield None


def last_commit(world):
    return out(world, "git show --name-only --format=").split()


def traces(world):
    return out(world, "git ls-files -v | sed /^H/d; sed /pinfold/!d .git/info/exclude")


@pytest.mark.parametrize("moment", MOMENTS)
def test_their_git_neither_reverses_nor_applies_a_pulled_change(world, moment):
    with after(world, "git merge -q other", moment):
        waiting = held(world)
        assert out(world, "git status --short") == ""
        for saving in ("git commit -qam mine", "git add -A; git commit -qm mine"):
            world.host(f"echo more >>README.md; {saving}")
            assert last_commit(world) == ["README.md"]
        for dropping in ("stash -q", "stash -qu", "restore .", "checkout -q .", "reset -q --hard"):
            world.host(f"echo more >>README.md; git {dropping}; git clean -qfd")
            assert out(world, f"git status --short; cat {TASKS} {GONE}") == "oldold"
        assert len(waiting) == 4 and held(world) == waiting
    assert world.pinfold("accept", "--yes").returncode == 0
    assert out(world, "git status --short") == traces(world) == ""
    assert world.path(SKILL).read_text() == "newer"


@pytest.mark.parametrize("moment", MOMENTS)
def test_their_own_edit_reaches_their_commit(world, moment):
    with after(world, "git merge -q other", moment):
        world.write(TASKS, "mine")
        if moment == "job":
            eventually(lambda: out(world, "git --no-optional-locks status --short"))
        world.host("git commit -qam mine")
        assert last_commit(world) == [TASKS] and out(world, f"git show HEAD:{TASKS}") == "mine"


@pytest.mark.parametrize("moment", ["job", "idle"])
def test_a_file_that_they_write_at_a_held_name_is_theirs_to_commit(world, moment):
    names = [SKILL, ".envrc", ".mcp.json", GONE]
    with after(world, "git merge -q other; echo x >.envrc", moment):
        for name in names:
            world.write(name, "mine")
        eventually(lambda: len(out(world, "git --no-optional-locks status -s").splitlines()) == 4)
        eventually(lambda: not world.path(".git/index.lock").exists())
        world.host("git add -A; git commit -qm mine")
        assert last_commit(world) == names


def test_an_edit_that_they_had_not_staged_stays_in_sight(world):
    world.write(TASKS, "mine")
    with after(world, f"git checkout -q {TASKS}; echo x >.mcp.json; git add .mcp.json", "idle"):
        assert out(world, "git diff --name-only") == TASKS


@pytest.mark.parametrize("moment", MOMENTS)
def test_a_stub_is_kept_from_their_git_and_the_held_file_is_not_from_a_commands(world, moment):
    with after(world, "echo x | tee .mcp.json app.py", moment) as live:
        world.host("git add -A; git commit -qm mine")
        assert last_commit(world) == ["app.py"]
        if live:
            world.host("echo /a >>.git/info/exclude")
            live.works("echo /b >>.git/info/exclude; touch a b; git add -A; git commit -qm x")
            assert last_commit(world) == [".mcp.json"]
            quietly(live, "sed -i 1d .git/info/exclude")
    assert not live or out(world, "tail -2 .git/info/exclude").split() == ["/a", "/b"]


@pytest.mark.parametrize(
    "setup",
    [
        "true", "git update-index --index-version 4", "git update-index --split-index",
        "git update-index --skip-worktree README.md; echo mine >README.md",
        "echo /nothing >.git/info/sparse-checkout",
    ],
)  # fmt: skip
def test_the_sandboxs_git_goes_on_seeing_every_change(world, setup):
    world.host(setup)
    with after(world, "git merge -q other", "idle") as live:
        assert out(world, "git status --short") == ""
        assert quietly(live, "git diff-index --quiet HEAD; git status --short") == ""
        live.works(f"echo x >>{TASKS}; rm -r .claude/skills; git commit -qam x")
        assert last_commit(world) == [SKILL, TASKS]
        live.works(f"echo y >>{TASKS}; git add {TASKS}; git commit -qm y {TASKS}")
        assert last_commit(world) == [TASKS] and out(world, "git status --short") == ""
        live.works("git reset -q --hard other~")
        assert held(world) == {} and out(world, "git status --short") == ""
    assert traces(world) == ("S README.md" if "README" in setup else "")


def test_a_file_from_the_same_second_as_the_index_is_no_exception(world):
    with Live(world) as live:
        live.works("true")
        commit(world, "now", TASKS)
        live.holds(f"echo x >{TASKS}; git commit -qam x")
        assert out(world, "git status --short") == ""


def test_after_a_reject_both_gits_see_the_users_files(world):
    world.run("git merge -q other")
    world.pinfold("reject", "--yes")
    assert len(out(world, "git status --short").splitlines()) == 4 and traces(world) == ""


@pytest.mark.parametrize("is_accepted", [False, True])
def test_an_index_that_undo_puts_back_has_todays_marks(world, is_accepted):
    world.run("git merge -q other")
    world.run("echo x >new; git add new")
    (call,) = [line for line in out(world, "pinfold undo --list").split("\n") if "add new" in line]
    world.host(f"pinfold {'accept --yes' if is_accepted else 'changes'}")
    world.host(f"pinfold undo --yes --id {call.split()[0]}")
    assert out(world, "git status --short") == "" and bool(traces(world)) != is_accepted


def test_status_and_the_question_say_what_waits(world):
    assert "wait" not in world.pinfold("status").stdout
    world.run(f"rm {GONE}")
    assert "1 change waits for your yes" in world.pinfold("status").stdout
    assert json.loads(world.pinfold("status", "--json").stdout)["heldChanges"] == 1
    place = Place.find(str(world.project), world.env)
    found = proposals.find(place, lambda _: True)
    assert (
        "This REMOVES it."
        in proposals.propose(place, "accept", found, recorded_accept, in_terminal=False).question
    )


def test_the_start_line_says_what_waits(host):
    host.run("echo x >.mcp.json")
    reply = host.reply({"hook_event_name": "SessionStart"})
    assert "1 change waits for your yes" in reply["systemMessage"]
