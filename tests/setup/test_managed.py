"""The managed example, and the hand-over to a built-in sandbox that is forced on."""

import json
from dataclasses import replace

import pytest

from sandbox_core.config.loader import load
from sandbox_core.host.place import Place
from sandbox_core.setup import team
from tests.support.claude import CHECKOUT
from tests.support.installing import (
    SOURCE,
    as_a_new_user,
    is_confined,
    manage,
    needs_builtin,
    ok,
    session,
)
from tests.support.world import PINFOLD, SECRET, linux_only

EXAMPLE = CHECKOUT / "settings/examples/managed-settings.json"
FORCED = json.dumps({"sandbox": {"enabled": True}})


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


@linux_only
def test_the_managed_example_holds_against_the_users_settings(world, monkeypatch):
    as_a_new_user(world)
    managed = manage(world, monkeypatch, EXAMPLE.read_text())
    with session(world) as claude:
        assert f"git clone {SOURCE}" in claude.bash("true").text
    ok(world, "install")
    with session(world) as claude:
        assert is_confined(claude, world)
    off = {"pinfold": {"enabled": False}, "disableAllHooks": True}
    world.settings("local", {**off, "enabledPlugins": {"pinfold@pinfold": False}})
    world.env["PINFOLD"] = "off"
    with session(world) as claude:
        assert is_confined(claude, world)
    refused = world.call([*managed, *PINFOLD, "disable"])
    assert refused.returncode == 2 and "administrator" in refused.stdout


@needs_builtin
@pytest.mark.parametrize("forced_by", ["managed settings", "a flag"])
def test_a_forced_builtin_sandbox_enforces_the_policy(world, monkeypatch, forced_by):
    as_a_new_user(world)
    ok(world, "install")
    arguments = ["--settings", FORCED] if forced_by == "a flag" else []
    world.wrapper = [] if arguments else manage(world, monkeypatch, FORCED)
    world.write("~/.kube/config")
    world.write("job.sh", 'echo "in=$SANDBOX_RUNTIME $DEPLOY_TOKEN"; cat ~/.kube/config')
    world.env["DEPLOY_TOKEN"] = SECRET
    with session(world, arguments=arguments) as claude:
        assert claude.bash("sh job.sh").text.count(SECRET) == 2  # its own defaults show both
    ok(world, "enable", "--yes")
    with session(world, arguments=arguments) as claude:
        shown = claude.bash("sh job.sh").text
        assert "in=1" in shown and SECRET not in shown
        assert is_confined(claude, world)
        assert claude.call("Write", file_path=f"{world.home}/outside", content="x").failed
        assert not claude.bash("echo more >> README.md; git commit -qam more").failed
    ok(world, "disable")
    assert not world.path(".claude/settings.local.json").exists()


@needs_builtin
@pytest.mark.parametrize(
    ("profile", "reads_home", "writes_project", "may_leave"),
    [("default", True, True, True), ("strict", False, True, None), ("planner", True, False, False)],
)
def test_a_profile_holds_under_the_builtin_sandbox(
    world, monkeypatch, profile, reads_home, writes_project, may_leave
):
    as_a_new_user(world)
    ok(world, "install")
    world.wrapper = manage(world, monkeypatch, FORCED)
    world.write("~/notes.txt")
    world.write("job.sh", 'echo "in=$SANDBOX_RUNTIME"; cat ~/notes.txt; touch made')
    ok(world, "enable", "--yes", "--profile", profile)
    with session(world, approve=lambda request: True) as claude:
        shown = claude.bash("sh job.sh").text
        assert "in=1" in shown
        assert (SECRET in shown, world.path("made").exists()) == (reads_home, writes_project)
        claude.bash("touch ~/left", dangerouslyDisableSandbox=True)
        assert may_leave in (None, world.path("~/left").exists())


@linux_only
def test_a_forced_builtin_sandbox_that_cannot_start_leaves_nothing_unconfined(world, monkeypatch):
    as_a_new_user(world)
    ok(world, "install")
    broken = json.dumps({"sandbox": {"enabled": True, "socatPath": "/nonexistent"}})
    world.wrapper = manage(world, monkeypatch, broken)
    with session(world) as claude:
        claude.bash("true")  # the call that finds the fault may be refused
        assert not is_confined(claude, world)  # by itself, it gives up
    ok(world, "enable", "--yes")
    with session(world) as claude:
        claude.bash("touch ~/first")
        assert not world.path("~/first").exists()
        assert is_confined(claude, world)
