"""Whose a repository is, and what a sweep may touch."""

import pytest

from tests.support.world import linux_only

HOOK = "echo 'exit 0' > {}/hooks/pre-commit"


def test_a_repository_that_was_there_is_shut_and_left_as_it_is(world, guarded):
    world.host(f"git init -q old; {HOOK.format('old/.git')}; git -C old config core.pager cat")
    world.host("ln -s elsewhere old/.git/mine")
    guard = guarded()
    guard.close()
    assert guard.evicted == []
    assert not guard.may_write("old/.git/hooks/x") and not guard.may_write("old/.git/config")
    assert guard.may_write("old/.git/index")


def test_a_new_repository_keeps_its_harmless_settings(world, guarded):
    guard = guarded()
    world.host(f"git clone -q . new; {HOOK.format('new/.git')}; git -C new config core.pager x")
    guard.settle()
    assert sorted(guard.evicted) == ["new/.git/config", "new/.git/hooks/pre-commit"]
    assert guard.may_write("new/.git/config")
    listed = world.host("git -C new config --local --list").stdout
    assert "remote.origin.url" in listed and "core.pager" not in listed


def test_ordinary_new_repositories_are_not_touched(world, guarded):
    guard = guarded()
    world.host(
        "git clone -q . a; git clone -q --mirror . b.git; git worktree add -q c\n"
        "git clone -q --sparse . d; git -c protocol.file.allow=always submodule -q add ./a e/f\n"
        "git init -q --separate-git-dir=g.git g; mkdir h; touch h/.git h/HEAD\n"
        "git worktree add -q ../outside"
    )
    assert guard.settle() == "" and guard.evicted == []


@pytest.mark.parametrize(
    ("script", "gone"),
    [
        ("rm n/.git/config; mkfifo n/.git/config", "n/.git/config"),
        ("truncate -s 1G n/.git/config", "n/.git/config"),
        ("echo '[[[' > n/.git/config", "n/.git/config"),
        ("git -C n config core.worktree ~", "n/.git/config"),
        ("git -C n config include.path ../x", "n/.git/config"),
        ("echo '[core] pager = x' > n/.git/config.worktree", "n/.git/config.worktree"),
        ("rm -r n/.git/hooks; ln -s .. n/.git/hooks", "n/.git/hooks"),
        ("touch n/.git/hooks/x; chmod 111 n/.git/hooks", "n/.git/hooks"),
        ("ln -s ~/x .git/logs/x; chmod 111 .git/logs", ".git/logs/x"),
        ("ln -s .. .git/modules", ".git/modules"),
        ("mkdir -p half/.git/hooks; touch half/.git/hooks/x", "half/.git/hooks/x"),
        pytest.param("mkdir m; echo gitdir: /proc/self/cwd/x > m/.git", "m/.git", marks=linux_only),
        ("mkdir m; echo gitdir: ../.git > m/.git", "m/.git"),
        ("mkdir m; mkfifo m/.git", "m/.git"),
        ("mkdir .git/remotes; echo 'URL: x' > .git/remotes/origin", ".git/remotes/origin"),
        pytest.param("ln -s /proc/self/cwd r; git -C n remote add o ../r/x", "r", marks=linux_only),
        ("mkdir .git/sequencer; git config -f .git/sequencer/opts options.strategy ../x",
         ".git/sequencer/opts"),
        ("mkdir .git/rebase-apply; echo --build-fake-ancestor=/x > .git/rebase-apply/apply-opt",
         ".git/rebase-apply/apply-opt"),
        ("git init -q --bare .git/modules/a/b; touch .git/modules/a/b/hooks/x",
         ".git/modules/a/b/hooks/x"),
    ],
)  # fmt: skip
def test_what_cannot_be_shown_harmless_is_evicted(world, guarded, script, gone):
    guard = guarded()
    world.host(f"git init -q n; {script}")
    guard.settle()
    assert len(guard.evicted) == 1 and guard.evicted[0].startswith(gone)


def test_a_sweep_cannot_be_steered_outside_the_writable_folders(world, guarded):
    world.host(f"git init -q ~/other; {HOOK.format('~/other/.git')}")
    guard = guarded()
    world.host("git init -q n; git -C n remote add o ~/other; mkdir m; ln -s ~/other/.git m/.git")
    guard.settle()
    assert guard.evicted == ["m/.git"]


def test_no_checkout_may_keep_its_git_data_in_a_temp_folder(world, guarded):
    world.env["TMPDIR"] = str(world.write("~/tmp/x").parent)
    guard = guarded(writable=["~/tmp", "~/kept"])
    world.host("mkdir ~/kept; for n in tmp kept; do git init -q --separate-git-dir ~/$n/g $n; done")
    guard.settle()
    assert guard.evicted == ["tmp/.git"]


def test_a_folder_opened_later_brings_the_users_repositories(world, guarded):
    guard = guarded()
    world.host(f"git init -q ~/other; {HOOK.format('~/other/.git')}")
    wider = guarded(writable=["~/other"])
    guard.roots, guard.policy = wider.roots, wider.policy
    guard.settle()
    assert guard.evicted == [] and not guard.may_write("~/other/.git/hooks/x")


def test_a_sweep_missed_through_a_crash_happens_at_the_next_start(world, guarded):
    world.host(f"git init -q old; {HOOK.format('old/.git')}")
    guarded()  # never closed
    world.host(f"git init -q new; {HOOK.format('new/.git')}; ln -s ~/x .git/FETCH_HEAD")
    guard = guarded()
    assert sorted(guard.evicted) == [".git/FETCH_HEAD", "new/.git/hooks/pre-commit"]


def test_a_clone_stays_removable_in_later_sessions_until_the_user_takes_it_over(world, guarded):
    first = guarded()
    world.host("git init -q new")
    first.close()
    second = guarded()
    assert second.may_write("new/.git/config")
    second.close()
    world.host(HOOK.format("new/.git"))
    third = guarded()
    third.close()
    assert third.evicted == [] and not third.may_write("new/.git/config")


def test_the_users_own_rebase_keeps_its_exec_lines(world, guarded):
    todo = world.write(".git/rebase-merge/git-rebase-todo", "pick 1 a\nexec make\n")
    guard = guarded()
    todo.write_text("exec make\n")
    guard.settle()
    assert todo.read_text() == "exec make\n"
    todo.write_text("edit 1 x\n \tx\tother\n")
    guard.settle()
    assert todo.read_text() == "edit 1 x\nbreak\n"


@pytest.mark.parametrize(
    ("script", "shut", "still_open"),
    [
        ("git config core.hooksPath tools/hooks", "tools/hooks/pre-push", "tools/build"),
        ("git config --global core.hooksPath .hooks", ".hooks/pre-push", "hooks"),
        ("git config core.hooksPath .husky/_", ".husky/pre-commit", "src"),
        ("git config core.hooksPath .", "pre-commit", "README.md"),
        ("git config core.fsmonitor tools/watch", "tools/watch", "tools/build"),
        ("ln -s ../../tools/check .git/hooks/pre-commit", "tools/check", "tools/build"),
        ("git config includeIf.onbranch:x.path ../shared.cfg", "shared.cfg", "other.cfg"),
        ("git config include.path ../a; git config -f a include.path b", "b", "c"),
        ("git worktree add -q w", "w/.git", "w/README.md"),
        ("git worktree add -q w", ".git/worktrees/w/gitdir", ".git/worktrees/w/HEAD"),
    ],
)
def test_what_the_configuration_loads_is_shut(world, guarded, script, shut, still_open):
    world.host(script)
    guard = guarded()
    assert not guard.may_write(shut)
    assert guard.may_write(still_open)
