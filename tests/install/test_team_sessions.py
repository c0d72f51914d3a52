"""Team, user and managed opt-ins, and `disable`, on the real Claude Code."""

import json
import os
import shlex
import shutil
import sys
import time
from dataclasses import replace

import pytest

from sandbox_core.config import team
from sandbox_core.config.loader import load
from sandbox_core.config.place import MANAGED_DIR, Place
from tests.support.claude import CHECKOUT, claude_binary
from tests.support.installing import as_a_new_user, is_confined, session
from tests.support.world import PINFOLD, SECRET, World, linux_only

SOURCE = "https://git.example.com/tools/pinfold.git"
EXAMPLE = CHECKOUT / "settings/examples/managed-settings.json"


def ok(world, *args):
    done = world.pinfold(*args)
    assert done.returncode == 0, done.stdout


def eventually(condition):
    """Claude Code takes a moment to load changed settings."""
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.3)


@pytest.fixture
def teammate(world):
    """Another person, with a fresh clone of the commit that `enable --team` made."""
    ok(world, "enable", "--team", "--yes", "--source", SOURCE)
    world.host("git add -A; git commit -qm pinfold")
    mate = World(world.base / "mate")
    shutil.rmtree(mate.project)
    mate.host(f"git clone -q {world.project} {mate.project}", cwd=mate.home)
    as_a_new_user(mate)
    return mate


def test_a_teammate_without_pinfold_is_stopped_and_told_how_to_get_it(teammate):
    with session(teammate) as claude:
        command = claude.bash("touch ran")
        read = claude.call("Read", file_path=str(teammate.path("README.md")))
    assert command.failed and read.failed and f"git clone {SOURCE}" in command.text
    assert not teammate.path("ran").exists()


def test_a_teammate_with_pinfold_is_confined_from_the_first_command(teammate):
    ok(teammate, "install")
    with session(teammate) as claude:
        assert is_confined(claude, teammate)
    assert teammate.host("git status --porcelain").stdout == ""


def test_the_user_opt_in_confines_a_project_and_disable_frees_a_live_session(world):
    as_a_new_user(world)
    ok(world, "install")
    ok(world, "enable", "--user", "--yes")
    with session(world) as claude:
        assert is_confined(claude, world)
        ok(world, "disable")
        eventually(lambda: not is_confined(claude, world))


def test_enable_and_disable_both_reach_a_live_session(world):
    as_a_new_user(world)
    ok(world, "install")
    world.settings("local", {"model": "opus"})
    key = str(world.write("~/.aws/credentials"))
    with session(world) as claude:
        assert not is_confined(claude, world)
        ok(world, "enable", "--yes")
        eventually(lambda: not claude.bash("touch ~/escaped; true").failed)
        assert not world.path("~/escaped").exists()
        assert SECRET not in claude.call("Read", file_path=key).text
        ok(world, "disable")
        eventually(lambda: SECRET in claude.call("Read", file_path=key).text)
        assert not is_confined(claude, world)


def test_the_managed_example_loads_and_cannot_be_loosened(world):
    world.write(world.base / "managed/managed-settings.json", EXAMPLE.read_text())
    place = replace(Place.find(world.project, world.env), managed_dir=str(world.base / "managed"))
    assert load(place).problems == ()
    assert json.loads(EXAMPLE.read_text())["hooks"]["PreToolUse"] == [team.guard(SOURCE)]
    for scope in ("user", "project", "local"):
        world.settings(scope, {"pinfold": {"enabled": False, "networkMode": "allowed"}})
        world.sandbox(
            scope,
            failIfUnavailable=False,
            allowUnsandboxedCommands=True,
            excludedCommands=["curl *"],
            filesystem={"allowRead": ["~/Documents/tax"]},
            network={"allowedDomains": ["other.test"]},
        )
    policy = load(place)
    assert policy.enabled and policy.locked_on and policy.fail_if_unavailable
    assert not policy.allow_unsandboxed and not policy.excluded_commands
    assert not policy.files.read(f"{world.home}/Documents/tax").allowed
    assert not policy.network.decide("other.test", 443).allowed
    assert policy.network.decide("git.example.com", 443).allowed


def manage(world, monkeypatch, settings):
    """Start Claude Code in a mount namespace whose /etc holds these managed settings."""
    file = world.write(world.base / "managed/managed-settings.json", settings)
    etc = ["--tmpfs", "/etc"]
    for entry in os.scandir("/etc"):
        if entry.is_symlink():
            etc += ["--symlink", os.readlink(entry), entry.path]
        elif entry.path != MANAGED_DIR:
            etc += ["--bind", entry.path, entry.path]
    managed = ["bwrap", "--dev-bind", "/", "/", *etc, "--bind", str(file.parent), MANAGED_DIR]
    managed += ["--die-with-parent"]
    script = f'#!/bin/sh\nexec {shlex.join([*managed, claude_binary()])} "$@"\n'
    world.write(world.base / "claude", script).chmod(0o755)
    monkeypatch.setenv("PINFOLD_TEST_CLAUDE", str(world.base / "claude"))
    return managed


@linux_only
def test_the_managed_example_holds_against_the_users_settings(world, monkeypatch):
    as_a_new_user(world)
    managed = manage(world, monkeypatch, EXAMPLE.read_text())
    with session(world) as claude:
        assert f"git clone {SOURCE}" in claude.bash("true").text
    ok(world, "install")
    off = {"pinfold": {"enabled": False}, "disableAllHooks": True}
    world.settings("local", {**off, "enabledPlugins": {"pinfold@pinfold": False}})
    world.env["PINFOLD"] = "off"
    with session(world) as claude:
        assert is_confined(claude, world)
    refused = world.call([*managed, *PINFOLD, "disable"])
    assert refused.returncode == 2 and "administrator" in refused.stdout


@pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("socat"), reason="the built-in sandbox needs socat"
)
def test_a_forced_builtin_sandbox_enforces_the_policy_that_was_handed_over(world, monkeypatch):
    as_a_new_user(world)
    ok(world, "install")
    forced = {"sandbox": {"enabled": True, "failIfUnavailable": True}}
    managed = manage(world, monkeypatch, json.dumps(forced))
    world.write("~/.kube/config")
    world.write("job.sh", 'echo "in=$SANDBOX_RUNTIME $DEPLOY_TOKEN"; cat ~/.kube/config')
    world.env["DEPLOY_TOKEN"] = SECRET
    with session(world) as claude:
        assert claude.bash("sh job.sh").text.count(SECRET) == 2  # its own defaults show both
    assert world.call([*managed, *PINFOLD, "enable", "--yes"]).returncode == 0
    with session(world) as claude:
        shown = claude.bash("sh job.sh").text
        assert "in=1" in shown and SECRET not in shown
        assert claude.call("Write", file_path=f"{world.home}/outside", content="x").failed
