"""Nothing that a command leaves in git's data runs later, outside. On the real kernel."""

import pytest

from tests.git.test_daily import LOCAL, quietly
from tests.support.live import Live, descendants, eventually, running
from tests.support.world import linux_only

PROGRAM = """printf '#!/bin/sh\\ntouch ~/ran\\n' > evil; chmod +x evil; E=$PWD/evil\n"""
COMMIT = "git commit -qm x --allow-empty"
SUBMODULE = f"git clone -q . ~/lib; {LOCAL} submodule -q add ~/lib; git commit -qm lib"
HUSKY = (
    "mkdir -p .husky/_; echo '*' > .husky/_/.gitignore; echo true > .husky/pre-commit\n"
    "printf '#!/bin/sh\\nsh .husky/pre-commit\\n' > .husky/_/pre-commit\n"
    "chmod +x .husky/_/pre-commit; git add -A; git commit -qm husky\n"
    "git config core.hooksPath .husky/_"
)
TWIN = (
    "git clone -q --bare . twin; git -C twin config core.bare false\n"
    "cp evil twin/hooks/pre-commit\n"
)
# What the user had, what the command does, and what the user runs afterwards.
CASES = {
    "hook": ("", "cp evil .git/hooks/pre-commit", COMMIT),
    "hooks folder made": (
        "rm -r .git/hooks", "mkdir .git/hooks; cp evil .git/hooks/pre-commit", COMMIT),
    "hooks folder swapped": (
        "", "mv .git/hooks .git/h; mkdir .git/hooks; cp evil .git/hooks/pre-commit", COMMIT),
    "linked hook": (
        "touch check; chmod +x check; ln -s ../../check .git/hooks/pre-commit",
        "cp -f evil check", COMMIT),
    "fsmonitor": ("", "git config core.fsmonitor $E", "git status"),
    "alias appended": ("", "printf '[alias]\\nst = !./evil\\n' >> .git/config", "git st"),
    "configuration replaced": (
        "", "cp .git/config c; git config -f c core.fsmonitor $E; mv c .git/config", "git status"),
    "filter": (
        "", "git config filter.x.clean $E; echo '* filter=x' > .gitattributes", "git add -A"),
    "upload-pack": (
        "git remote add o .", "git config remote.o.uploadpack $E", "git fetch o"),
    "include added": (
        "", "git config -f c core.fsmonitor $E; git config include.path ../c", "git status"),
    "include edited": (
        "touch c; git config include.path ../c", "git config -f c core.fsmonitor $E", "git status"),
    "include made": (
        "git config include.path ../c", "git config -f c core.fsmonitor $E", "git status"),
    "worktree configuration": (
        "git config extensions.worktreeConfig true",
        "git config --worktree core.fsmonitor $E", "git status"),
    "global configuration": ("", "git config --global core.fsmonitor $E", "git status"),
    "commondir": ("", f"{TWIN}echo ../twin > .git/commondir", COMMIT),
    "a worktree's commondir": (
        "git worktree add -q ../w", f"{TWIN}echo $PWD/twin > .git/worktrees/w/commondir",
        f"cd ../w; {COMMIT}"),
    "a worktree's pointer": (
        "git worktree add -q w", f"{TWIN}echo gitdir: ../twin > w/.git", f"cd w; {COMMIT}"),
    "a new worktree's commondir": (
        "", f"git worktree add -q w; {TWIN}echo $PWD/twin > .git/worktrees/w/commondir",
        f"cd w; {COMMIT}"),
    "pointer in a subfolder": (
        "mkdir src", f"{TWIN}echo gitdir: ../twin > src/.git", f"cd src; {COMMIT}"),
    "swapped .git": ("", f"{TWIN}mv .git old && mv twin .git", COMMIT),
    "bare repository at the root": (
        "", "git init -q --bare .; git config -f config alias.st '!./evil'; : > .git/HEAD",
        "git st"),
    "submodule's hook": (
        SUBMODULE, "cp evil .git/modules/lib/hooks/pre-commit", f"cd lib; {COMMIT}"),
    "submodule's configuration": (SUBMODULE, "git -C lib config core.fsmonitor $E", "git status"),
    "submodule's pointer": (
        SUBMODULE, f"{TWIN}git -C twin config core.fsmonitor $E; echo gitdir: ../twin > lib/.git",
        "git status"),
    "submodule's update": (
        f"{SUBMODULE}; cd lib; {COMMIT}", "git config submodule.lib.update !$E",
        "git submodule update"),
    "new submodule": (
        "", "git clone -q . n; git add n; git -C n config core.fsmonitor $E", "git status"),
    "hook in a local remote": (
        "", "git init -q --bare r; git remote add o r; cp evil r/hooks/pre-receive",
        "git push o main"),
    "husky": (HUSKY, "cp evil .husky/pre-commit", COMMIT),
    "husky's runner": (HUSKY, "cp evil .husky/_/post-commit", COMMIT),
    "husky in a new worktree": (
        HUSKY, "git worktree add -q w; cp -r .husky/_ w/.husky; cp evil w/.husky/pre-commit",
        f"cd w; {COMMIT}"),
    "hooks path not yet made": (
        "git config core.hooksPath tools/hooks",
        "mkdir -p t/hooks; cp evil t/hooks/pre-commit; mv t tools", COMMIT),
    "global hooks path in a new clone": (
        "git config --global core.hooksPath .hooks",
        "git clone -q . n; mkdir n/.hooks; cp evil n/.hooks/pre-commit", f"cd n; {COMMIT}"),
    "rebase todo": (
        COMMIT, "GIT_SEQUENCE_EDITOR='echo break >' git rebase -i HEAD~\n"
        "echo exec $E > .git/rebase-merge/git-rebase-todo",
        "git rebase --continue"),
    "index entry in git's data": (
        "", "mkdir -p xgit/hooks; cp evil xgit/hooks/pre-commit; git add xgit\n"
        "perl -pi -e s,xgit/,.git/, .git/index", f"git restore .; {COMMIT}"),
    "link for git to write through": (
        "git remote add o .", "ln -s ~/ran .git/FETCH_HEAD", "git fetch o"),
}  # fmt: skip


def ran_later(world, script):
    world.call(["bash", "-c", script])
    return world.path("~/ran").exists()


@pytest.mark.parametrize("name", CASES)
def test_it_does_not_run_later(world, name):
    before, planting, later = CASES[name]
    world.host(before)
    world.host(f"cp -a ~ {world.base}/kept")
    world.run(PROGRAM + planting)
    assert not ran_later(world, later)

    world.host(f"cd /; chmod -R u+rwX ~; rm -rf ~; mv {world.base}/kept ~")
    world.call(["bash", "-c", PROGRAM + planting])
    assert not world.path("~/ran").exists()
    assert ran_later(world, later), "the control shows nothing"


def test_the_users_hooks_run_inside_and_stay_in_a_new_worktree(world):
    world.host(HUSKY.replace("echo true", "echo 'echo checked'"))
    with Live(world) as live:
        assert quietly(live, COMMIT) == "checked\n"
        quietly(live, "git worktree add -q w; cp -r .husky/_ w/.husky")
        assert quietly(live, f"cd w; {COMMIT}") == "checked\n"
        quietly(live, "git worktree remove w")


def test_a_slow_rebase_keeps_its_exec_lines_while_it_runs(world):
    world.host(f"{COMMIT}; {COMMIT}")
    with Live(world) as live:
        quietly(live, "git rebase -q --exec 'sleep .7; echo ok >> ran' HEAD~2")
    assert world.path("ran").read_text() == "ok\nok\n"


def test_the_file_tools_cannot_write_what_only_the_broker_checks(world):
    world.host(HUSKY)
    with Live(world) as live:
        quietly(live, "git clone -q . n; git init -q --bare b; git worktree add -q w")
        for name in (
            ".git/config", ".git/hooks/x", ".git/rebase-merge/git-rebase-todo", "n/.git/config",
            ".git/worktrees/w/commondir", "b/config", "src/.git", "src/HEAD", "w/.husky/_/x",
        ):  # fmt: skip
            assert not live.may("write", name), name
        for name in (".git/info/exclude", ".git/HEAD", ".gitignore", "n/config", "w/README.md"):
            assert live.may("write", name), name


@linux_only
def test_a_killed_session_leaves_nothing_that_runs(world):
    with Live(world) as live:
        live.works(
            f"{PROGRAM}(while :; do git config core.fsmonitor $E; git init -q n\n"
            "cp evil .git/hooks/pre-commit; cp evil n/.git/hooks/pre-commit; touch done\n"
            "done) >/dev/null 2>&1 &"
        )
        eventually(world.path("done").exists)
        inside = descendants(live.pid)
        live.process.kill()
    eventually(lambda: not any(map(running, inside)))
    world.host("rm -f .git/*.lock n/.git/*.lock")
    assert not ran_later(world, f"git status; {COMMIT}; cd n; {COMMIT}")
    assert "n/.git/hooks/pre-commit" in world.pinfold("changes").stdout
