"""Undo speaks of git's changes in git's terms, and knows what git can restore."""

import shlex

import pytest

from sandbox_core.undo.git_terms import name_of
from tests.git.test_daily import out
from tests.support.undoing import text, undo
from tests.support.world import linux_only

pytestmark = linux_only
COMMIT = "git commit -q --allow-empty -m"


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("/p/.git/refs/heads/a/b", "branch a/b"),
        ("/p/.git/refs/heads/modules/x/HEAD", "branch modules/x/HEAD"),
        ("/p/.git/modules/a/b/refs/tags/v1", "tag v1"),
        ("/p/.git/modules/a/logs/HEAD", "reflog of HEAD"),
        ("/p/.git/worktrees/w/index", "staging area"),
        ("/p/.git/objects/ab/cd", ""),
        ("/p/refs/heads/a", ""),
    ],
)
def test_gits_files_have_gits_names(path, name):
    assert name_of(path) == name


def test_branches_commits_and_the_stash_are_named(world):
    world.host(
        f"git branch -m main; git switch -qc feature; {COMMIT} f; git switch -q main; git tag v1\n"
        "git pack-refs --all; echo s >README.md; git stash -q"
    )
    world.run(f"git branch -qD feature; git tag -d v1; git stash drop -q; {COMMIT} a; {COMMIT} b")
    world.run("git switch -qc topic; git init -q lib")
    assert undo(world).splitlines()[1:4] == [
        "  revert   HEAD (back to branch main)",
        "  remove   branch topic",
        "  remove   repository in lib",
    ]
    said = undo(world, "--dry-run")
    assert "restore  branch feature (1 commit)" in said and "restore  tag v1" in said
    assert "revert   branch main (takes back 2 commits)" in said and "restore  stash" in said
    assert "staging area" not in said and ".git" not in said
    assert "branch main (takes back 2 commits)" in undo(world)
    assert "branch main (brings back 2 commits)" in undo(world, verb="redo")


@pytest.mark.parametrize("agent", ["git add -A", "git add -A; git commit -qm agent"])
def test_neither_an_undo_nor_its_advice_reverses_a_later_commit(world, agent):
    world.run(f"echo agent | tee README.md new; {agent}")
    world.host(f"{COMMIT} mine; echo mine >README.md")
    state = "git diff --cached --stat; git reflog; git log --oneline"
    before = out(world, state)
    said = undo(world, status=1)
    assert "staging area (.git/index)" in said and out(world, state) == before
    (advice,) = (line for line in said.splitlines() if "--force" in line)
    undo(world, *shlex.split(advice.partition("pinfold undo ")[2]))
    assert text(world, "README.md") == "hello\n" and out(world, state) == before


def test_only_what_git_cannot_restore_raises_the_alarm(world):
    def alarm(script):
        done = world.run(script)
        assert done.returncode == 0, done.stdout
        return done.stdout.partition("a command removed ")[2].partition(" that git cannot")[0]

    def fill(folder):
        return f"mkdir -p {folder}; for n in $(seq 12); do echo {folder} $n >{folder}/$n; done"

    world.host(
        f"{fill('build')}; git add -A; git commit -qm build\n"
        f"git worktree add -q tree; cd tree; {fill('new')}; git add -A; git commit -qm new; cd ..\n"
        f"{fill('stashed')}"
    )
    assert not alarm("git worktree remove tree; git stash -qu; git rm -qr build")
    world.host(
        f"git reset -q --hard; echo edited >build/1; {fill('staged')}; git add staged\n"
        f"{fill('untracked')}"
    )
    assert alarm("rm -r untracked; git rm -qrf build staged") == "25 files"


@pytest.mark.parametrize("folder", [".", "refs/library"])
def test_a_branch_that_stays_keeps_its_reflog(world, folder):
    git = f"git -C {folder}"
    world.host(f"git init -q -b main {folder} && {git} commit -qm First --allow-empty")
    world.run(f"{git} commit -qm Calls --allow-empty")
    world.host(f"{git} pack-refs --all")
    before = world.host(f"{git} reflog main").stdout
    assert "Calls" in before
    undo(world, status=1)
    assert world.host(f"{git} reflog main").stdout == before


def test_a_redo_suggests_no_force_once_git_has_been_used(world):
    world.run("echo call >README.md; git commit -qam Calls")
    undo(world)
    world.write("README.md", "mine")
    assert "too, run: pinfold redo --force\n" in undo(world, "--dry-run", verb="redo")
    world.host("git commit -qam Mine")
    said = undo(world, verb="redo", status=1)
    assert "git has been used since" in said and "--force" not in said
