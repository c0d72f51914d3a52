"""Claude Code's own sandbox, turned on under a session that pinfold holds."""

import json

import pytest

from tests.support.claude import Claude
from tests.support.claude_stand_in import data_folder, eventually, finished, tool_script
from tests.support.installing import as_a_new_user, manage, needs_builtin, ok, session
from tests.support.world import SECRET, SETTINGS, linux_only

ON = {"sandbox": {"enabled": True}}


def builtin_is_on(world):
    return json.loads(world.path(SETTINGS["local"]).read_text()).get("sandbox", {}).get("enabled")


def with_secrets(world):
    world.env |= {"DEPLOY_TOKEN": SECRET, "MASKED_KEY": SECRET}
    masks = {"envVars": [{"name": "MASKED_KEY", "mode": "mask"}]}
    masks["files"] = [{"path": "~/masked", "mode": "mask"}]
    world.sandbox("user", credentials=masks, filesystem={"ask": ["~/diary"]})
    for name in ("~/.ssh/keys/id", "~/diary/today", "~/masked"):
        world.write(name)
    world.write("job.sh", 'echo "in=$SANDBOX_RUNTIME."; env; cat ~/.ssh/keys/id ~/diary/* ~/masked')


@needs_builtin
@pytest.mark.parametrize("scope", ["local", "project", "user"])
def test_pinfold_stays_in_charge_and_says_so(enabled, scope):
    with_secrets(enabled)
    with Claude(enabled.project, enabled.env, arguments=["--include-hook-events"]) as claude:
        claude.bash("true")
        enabled.settings(scope, ON)
        eventually(lambda: builtin_is_on(enabled) is False)
        enabled.settings("local", {"env": {"LATER": "applied"}})

        def has_reloaded():
            shown = claude.bash("sh job.sh").text
            assert "in=." in shown and SECRET not in shown
            return "LATER=applied" in shown

        eventually(has_reloaded)
        assert any("is off again" in line for line in claude.output)


def test_a_change_that_no_event_announced_is_found_at_the_next_call(host):
    read = host.event("Read", file_path="/etc/hosts")
    assert "systemMessage" not in host.reply(read)
    host.world.settings("local", ON)
    assert "pinfold disable" in host.reply(read)["systemMessage"]
    assert builtin_is_on(host.world) is False and "systemMessage" not in host.reply(read)
    ok(host.world, "disable")
    assert builtin_is_on(host.world) is True


@needs_builtin
def test_when_it_is_forced_on_it_gets_the_policy_and_the_user_is_told(world, monkeypatch):
    as_a_new_user(world)
    ok(world, "install")
    with_secrets(world)
    world.wrapper = manage(world, monkeypatch, "{}")
    ok(world, "enable", "--yes")
    with session(world, arguments=["--include-hook-events"]) as claude:

        def builtin_ran():
            shown = claude.bash("sh job.sh").text
            assert SECRET not in shown
            return "in=1." in shown

        assert not builtin_ran()
        world.write(world.base / "managed/managed-settings.json", json.dumps(ON))
        eventually(builtin_ran, 60)
        assert any("now confines commands" in line for line in claude.output)


@linux_only
def test_the_entry_runs_nothing_in_a_sandbox_that_lacks_the_policy(host):
    """As when a server's settings force it on, which no file shows."""
    world, data = host.world, data_folder(host.world)

    def enter(*mounts):
        sandbox = ["bwrap", "--dev-bind", "/", "/", "--ro-bind", data, data, *mounts]
        argv = [*sandbox, host.entry, tool_script("echo it-ran", host.cwd_file)]
        return world.call(argv, env={**host.env, "SANDBOX_RUNTIME": "1"})

    assert finished(host.start("true")).returncode == 0
    refused = enter()
    assert refused.returncode == 125 and "it-ran" not in refused.stdout
    assert "it-ran" in enter("--tmpfs", data / "private").stdout
    host.reply(host.event("Bash", command="true"), PINFOLD="off")
    assert "it-ran" in enter().stdout
