"""A command's write to a file that runs later goes to a copy that only the sandbox sees."""

import json
import os
import signal
import sys
import time

import pytest

from sandbox_core.policy.files import FileRules
from sandbox_core.writes.held.copy import HeldCopy
from sandbox_core.writes.held.versions import MAX_BYTES
from tests.git.test_daily import out, quietly
from tests.support.live import Live, descendants, eventually, running
from tests.support.reduced import reduce
from tests.support.world import SECRET, linux_only

pytestmark = linux_only

JOB = "sleep 600 >/dev/null 2>&1 &"
PROTECTED = [
    ".vscode/tasks.json",
    ".claude/skills/a/SKILL.md",
    ".mcp.json",
    ".env",
    "opencode.json",
]


def held(world):
    listed = json.loads(world.pinfold("changes", "--json").stdout)["changes"]
    return {os.path.relpath(c["path"], world.project): (c["action"], c["state"]) for c in listed}


def commit(world, text, *names):
    for name in names:
        world.write(name, text)
    world.host(f"git add -A; git commit -qm {text}")


@pytest.fixture(params=["root", "non-root"])
def branched(world, request):
    """`other` changes each protected file, and adds and removes some."""
    commit(world, "old", *PROTECTED, ".vscode/gone.json", ".zed/settings.json")
    world.host("git switch -qc other; git rm -qr .vscode/gone.json .zed")
    commit(world, "new", *PROTECTED, ".idea/a/b.xml", ".envrc", "app.py")
    world.host("git switch -q main")
    return reduce(world, request.param)


@pytest.mark.parametrize(
    "verb", ["merge -q other", "switch -q other", "rebase -q other", "reset -q --hard other"]
)
def test_git_finishes_and_records_no_reversal(branched, verb):
    world = branched
    with Live(world) as live:
        (note,) = live.run(f"git {verb} && touch ~/work/app/ok").notes
        assert "pinfold accept" in note and ".mcp.json" in note
        assert quietly(live, f"rm ok; cat {' '.join(PROTECTED)}; git status --short") == "new" * 5
        assert {world.path(name).read_text() for name in PROTECTED} == {"old"}
        assert world.path(".zed/settings.json").exists() and not world.path(".idea/a").exists()
    assert not world.path(".idea").exists() and not world.path(".envrc").exists()
    assert world.run("echo x >>README.md; git add -A; git commit -qm x").stdout == ""
    assert out(world, "git show --name-only --format=") == "README.md"
    assert world.pinfold("accept", "--yes").returncode == 0
    assert out(world, "git status --short") == "" and held(world) == {}
    assert not world.path(".zed").exists()


def test_going_there_and_back_leaves_nothing(branched):
    with Live(branched) as live:
        before = out(branched, "ls -A; git status --short")
        quietly(live, "git switch -q other; git switch -q main; git status --short")
        assert held(branched) == {} and out(branched, "ls -A; git status --short") == before


def test_a_stash_of_the_users_edit_loses_nothing(world):
    commit(world, "old", ".vscode/tasks.json", ".mcp.json")
    for name in (".vscode/tasks.json", ".mcp.json"):
        world.write(name, "mine")
    with Live(world) as live:
        assert live.works("git stash -q; cat .mcp.json .vscode/tasks.json") == "oldold"
        assert world.path(".mcp.json").read_text() == "mine"
        assert quietly(live, "git stash pop -q; cat .mcp.json") == "mine"
    assert held(world) == {}


@pytest.mark.parametrize("name", [".vscode/tasks.json", ".mcp.json"])
@pytest.mark.parametrize(
    "script",
    [
        "sed -i s/old/new/ {0}", "printf new >t; mv t {0}", "printf new >t; cp -p t {0}",
        "cd $(dirname {0}); printf new >$(basename {0}); grep -q new $(basename {0}); cd -",
        "rm {0}; test ! -e {0}; printf new >{0}", "truncate -s0 {0}; printf new >>{0}",
        "ln -s {0} l; printf new >l", "mv {0} t; printf new >t; mv t {0}",
        "exec 5<{0}; printf new >/dev/fd/5",
    ],
)  # fmt: skip
def test_each_way_to_write_is_held(world, name, script):
    world.write(name, "old")
    done = world.run(f"set -e; {script.format(name)}; cat {name}")
    assert done.returncode == 0 and "newpinfold: held" in done.stdout
    assert world.path(name).read_text() == "old"
    assert held(world) == {name: ("changed", "held")}


def test_it_is_said_once_and_not_at_all_for_the_same_content(world):
    world.write(".vscode/tasks.json", "old").chmod(0o600)
    with Live(world) as live:
        quietly(live, "rm -r .vscode; mkdir -p .vscode; printf old >.vscode/tasks.json")
        assert (
            len(live.run("mkdir -p .claude/skills/a; echo x >.claude/skills/a/SKILL.md").notes) == 1
        )
        assert quietly(live, "cat .claude/skills/a/SKILL.md") == "x\n"
        assert "tasks.json" in live.run("chmod +x .vscode/tasks.json").notes[0]
    assert not os.access(world.path(".vscode/tasks.json"), os.X_OK)


def test_the_users_edits_flow_in_and_win(world):
    for name in "abc":
        world.write(f".vscode/{name}", "old")
    with Live(world) as live:
        live.works(f"{JOB}\necho theirs | tee .vscode/a .vscode/b")
        world.host("cd .vscode; echo mine >t; mv t a; rm c; echo mine >d")
        ran = live.run("cat .vscode/*")
        assert ran.output == "mine\ntheirs\nmine\n" and ".vscode/a" in ran.notes[0]
    assert held(world) == {".vscode/a": ("changed", "conflict"), ".vscode/b": ("changed", "held")}
    done = world.pinfold("accept", "--yes")
    assert done.returncode == 1 and ".vscode/a: a conflict" in done.stdout
    assert out(world, "cat .vscode/*").split() == ["mine", "theirs", "mine"]


def test_no_stub_takes_a_name_that_the_users_git_is_writing_anew(world):
    """git removes a file and creates it exclusively, and a switch exits with 0 if that fails."""
    real = world.write(".mcp.json", "{}")
    with Live(world) as live:
        live.works("echo 1 >.mcp.json; (while :; do touch .git/index.lock; rm .git/*.lock; done) &")
        for number in range(400):
            real.unlink()
            time.sleep(0.002)
            with real.open("x") as file:
                file.write(str(number))
            time.sleep(0.002)
        assert live.works("cat .mcp.json") == "399"


def test_a_kill_while_the_users_edit_flows_in_does_not_make_it_a_commands(world, monkeypatch):
    real, rules = world.write(".mcp.json", "first"), FileRules((), str(world.home))
    copy = HeldCopy(world.base, str(real))
    copy.fill(False, rules, 1 << 20)
    copy.save()
    real.write_text("second")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(copy, "_make_mountpoints", sys.exit)  # the step after the copy is written
        copy.sync(print)
    real.write_text("first")
    later = HeldCopy(world.base, str(real))
    later.load((world.base / "record.json").read_bytes())
    later.sync(print)
    assert later.item("").data == b"first" and not later.changed()


def test_the_user_takes_a_new_name_over(world):
    with Live(world) as live:
        live.works(f"{JOB}\nmkdir .vscode; echo theirs | tee .mcp.json .vscode/a")
        assert out(world, "cat .mcp.json; ls .vscode") == "{}"
        world.host("echo mine | tee .mcp.json .vscode/b")
        assert live.works("cat .mcp.json .vscode/*").split() == ["mine", "theirs", "mine"]
    assert out(world, "cat .mcp.json .vscode/*").split() == ["mine", "mine"]


def test_moving_the_project_away_and_back_takes_nothing(world):
    commit(world, "old", *PROTECTED)
    with Live(world) as live:
        live.works(f"{JOB}\necho new >.vscode/tasks.json")
        away = world.project.rename(world.project.with_name("away"))
        live.ask("check")
        away.rename(world.project)
        live.ask("check")
        assert live.works("cat .vscode/tasks.json") == "new\n"
    assert out(world, "git status --short") == ""
    assert held(world) == {".vscode/tasks.json": ("changed", "held")}


def test_removing_a_file_whose_absence_runs_nothing_keeps_a_copy(world):
    commit(world, "old", ".mcp.json", ".env")
    done = world.run("rm .mcp.json && test ! -e .mcp.json && ! rm .env")
    assert (
        done.returncode == 0
        and "A copy is kept" in done.stdout
        and "refused to remove" in done.stdout
    )
    assert held(world) == {".mcp.json": ("removed", "removed")}
    world.pinfold("reject", "--yes")
    assert out(world, "git status --short") == ""


def test_what_is_hidden_shut_or_open_inside_a_copy_stays_so(world):
    world.write(".claude/secret")
    world.write(".claude/worktrees/w/file", "old")
    world.sandbox(filesystem={"denyRead": [".claude/secret"]})
    before = world.path(".claude/settings.local.json").read_text()
    checks = (
        "! cat .claude/secret; ! echo x >.claude/secret; ! echo x >.claude/settings.local.json\n"
        "! mv .claude/a .claude/settings.local.json; ! rm .claude/settings.local.json\n"
        "echo new >.claude/worktrees/w/file"
    )
    with Live(world) as live:
        for script in (f"echo a >.claude/a; {checks}", checks):
            assert SECRET not in live.works(script)
            assert live.works("cat .claude/settings.local.json") == before
            assert (
                out(world, "cat .claude/worktrees/w/file; echo old >.claude/worktrees/w/file")
                == "new"
            )
    assert held(world) == {".claude/a": ("added", "held")}
    assert not out(world, f"grep -rl {SECRET} ~/.local/share/pinfold || true")


def test_two_sessions_share_what_is_held(branched):
    with Live(branched) as one, Live(branched) as two:
        two.works(
            "(until [ -e go ]; do sleep .01; done\n"
            "git commit -qam x --allow-empty; touch .git/done) &"
        )
        one.works("git merge -q other; touch go")
        eventually(branched.path(".git/done").exists)
        assert out(branched, "git show --name-only --format=") == ""
        branched.pinfold("reject", "--yes")
        assert one.works("cat .mcp.json") == two.works("cat .mcp.json") == "old"


def test_past_the_size_limit_a_write_is_refused(world):
    with Live(world) as live:
        live.works("mkdir .vscode; echo small >.vscode/a")
        ran = live.run(f"truncate -s {MAX_BYTES + 1} .vscode/big; echo x >.vscode/b")
        assert ran.status and "quota" in ran.output and "at most 128 MiB" in "".join(ran.notes)
        assert live.works("echo x >.vscode/c; ls .vscode").split() == ["a", "c"]


def test_after_a_kill_nothing_is_planted_and_nothing_is_lost(world):
    with Live(world) as live:
        live.works(
            "mkdir .vscode\n"
            "(while :; do echo planted | tee .mcp.json >>.vscode/a; done) >/dev/null &"
        )
        eventually(lambda: ".vscode/a" in held(world))
        inside = descendants(live.pid)
        os.kill(live.pid, signal.SIGKILL)
    eventually(lambda: not any(map(running, inside)))
    assert "planted" not in out(world, "cat .mcp.json; ls .vscode")
    assert "planted" in world.run("head -1 .vscode/a").stdout
    assert out(world, "git status --short --ignored; ls -A") == ".git\nREADME.md"


def test_the_user_is_told_at_the_next_call(host):
    host.run("echo x >.mcp.json")
    message = host.reply(host.event("Read", file_path="/etc/hosts"))["systemMessage"]
    assert ".mcp.json" in message and "pinfold accept" in message


@pytest.mark.parametrize(
    "script",
    [
        "touch .git/.git; mkdir hooks; echo x >hooks/a; cp hooks/a .git/hooks",
        "touch .github/.git; mkdir hooks; echo x >hooks/a; cp hooks/a .github/hooks",
        "mkdir hooks; echo x >hooks/a; git config core.hooksPath hooks; cp hooks/a .github/hooks",
        "cp -r .github/hooks hooks; rm -rf .github; echo x >hooks/a; cp hooks/a .github/hooks",
    ],
)
def test_an_ordinary_folder_is_no_model_for_a_protected_one(world, script):
    world.write(".github/hooks/mine")
    assert "pinfold: held" in world.run(script).stdout
    assert out(world, "ls .github/hooks .git/hooks | grep -x -e a -e mine") == "mine"


def test_a_worktree_with_the_projects_own_files_comes_and_goes_in_silence(world):
    commit(world, "old", ".mcp.json", ".claude/commands/a.md")
    with Live(world) as live:
        quietly(live, f"{JOB}\ngit worktree add -q .claude/worktrees/w")
        assert out(world, "git -C .claude/worktrees/w status --short") == ""
        quietly(live, "git worktree remove .claude/worktrees/w")
    assert out(world, "ls -A .claude") == "commands"


def test_the_users_edit_in_a_worktree_stays(world):
    commit(world, "old", ".mcp.json", ".claude/commands/a.md")
    world.host("git worktree add -q .claude/worktrees/w")
    edited = [
        world.write(f".claude/worktrees/w/{n}", "mine")
        for n in (".mcp.json", ".claude/commands/a.md")
    ]
    assert world.run("git -C .claude/worktrees/w checkout -q .").returncode == 0
    assert [path.read_text() for path in edited] == ["mine", "mine"]


def test_what_comes_to_be_hidden_or_open_in_a_held_folder(world):
    world.write(".vscode/token")
    world.sandbox(filesystem={"denyRead": ["**/*.key"]})
    with Live(world) as live:
        assert live.works("echo x | tee .vscode/a >.claude/a; cat .vscode/token") == SECRET
        world.write(".vscode/new.key")
        assert [*held(world)] == [".claude/a", ".vscode/a"]
        world.sandbox(filesystem={"denyRead": ["**/*.key", ".vscode/token"]})
        assert SECRET not in live.fails("cat .vscode/token .vscode/new.key")
        world.path(".vscode/new.key").unlink()
        assert quietly(live, "git worktree add -q .claude/worktrees/w; ls .vscode") == "a\ntoken\n"
        assert world.path(".claude/worktrees/w/README.md").exists()
    assert [*held(world)] == [".claude/a", ".vscode/a"]


def test_a_file_that_git_removed_is_not_added_again(world):
    commit(world, "old", "opencode.json")
    world.host(
        "git switch -qc other; git rm -q opencode.json; git commit -qm x; git switch -q main"
    )
    with Live(world) as live:
        live.holds("git switch -q other && git add -A && git diff --cached --quiet")
        assert quietly(live, "git add -A; git status --short") == ""
        assert live.works("echo more >>opencode.json; cat opencode.json") == "oldmore\n"
        world.pinfold("reject", "--yes")
        quietly(live, "git switch -qf main; git switch -q other; git switch -q main")
    assert held(world) == {}


def test_a_file_that_cannot_be_read_does_not_stop_the_rest(world):
    reduce(world, "non-root")
    world.write(".vscode/a", "old")
    with Live(world) as live:
        live.holds("echo new >.vscode/a")
        world.write(".vscode/shut").chmod(0)
        os.mkfifo(world.path(".vscode/pipe"))
        assert live.works("cat .vscode/a; ls .vscode").split() == ["new", "a", "pipe", "shut"]
    assert world.pinfold("accept", "--yes").returncode == 0
    assert world.path(".vscode/a").read_text() == "new\n"


def test_a_rename_in_a_copy_does_not_get_round_a_denial(world):
    world.write(".vscode/sub/locked", "old")
    world.write(".vscode/free/a", "old")
    world.sandbox(filesystem={"denyWrite": [".vscode/sub/locked"]})
    script = "cd .vscode; mv free f; mv sub s; echo new >s/locked; mv -T s sub; cat sub/locked f/a"
    assert "oldold" in world.run(script).stdout


def test_git_removes_a_linked_skill(world):
    world.write(".agents/skills/x/SKILL.md")
    world.host("git add -A; git commit -qm a; git branch without; mkdir -p .claude/skills")
    world.host("ln -s ../../.agents/skills/x .claude/skills; git add -A; git commit -qm b")
    with Live(world) as live:
        live.holds("git switch -q without; test ! -L .claude/skills/x")
        assert quietly(live, "git switch -q main; git status --short") == ""
