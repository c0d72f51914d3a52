import json
import shlex

import pytest

from sandbox_core.config.settings.reader import SettingsError
from sandbox_core.setup.foreign import Conversion
from tests.config.conftest import Scene
from tests.support.world import SECRET, SETTINGS

HAPPY = {
    "enabled": True,
    "sessionIsolation": "workspace",
    "workspaceRoot": "~/work",
    "customWritePaths": ["~/unused"],
    "extraWritePaths": ["~/out"],
    "denyReadPaths": ["~/notes"],
    "denyWritePaths": ["fixed.txt"],
    "networkMode": "custom",
    "allowedDomains": ["*.example.com"],
    "deniedDomains": ["bad.example.com"],
    "allowLocalBinding": True,
}
RUNTIME = {
    "network": {
        "allowedDomains": ["api.example.com:443", "https://example.com"],
        "deniedDomains": [],
        "httpProxyPort": None,
        "tlsTerminate": {},
        "parentProxy": {"http": f"http://dev:{SECRET}@proxy.test"},
    },
    "filesystem": {"denyRead": [".env"], "allowWrite": [".", "~/out"], "allowGitConfig": True},
    "credentials": {"envVars": [{"name": "MY_TOKEN", "mode": "mask", "later": 1}]},
    "ignoreViolations": {"git push": ["/usr/bin/nc"]},
    "ripgrep": {"command": "rg"},
    "allowPty": True,
    "bwrapPath": "/opt/bwrap",
}


def imported(world, content, *flags):
    return world.pinfold("import", world.write("~/from.json", json.dumps(content)), *flags)


def saved(world, scope="local"):
    return json.loads(world.path(SETTINGS[scope]).read_text())


def converted(content, *, for_user=False):
    return Conversion(json.loads(json.dumps(content)), "from.json", (), for_user=for_user)


@pytest.fixture
def scene(world):
    return Scene(world)


def test_happys_settings_are_in_force_after_the_import(scene):
    world = scene.world
    for name in ("~/out/a", "~/notes", "fixed.txt"):
        world.write(name)
    done = imported(world, {"machineId": SECRET, "sandboxConfig": HAPPY}, "--yes")
    assert done.returncode == 0 and SECRET not in done.stdout + json.dumps(saved(world))
    assert "sandboxConfig.customWritePaths: Happy uses it only when" in done.stdout
    policy = scene.load()
    assert policy.enabled and policy.network.local_binding and not policy.problems
    hosts = ("a.example.com", "bad.example.com", "other.test")
    assert [policy.network.decide(host, 443).allowed for host in hosts] == [True, False, False]
    said = world.run("touch ~/out/b ../b; cat ~/notes; echo changed > fixed.txt").stdout
    assert world.path("~/out/b").exists() and world.path("../b").exists()
    assert SECRET not in said and world.path("fixed.txt").read_text() == SECRET
    assert world.host("git status --short .claude").stdout == ""


def test_the_bare_object_is_read_alike():
    assert converted(HAPPY).values == converted({"sandboxConfig": HAPPY}).values != {}


def test_custom_isolation_takes_both_lists_of_paths():
    found = converted(HAPPY | {"sessionIsolation": "custom"})
    assert found.values["sandbox.filesystem.allowWrite"] == ["~/unused", "~/out"]
    assert "the project is writable too" in found.notes[0]


def test_what_happy_leaves_unsaid_opens_nothing():
    found = converted({"enabled": False, "sessionIsolation": "workspace"})
    assert found.values == {"pinfold.sessionIsolation": "strict"} and not found.enables
    assert "networkMode is absent" in found.notes[0]


def test_sandbox_runtimes_keys_are_carried_over_or_named(world):
    done = imported(world, RUNTIME, "--yes", "--json")
    assert saved(world)["sandbox"] == {
        "network": {"allowedDomains": ["api.example.com:443"], "tlsTerminate": {}},
        "filesystem": {"denyRead": [".env"], "allowWrite": [".", "~/out"]},
        "credentials": {"envVars": [{"name": "MY_TOKEN", "mode": "mask"}]},
        "ignoreViolations": {"git push": ["/usr/bin/nc"]},
    }
    report = json.loads(done.stdout)
    assert [left["what"] for left in report["notCarriedOver"]] == [
        '"https://example.com" in network.allowedDomains', "network.parentProxy",
        "filesystem.allowGitConfig", "credentials.envVars[0].later", "ripgrep", "allowPty",
        "bwrapPath",
    ]  # fmt: skip
    assert "no injectHosts" in report["notes"][0] and SECRET not in done.stdout


def test_it_adds_to_what_is_there_and_a_second_import_changes_nothing(world):
    world.settings("local", {"model": "m", "pinfold": {"networkMode": "blocked"}})
    world.sandbox(filesystem={"denyRead": ["~/diary", "~/notes"], "denyWrite": ["a"]})
    assert '(was "blocked")' in imported(world, HAPPY, "--yes").stdout
    first = saved(world)
    assert first["model"] == "m"
    assert first["sandbox"]["filesystem"]["denyRead"] == ["~/diary", "~/notes"]
    assert first["sandbox"]["filesystem"]["denyWrite"] == ["a", "fixed.txt"]
    assert "no change" in imported(world, HAPPY).stdout and saved(world) == first


def test_a_dry_run_writes_nothing_and_a_script_needs_no_yes(world):
    shown = imported(world, HAPPY, "--dry-run")
    assert shown.returncode == 0 and 'denyRead += ["~/notes"]' in shown.stdout
    assert not world.path(".claude").exists()
    assert 'denyRead += ["~/notes"]' in imported(world, HAPPY).stdout
    assert saved(world)["sandbox"]["filesystem"]["denyRead"] == ["~/notes"]


def test_for_the_user_a_relative_denial_holds_in_every_project(scene):
    said = imported(scene.world, RUNTIME, "--user", "--yes").stdout
    assert '"." in filesystem.allowWrite: it is relative to a project' in said
    policy = scene.load()
    assert scene.access(policy, ".env") == "hide" and scene.access(policy, "~/out/a") == "write"
    assert not scene.files["local"].exists()


def test_the_command_in_a_report_accepts_that_key_of_a_repository(scene):
    entries = {"pinfold.allowVariables": ["MY_TOKEN"], "pinfold.devices": ["/dev/kvm"]}
    fix = scene.load(project=entries).problems[0].fix
    arguments = shlex.split(fix.partition("run: pinfold ")[2])
    assert scene.world.pinfold(*arguments, "--yes").returncode == 0
    policy = scene.load()
    assert policy.variables.hidden_by("MY_TOKEN", "") is None and not policy.devices
    assert [problem.origin.key for problem in policy.problems] == ["pinfold.devices"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({}, "neither Happy's"),
        ({"onboardingCompleted": True}, "neither Happy's"),
        ({"sandboxConfig": None}, "sandboxConfig must be an object"),
        ({"networkMode": "open"}, 'networkMode must be one of "blocked"'),
        ({"sandboxConfig": {"denyReadPaths": "~/a"}}, "sandboxConfig.denyReadPaths must be a list"),
        ({"filesystem": {"denyRead": ["a", 1]}}, r"filesystem.denyRead\[1\] must be text"),
        ({"network": []}, "network must be an object"),
    ],
    ids=str,
)
def test_a_wrong_file_is_refused_in_its_own_terms(content, cause):
    with pytest.raises(SettingsError, match=cause):
        converted(content)


def test_settings_that_do_not_parse_are_not_overwritten(world):
    path = world.write(SETTINGS["local"], '{"model": ')
    done = imported(world, HAPPY, "--yes")
    assert done.returncode == 2 and str(path) in done.stdout and path.read_text() == '{"model": '
