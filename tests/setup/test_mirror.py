import json
import os
from dataclasses import replace

import pytest

from sandbox_core.config.loader import load
from sandbox_core.host.place import Place
from sandbox_core.policy.grants import Grant
from sandbox_core.policy.patterns import escape
from sandbox_core.setup import enabling, mirror
from tests.support.claude import Claude
from tests.support.world import SECRET, SETTINGS


@pytest.fixture
def place(world):
    return replace(Place.find(world.project, world.env), managed_dir=str(world.base / "managed"))


def local(world):
    return json.loads(world.path(SETTINGS["local"]).read_text())


def rules(world):
    return local(world)["permissions"]["deny"]


def test_denials_become_deny_rules_and_follow_the_policy(world, place):
    world.sandbox("user", filesystem={"denyRead": ["~/private"]})
    world.sandbox("project", filesystem={"denyRead": ["**/*.key"], "denyWrite": ["prod.json"]})
    enabling.enable(place)
    private = f"Read(/{world.home}/private)"
    assert {
        private,
        f"Read(/{world.home}/.aws)",
        f"Read(/{world.project}/**/*.key)",
        f"Edit(/{world.project}/prod.json)",
    } <= set(rules(world))
    assert f"Edit(/{world.project}/.claude)" not in rules(world)

    world.write(SETTINGS["user"], "{}")
    assert load(place).files.read(f"{world.home}/private").allowed  # not read back
    enabling.sync(place, load(place))
    assert private not in rules(world)


def test_an_unchanged_policy_causes_no_write(world, place):
    enabling.enable(place)
    before = os.stat(place.local_settings)
    enabling.sync(place, load(place))
    assert not enabling.ensure_prefix(place)
    assert os.stat(place.local_settings).st_mtime_ns == before.st_mtime_ns


def test_a_grant_lifts_the_rule_until_the_next_session(world, place):
    store = f"{world.home}/.aws"
    enabling.enable(place)
    enabling.sync(place, load(place, grants=[Grant("read", store)]))
    assert f"Read(/{store})" not in rules(world)
    enabling.ensure_prefix(place)
    assert f"Read(/{store})" in rules(world)


def test_a_session_that_outlives_disable_writes_nothing(world, place):
    enabling.enable(place)
    enabling.disable(place)
    enabling.sync(place, load(place))
    assert not world.path(".claude").exists()


def test_a_denial_with_something_open_inside_is_mirrored_by_its_entries(world, place):
    for name in ("private/shut", "private/open", ".ssh/id_ed25519", ".ssh/known_hosts", ".netrc"):
        world.write(f"~/{name}")
    world.sandbox(
        "user",
        filesystem={"denyRead": ["~/private", "~/work"], "allowRead": ["~/private/open"]},
        credentials={"files": [{"path": "~/.netrc", "mode": "mask"}]},
    )
    enabling.enable(place)
    named = {rule.removeprefix(f"Read(/{world.home}/")[:-1] for rule in rules(world)}
    assert {"private/shut", ".ssh/id_ed25519"} <= named
    assert not named & {"private", "private/open", "work", ".ssh", ".ssh/known_hosts", ".netrc"}
    assert f"Edit(/{world.home}/.netrc)" in rules(world)
    left = {str(rule.pattern) for rule in mirror.unmirrored(place, load(place))}
    assert {f"{world.home}/private", f"{world.home}/work"} <= left
    assert f"{world.home}/.aws" not in left


@pytest.mark.parametrize("profile", ["default", "team"])
def test_no_rule_hides_what_the_entry_needs(world, place, profile):
    enabling.enable(place, profile=profile)
    data = place.folders.data
    assert [rule for rule in rules(world) if rule.startswith(f"Read(/{data}")] == [
        f"Read(/{data}/private/projects)"
    ]


def test_a_glob_with_an_exception_is_mirrored_by_the_files_at_its_top(world, place):
    for name in (".env", ".env.local", ".env.example"):
        world.write(name)
    enabling.enable(place, profile="team")
    assert [rule for rule in rules(world) if rule.startswith(f"Read(/{world.project}/.env")] == [
        f"Read(/{world.project}/.env)",
        f"Read(/{world.project}/.env.local)",
    ]


def test_a_worktrees_profile_does_not_shut_the_main_checkout(world, place):
    world.host("git worktree add -q ../side")
    enabling.enable(place)
    before = rules(world)
    side = Place.find(world.path("../side"), world.env)
    enabling.sync(side, load(side, profile="planner"))
    assert rules(world) == before


def test_claude_code_alone_refuses_exactly_the_mirrored_names(world, place):
    names = ["a (b)", "c)d", "g[1]", "h*i", "j?k", "l\\m", "n ", "!p", "é q"]
    for name in (*names, "hXi", "g1"):
        world.write(f"~/x/{name}")
    world.sandbox(filesystem={"denyRead": [f"~/x/{escape(name)}" for name in names]})
    enabling.enable(place)
    with Claude(world.project, world.env, plugin=None) as claude:
        shown = [
            name
            for name in (*names, "hXi", "g1")
            if SECRET in claude.call("Read", file_path=f"{world.home}/x/{name}").text
        ]
    assert shown == ["hXi", "g1"]


def test_a_forced_builtin_sandbox_gets_the_policy_in_its_own_keys(world, place, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", SECRET)
    managed = world.base / "managed/managed-settings.json"
    world.write(managed, '{"sandbox": {"enabled": true}}')
    world.sandbox("user", enabled=True, network={"allowedDomains": ["api.example.test"]})
    world.sandbox("project", filesystem={"allowRead": ["~/.aws"]})
    enabling.enable(place)
    sandbox = local(world)["sandbox"]
    assert "enabled" not in sandbox
    assert f"{world.home}/.aws" in sandbox["filesystem"]["denyRead"]
    assert f"{world.home}/.aws" not in sandbox["filesystem"].get("allowRead", ())
    assert sandbox["network"]["allowedDomains"] == ["api.example.test"]
    assert {"name": "DEPLOY_TOKEN", "mode": "deny"} in sandbox["credentials"]["envVars"]
    assert SECRET not in json.dumps(local(world))

    world.write(SETTINGS["user"], "{}")
    assert not load(place).network.decide("api.example.test", 443).allowed  # not read back
    managed.unlink()
    enabling.sync(place, load(place))
    assert "sandbox" not in local(world)
