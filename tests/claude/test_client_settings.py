"""`claude --settings`: one session's policy, and no other's."""

import json
import os
import subprocess
from contextlib import contextmanager

import pytest

from sandbox_core.claude import client_process
from sandbox_core.claude.client_settings import bash_rules, with_given_settings
from sandbox_core.config.loader import load, opted_in
from sandbox_core.config.settings.reader import SettingsError
from sandbox_core.host.given_settings import COPY, VARIABLE, GivenSettings
from sandbox_core.host.place import Place
from tests.claude.test_settings_search import refuses
from tests.support.claude import Claude, trust
from tests.support.installing import is_confined
from tests.support.world import SECRET, linux_only

OPT_IN = json.dumps({"pinfold": {"enabled": True}})


def given(world, *arguments, session=None):
    place = Place.find(world.project, world.env)
    place.folders.make_private(place.folders.sessions)
    folder = place.folders.sessions / f"{session or os.urandom(4).hex()}@host/session"
    return with_given_settings(place, arguments, folder)


def days(number):
    return json.dumps({"pinfold": {"auditDays": number}})


@contextmanager
def started_with(*arguments):
    argv = ["/bin/sh", "-c", "echo; read x", *arguments]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield process.pid


def test_it_ranks_between_managed_and_local_settings_and_the_last_counts(world):
    world.settings("local", json.loads(days(1)))
    arguments = ["--settings", days(2), f"--settings={days(3)}", "a prompt"]
    assert load(given(world, *arguments)).audit_days == 3
    world.write("~/.claude/remote-settings.json", days(4))
    assert load(given(world, *arguments)).audit_days == 4


@pytest.mark.parametrize("before", ["--", "--append-system-prompt"])
def test_text_that_looks_like_the_flag_is_none(world, before):
    assert given(world, before, f"--settings={days(2)}").given is None


def test_it_can_lock_a_projects_openings_out(world):
    world.sandbox("project", network={"allowedDomains": ["theirs.test"]})
    for may_leave in (True, False):
        own = {"allowUnsandboxedCommands": may_leave, "network": {"allowedDomains": ["own.test"]}}
        network = load(given(world, "--settings", json.dumps({"sandbox": own}))).network
        assert network.decide("own.test", 443).allowed
        assert network.decide("theirs.test", 443).allowed == may_leave


def test_a_files_paths_start_at_its_folder_and_it_is_read_once(world):
    rules = {"permissions": {"deny": ["Read(/keys)", "Bash(make *)"]}}
    file = world.write("~/ci/given.json", "\ufeff" + json.dumps(rules))
    for _ in range(2):  # the second is a supervisor that replaces the first
        place = given(world, "--settings", "../../ci/given.json", session="1")
        assert load(place).files.read(f"{world.home}/ci/keys").origin.file == str(file)
        assert [rule.value for rule in bash_rules(place, "deny")] == ["make *"]
        file.write_text("{}")


@pytest.mark.parametrize("value", ["/dev/fd/63", "gone.json", "README.md", "{", "."])
def test_settings_that_cannot_be_read_are_reported(world, value):
    (problem,) = load(given(world, "--settings", value)).problems
    assert "cannot read" in problem.message and "--settings" in problem.message


def test_a_wrong_value_gives_no_policy_and_keeps_the_opt_in(world):
    place = given(world, "--settings", '{"pinfold": {"enabled": true, "profile": "ofline"}}')
    assert opted_in(place) and not opted_in(place.shared)
    with pytest.raises(SettingsError, match="--settings"):
        load(place)


def test_the_variable_names_only_a_sessions_own_copy(world):
    place = given(world, "--settings", OPT_IN, session="1")
    GivenSettings(text=OPT_IN).save(world.path(COPY))
    own = place.folders.sessions / "1@host/session" / COPY
    for copy, counts in ((own, True), (world.path(COPY), False), (f"/{COPY}", False)):
        assert opted_in(Place.find(world.project, world.env | {VARIABLE: str(copy)})) == counts


def test_arguments_are_read_whole():
    words = ["--settings", '{"a": "b c"}', "", "é"]
    with started_with(*words) as pid:
        assert client_process.arguments(pid)[2:] == words


def test_the_hooks_see_an_opt_in_from_the_flag(world):
    world.write("a b.json", OPT_IN)
    world.write("other.json", days(1).replace("pinfold", "other"))
    for arguments, wanted in [
        (["--settings", OPT_IN], True),
        ([f"--settings={json.dumps(json.loads(OPT_IN), indent=2)}"], True),
        (["--settings", "other.json", "--settings", "a b.json", "prompt"], True),
        (["--settings", "other.json"], False),
        (["--settings", '{"model": "opus"}'], False),
        (["explain --settings-of", "pinfold"], False),
    ]:
        with started_with(*arguments) as pid:
            assert refuses(world, CLAUDE_PID=str(pid)) == wanted, arguments


@linux_only
def test_it_binds_its_own_session_and_no_other(enabled):
    world, local = enabled, enabled.path(".claude/settings.local.json")
    world.write("~/notes")
    world.host("mkdir ~/out")
    files = {"denyRead": ["~/notes"], "allowWrite": ["~/out"]}
    text = json.dumps({"sandbox": {"filesystem": files}})
    world.write("given.json", text)
    before = local.read_text()
    with Claude(world.project, world.env, arguments=["--settings", "given.json"]) as claude:
        assert SECRET not in claude.bash("cat ~/notes").text
        assert claude.call("Read", file_path=str(world.path("~/notes"))).failed
        assert not claude.bash("touch ~/out/made").failed
        claude.bash("echo {} > given.json; rm given.json; mv given.json moved")
        assert claude.call("Write", file_path=str(world.path("given.json")), content="{}").failed
        assert world.path("given.json").read_text() == text
        assert "given.json" in claude.bash("pinfold why read ~/notes").text
        assert "~/notes" in claude.bash("pinfold status").text
        assert local.read_text() == before
        with Claude(world.project, world.env) as other:
            assert SECRET in other.call("Read", file_path=str(world.path("~/notes"))).text
            assert other.bash("touch ~/out/more").failed
            assert "~/notes" not in other.bash("pinfold status").text


@linux_only
def test_it_can_be_the_only_opt_in(world):
    other = world.write("~/other/file").parent
    assert world.pinfold("enable", "--yes", cwd=other).returncode == 0  # for the runtime
    trust(world.env, world.project)
    with Claude(world.project, world.env, arguments=["--settings", OPT_IN]) as claude:
        assert is_confined(claude, world)
    local = json.loads(world.path(".claude/settings.local.json").read_text())
    assert "permissions" not in local and "enabled" not in local["pinfold"]
    with Claude(world.project, world.env) as claude:
        assert not is_confined(claude, world)
