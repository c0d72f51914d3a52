"""What a session is told, and which settings changes it accepts."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from sandbox_core.claude.client_settings import Flags
from sandbox_core.claude.protocol import STATUS
from tests.support.claude import Claude
from tests.support.claude_stand_in import eventually
from tests.support.world import SECRET

LOCAL = ".claude/settings.local.json"


def change(host, source="local_settings", name=LOCAL):
    file = str(host.world.path(name))
    return host.reply({"hook_event_name": "ConfigChange", "source": source, "file_path": file})


def test_the_model_is_told_where_it_may_write_and_how_to_ask(enabled):
    enabled.sandbox(network={"allowedDomains": ["api.test"]})
    with Claude(enabled.project, enabled.env) as claude:
        claude.bash("true")
        assert all(w in claude.context for w in ("~/work/app", "api.test", "pinfold allow host"))


def test_a_misspelt_key_is_shown_to_the_user_once(host):
    read = host.event("Read", file_path="/etc/hosts")
    assert "systemMessage" not in host.reply(read)
    host.world.sandbox(filesystem={"denyReed": ["x"]})
    assert "denyRead" in host.reply(read)["systemMessage"]
    assert "systemMessage" not in host.reply(read)


def test_a_skipped_session_is_visible_and_a_repository_cannot_skip_one(host):
    write = host.event("Write", file_path=str(host.world.path("~/x")), content="")
    assert "OFF" in host.reply(write, PINFOLD="off")["systemMessage"]
    assert "deny" not in json.dumps(host.reply(write, PINFOLD="off"))
    host.world.settings("project", {"env": {"PINFOLD": "off"}})
    assert "deny" in json.dumps(host.reply(write, PINFOLD="off"))
    host.world.path(".claude/settings.json").unlink()  # Claude Code keeps the variable
    assert "deny" in json.dumps(host.reply(write, PINFOLD="off"))


def test_broken_settings_refuse_the_call_and_name_the_line(host):
    file = host.world.path(LOCAL)
    good = file.read_text()
    file.write_text(good.replace("{", "{\n,", 1))
    reason = host.reply(host.event("Read", file_path="/etc/hosts"))["hookSpecificOutput"]
    assert f"{file}, line 2" in reason["permissionDecisionReason"]
    assert host.start("touch ran").wait() == 125 and not host.world.path("ran").exists()
    file.write_text(good)
    assert host.run("touch ran").returncode == 0


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text[:-5],
        lambda text: json.dumps({**json.loads(text), "disableAllHooks": True}),
        lambda text: json.dumps({**json.loads(text), "env": {}}),
        lambda text: json.dumps({**json.loads(text), "enabledPlugins": {"pinfold@pinfold": False}}),
    ],
    ids=["broken", "hooks off", "no prefix", "plugin off"],
)
def test_a_change_that_would_free_the_session_is_kept_out(host, edit):
    host.world.settings("local", {"model": "opus"})
    assert "decision" not in change(host)
    host.world.write(LOCAL, edit(host.world.path(LOCAL).read_text()))
    assert change(host)["decision"] == "block"


def was_kept_out(claude, name):
    """pinfold tells of it at a later call, which it could not do if its hooks were off."""
    claude.bash("true")
    return any(f"{name} out of this session" in line for line in claude.output)


def test_turning_hooks_off_does_not_reach_claude_code(enabled):
    enabled.settings("project", {"model": "sonnet"})
    with Claude(enabled.project, enabled.env, arguments=["--include-hook-events"]) as claude:
        claude.bash("true")
        enabled.settings("local", {"disableAllHooks": True})
        eventually(partial(was_kept_out, claude, "settings.local.json"))
        # A change to another file makes Claude Code read the first one again.
        enabled.settings("project", {"model": "opus"})
        eventually(partial(was_kept_out, claude, "settings.json"))
        assert claude.call("Write", file_path=str(enabled.path("~/x")), content="").failed
        assert not claude.call("Write", file_path=str(enabled.path("x")), content="").failed


def test_a_new_denial_is_mirrored_for_mentions(host):
    host.world.write("notes/key", SECRET)
    host.world.sandbox("user", filesystem={"denyRead": [str(host.world.path("notes"))]})
    assert host.decision("Read", file_path=str(host.world.path("notes/key"))) == "deny"
    rules = json.loads(host.world.path(LOCAL).read_text())["permissions"]["deny"]
    assert f"Read(/{host.world.path('notes')})" in rules


def test_a_directory_added_in_mid_session_opens_but_for_its_settings(host):
    host.world.host("mkdir -p ~/lib/.claude")
    assert host.run("touch ~/lib/a").returncode == 1
    host.reply({"hook_event_name": "DirectoryAdded", "directory": str(host.world.path("~/lib"))})
    assert host.run("touch ~/lib/a").returncode == 0
    assert host.run("touch ~/lib/.claude/settings.local.json").returncode == 1


def test_claude_codes_flags_are_read_or_reported(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "given.json").write_text('{"sandbox": {"enabled": true}}')
    flags = Flags.of(["--add-dir", "a", "missing", "-p", "--settings=given.json"], str(tmp_path))
    assert flags.directories == (str(tmp_path.resolve() / "a"),) and flags.builtin
    assert Flags.of(["-p", "--", "--add-dir", "a"], str(tmp_path)) == Flags()
    assert Flags.of(["--managed-settings", '{"permissions": {"deny": ["Read(x)"]}}'], "/").problems
    assert not Flags.of(["--settings", '{"model": "opus"}'], "/").problems


def test_an_opt_in_that_is_only_mislaid_keeps_the_session_confined(host):
    assert host.run("touch ~/x").returncode == 1
    host.world.write(LOCAL, "")
    assert host.run("touch ~/x").returncode == 1
    host.world.write(LOCAL, json.dumps({"pinfold": {"enabled": False}}))
    assert host.run("touch ~/x").returncode == 0


def test_disable_leaves_the_emptied_file_until_the_session_has_read_it(host):
    file = host.world.path(".claude/settings.local.json")
    change = {"hook_event_name": "ConfigChange", "source": "local_settings", "file_path": str(file)}
    host.run("true")
    with ThreadPoolExecutor() as pool:
        disabling = pool.submit(host.world.pinfold, "disable")
        eventually(lambda: file.read_text() == "{}\n")
        assert host.reply({"hook_event_name": STATUS})["reloaded"] is False
        assert host.reply(change) == {}
        assert disabling.result().returncode == 0 and not file.exists()
