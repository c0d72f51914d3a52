"""The private copies of the configuration and the index, and what comes back from them."""

import os
import subprocess
import time
from pathlib import Path

import pytest


def local(world, key):
    return world.call(["git", "config", "--local", "--get-all", key]).stdout.strip()


def configure(guard, *changes):
    for change in changes:
        guard.world.host(f"git config --file {guard.copy_of('.git/config')} {change}")


def test_harmless_keys_are_saved_in_place_and_the_rest_are_named(world, guarded):
    world.host("echo '# my note' >> .git/config")
    guard = guarded()
    inode = world.path(".git/config").stat().st_ino
    configure(guard, "branch.main.remote origin", "core.fsmonitor ./x", "alias.st '!x'")
    notes = guard.settle()
    assert local(world, "branch.main.remote") == "origin"
    assert local(world, "core.fsmonitor") == local(world, "alias.st") == ""
    assert "core.fsmonitor, alias.st" in notes
    assert world.path(".git/config").stat().st_ino == inode
    assert "# my note" in world.path(".git/config").read_text()
    assert guard.settle() == ""


def test_only_harmless_keys_can_be_removed(world, guarded):
    world.host("git config core.hooksPath /dev/null; git remote add old /nowhere")
    guard = guarded()
    configure(guard, "--unset core.hooksPath", "--remove-section remote.old")
    assert "core.hookspath" in guard.settle()
    assert local(world, "core.hooksPath") == "/dev/null"
    assert world.host("git remote").stdout == ""


def test_the_users_changes_meanwhile_are_kept_and_win(world, guarded):
    guard = guarded()
    configure(guard, "user.name Sandbox", "pull.rebase true")
    world.host("git config user.name Me; git config pull.ff only")
    assert "the user changed user.name" in guard.settle()
    expected = {"user.name": "Me", "pull.ff": "only", "pull.rebase": "true"}
    assert {key: local(world, key) for key in expected} == expected
    assert Path(guard.copy_of(".git/config")).read_text() == world.path(".git/config").read_text()


def test_no_key_that_runs_code_stays_if_it_reached_the_real_file_during_a_command(world, guarded):
    world.host("git config core.editor ed")
    guard = guarded()
    world.host("git config core.editor x; git config alias.st '!x'; git config pull.ff only")
    guard.settle()
    found = [local(world, key) for key in ("core.editor", "alias.st", "pull.ff")]
    assert found == ["ed", "", "only"]
    assert "!x" in (guard.folder / "quarantine/1").read_text()

    world.host("git config alias.st status")  # now, between commands
    guard.guard.rules(guard.policy, guard.markers(), idle=True)
    guard.prepare()
    guard.settle()
    assert local(world, "alias.st") == "status"


@pytest.mark.parametrize("damage", ["echo '[[[' > $F", "mv $F c; ln -s ../c $F"])
def test_a_real_file_that_cannot_be_checked_is_put_back(world, guarded, damage):
    before = world.path(".git/config").read_text()
    guard = guarded()
    world.host(damage, env={"F": ".git/config"})
    guard.settle()
    assert guard.evicted == [".git/config"]
    assert world.path(".git/config").read_text() == before


def test_a_change_waits_for_the_users_lock(world, guarded):
    guard = guarded()
    configure(guard, "pull.rebase true")
    lock = world.write(".git/config.lock", "")
    assert "lock file" in guard.settle()
    assert local(world, "pull.rebase") == ""
    lock.unlink()
    guard.settle()
    assert local(world, "pull.rebase") == "true"


@pytest.mark.parametrize(
    "damage",
    [
        "rm $F; mkfifo $F",
        "rm $F; ln -s ~/other/config $F",
        "rm $F",
        "rm $F; mkdir $F",
        "truncate -s 1G $F",
        "echo '[[[' > $F",
        "rm -r ${F%/*}; ln -s ~/other ${F%/*}",
        'for i in $(seq 1001); do echo "[branch \\"$i\\"] merge = x"; done >> $F',
    ],
)
def test_a_damaged_copy_changes_nothing_and_is_made_again(world, guarded, damage):
    other = world.write("~/other/config", "[user]\nname = Secret\n")
    before = world.path(".git/config").read_text()
    guard = guarded()
    world.host(damage, env={"F": guard.copy_of(".git/config")})
    guard.settle()
    guard.prepare()
    assert world.path(".git/config").read_text() == before
    assert other.read_text() == "[user]\nname = Secret\n"
    assert Path(guard.copy_of(".git/config")).read_text() == before


def test_a_hidden_configuration_is_not_copied(guarded):
    assert guarded().view.redirects
    assert not guarded(hidden=[".git/config"]).view.redirects


def test_without_redirects_the_configuration_is_only_shut(guarded):
    guard = guarded(can_redirect=False)
    assert not guard.view.redirects
    assert not guard.may_write(".git/config")
    assert guard.may_write(".git/index")


def test_the_index_is_private_only_when_a_hidden_file_is_tracked(world, guarded):
    world.write("key")
    guard = guarded(hidden=["key"])
    assert str(world.path(".git/index")) not in guard.view.redirects
    world.host("git add key")
    assert str(world.path(".git/index")) in guard.prepare().redirects


@pytest.mark.parametrize("setup", ["", "git update-index --split-index"])
def test_what_both_sides_staged_is_kept_with_the_users_own_marks(world, guarded, setup):
    world.host("touch key mine ours new later; git add key; git commit -qm key")
    world.host(f"git update-index --skip-worktree README.md; {setup}")
    guard = guarded(hidden=["key"])
    private = {"GIT_INDEX_FILE": guard.copy_of(".git/index")}
    assert (
        "S key" in world.host("git add ours; git add -N later; git ls-files -t", env=private).stdout
    )
    world.host("git add mine")
    assert guard.settle() == ""
    listed = world.host("git ls-files -t").stdout.splitlines()
    assert listed == ["S README.md", "H key", "H later", "H mine", "H ours"]
    assert world.host("git diff --cached --name-only").stdout.split() == ["mine", "ours"]


def test_an_index_of_sha256_ids_is_marked_too(world, guarded):
    world.host("rm -rf .git; git init -q --object-format=sha256; touch key; git add .")
    private = {"GIT_INDEX_FILE": guarded(hidden=["key"]).copy_of(".git/index")}
    assert "S key" in world.host("git ls-files -t", env=private).stdout


def test_the_first_command_in_a_small_project_starts_no_git(world, guarded, monkeypatch):
    world.host("git remote add origin https://code.example.test/a; git gc -q; touch .env")
    later = time.time_ns() + 10**10
    monkeypatch.setattr(time, "time_ns", lambda: later)  # no file is too young to be trusted
    monkeypatch.delattr(subprocess, "run")
    try:
        guard = guarded(hidden=[".env"])
        assert guard.view.config and guard.settle() == ""
        guard.close()
    finally:
        monkeypatch.undo()


def test_nothing_is_run_or_opened_while_nothing_changes(world, guarded, monkeypatch):
    world.host("touch key; git add key; git commit -qm key; git init -q old")
    guard = guarded(hidden=["key"])
    world.host("git init -q new")
    markers = guard.markers()
    later = time.time_ns() + 10**10
    monkeypatch.setattr(time, "time_ns", lambda: later)  # no file is too young to be trusted

    def one_command():
        guard.guard.expect(guard.policy, "true")
        rules = guard.guard.rules(guard.policy, markers, idle=True)
        view = guard.guard.prepare(guard.policy, guard.hidden)
        assert guard.guard.settle(guard.policy, markers) == []
        return rules, view

    first = one_command()
    one_command()
    with monkeypatch.context() as patch:
        for module, name in ((subprocess, "run"), (os, "open"), (os, "scandir")):
            patch.delattr(module, name)
        again = one_command()
    assert again[0] is first[0] and again[1] is first[1]
