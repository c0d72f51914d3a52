"""A save that is under way, or that a full disk cut short, drops no denial."""

import pytest

from sandbox_core.config.loader import LivePolicy
from tests.support.world import SECRET

DENIAL = {"sandbox.filesystem.denyRead": ["~/notes"]}


@pytest.mark.parametrize("scope", ["local", "project", "user", "managed"])
@pytest.mark.parametrize("left", [b"", b" \r\n\t", b"\xef\xbb\xbf", b"\0" * 40, b'{"sandbox": {'])
def test_its_last_good_content_stays_and_that_is_reported(scene, scope, left):
    file, live = scene.put(scope, DENIAL), LivePolicy(scene.place())
    live.current()
    file.write_bytes(left)
    for added in ([], [str(scene.world.path("~/more"))]):  # also when it is built a second time
        policy = live.current(added=added)
        assert scene.access(policy, "~/notes") == "hide"
        (problem,) = map(str, policy.problems)
        assert str(file) in problem and "last good content" in problem


@pytest.mark.parametrize("drop", ["echo {} >", "rm"])
def test_the_user_can_still_drop_the_settings(scene, drop):
    file, live = scene.put("user", DENIAL), LivePolicy(scene.place())
    live.current()
    file.write_text("")
    assert scene.access(live.current(), "~/notes") == "hide"
    scene.world.host(f"{drop} {file}")
    assert (scene.access(live.current(), "~/notes"), live.current().problems) == ("read", ())


def test_a_file_that_never_had_content_means_no_settings(scene):
    scene.world.write(scene.files["user"], "")
    live = LivePolicy(scene.place())
    assert live.current().problems == ()
    scene.world.write(scene.files["project"], "\n")
    assert live.current().problems == ()


def test_a_new_supervisor_refuses_until_the_file_is_mended(host):
    world = host.world
    world.write("notes")
    world.sandbox("project", filesystem={"denyRead": ["notes"]})
    assert SECRET not in host.run("cat notes").stdout
    world.write(".claude/settings.json", "")
    host.kill_supervisor()
    assert "has become empty" in str(host.reply(host.event("Bash", command="cat notes")))
    assert host.decision("Bash", command="cat notes") == "deny"
    world.write(".claude/settings.json", "{}")
    assert SECRET in host.run("cat notes").stdout


def test_neither_pinfold_nor_claude_code_takes_up_the_emptied_file(host):
    world = host.world
    world.write("notes")
    world.settings("project", {"pinfold": {"enabled": True}})
    world.sandbox("local", filesystem={"denyRead": ["notes"]})
    assert host.run("cat README.md").stdout == "hello\n"
    file = world.write(".claude/settings.local.json", "")
    told = host.reply({"hook_event_name": "SessionStart"})["systemMessage"]
    assert "has become empty" in told and file.read_text() == ""
    assert SECRET not in host.run("cat notes").stdout
    shared = world.write(".claude/settings.json", "")
    change = {"hook_event_name": "ConfigChange", "source": "project_settings"}
    assert (
        "settings.json: it has become empty"
        in host.reply({**change, "file_path": str(shared)})["reason"]
    )
