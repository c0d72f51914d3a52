"""How the user comes to have containers: the hint, the grant, `configure` and `doctor`."""

import json
import sys
from ctypes.util import find_library

import pytest

from sandbox_core.config.loader import load
from sandbox_core.containers import requirements
from sandbox_core.doctor import set_up
from sandbox_core.host.place import Place
from sandbox_core.report.explain.resources import decide_containers
from tests.cli.test_configure import ENTER, converse
from tests.support.claude import Claude
from tests.support.world import linux_only

pytestmark = linux_only
FIX = "pinfold allow containers"


def is_on(world):
    return load(Place.find(world.project, world.env)).containers


@pytest.mark.parametrize(
    "output",
    [
        "Cannot connect to the Docker daemon at unix:///var/run/docker.sock.",
        "failed to connect to the docker API at unix:///var/run/docker.sock; check the path",
        "docker.errors.DockerException: Error while fetching server API version",
        "Error: Could not find a working container runtime strategy",
    ],
)
def test_a_failure_names_the_fix_only_while_they_are_off(world, output):
    assert FIX in world.run(f"echo '{output}'; false").stdout
    world.host(f"{FIX} --save")
    assert FIX not in world.run(f"echo '{output}'; false").stdout


def test_the_model_gets_them_only_by_a_yes(enabled):
    answers = iter([False, True])
    with Claude(enabled.project, enabled.env, approve=lambda _: next(answers)) as claude:
        assert claude.bash(FIX).failed
        assert "more of the kernel" in json.dumps(claude.prompts[-1])
        assert "docker.sock" not in claude.bash("printenv").text
        assert not claude.bash(FIX).failed
        assert "granted: containers" in enabled.host("pinfold status").stdout
        assert not is_on(enabled)
        assert "Revoked containers." in enabled.host("pinfold revoke containers").stdout
        assert "granted: containers" not in enabled.host("pinfold status").stdout


def test_a_saved_grant_lasts_until_it_is_revoked(world):
    world.host(f"{FIX} --save")
    assert is_on(world)
    world.host("pinfold revoke containers")
    assert not is_on(world)
    world.settings("user", {"pinfold": {"containers": True}})
    assert "still open" in world.host("! pinfold revoke containers").stdout


def test_what_cannot_be_granted_is_refused(world):
    assert "takes no target" in world.host(f"! {FIX} all --save").stdout
    assert "TARGET" in world.host("! pinfold allow host --save").stdout
    world.settings("user", {"pinfold": {"profile": "planner"}})
    assert "planner profile" in world.host(f"! {FIX} --save").stdout
    assert not is_on(world)


def test_configure_offers_them_where_it_finds_a_file(world):
    assert FIX not in world.host("pinfold configure --yes").stdout
    world.write("deploy/compose.yaml", "")
    assert f"{FIX} --save" in world.host("pinfold configure --yes").stdout
    assert not is_on(world)
    given = "--isolation strict --network blocked --local-binding --auto-allow --unsandboxed"
    steps = [("deploy/compose.yaml", "y" + ENTER), ("Write this?", "y" + ENTER)]
    assert converse(world, steps, *given.split()) == 0
    assert is_on(world)
    world.host("pinfold configure --no-containers --yes")
    assert not is_on(world)


def test_doctor_names_each_lack_with_its_fix(world, monkeypatch):
    def findings():
        place = Place.find(world.project, world.env)
        return [(f.level, f"{f.message} {f.fix}") for f in set_up.containers(place, load(place))]

    monkeypatch.setattr(requirements, "FUSE", str(world.base / "fuse"))
    assert not findings()
    world.write("Dockerfile", "")
    assert FIX in findings()[0][1] and {level for level, _ in findings()} == {"note"}
    world.settings("user", {"pinfold": {"containers": True}})
    assert any(level == "fail" and "Run: sudo modprobe fuse" in text for level, text in findings())
    assert "containers" in world.pinfold("doctor").stdout.lower()


def test_the_search_for_a_missing_library_runs_nothing_on_the_path(world, monkeypatch):
    ran = world.base / "ran"
    for name in ("gcc", "ld"):
        world.write(f".venv/bin/{name}", f"#!/bin/sh\n: > {ran}\n").chmod(0o755)
    monkeypatch.setenv("PATH", str(world.path(".venv/bin")))
    monkeypatch.setattr(requirements, "LIBRARY", "absent")
    assert "libfuse 3 is not installed" in dict(requirements.missing())
    assert not ran.exists()
    assert not find_library("absent") and ran.exists()


def test_the_mapper_of_ids_is_not_taken_from_a_folder_of_the_users(world, monkeypatch):
    for name in ("dockerd", "newuidmap"):
        world.write(f"brew/{name}", "").chmod(0o755)
    monkeypatch.setattr("sandbox_core.host.programs.system_path", lambda: str(world.path("brew")))
    assert requirements.program("dockerd") == str(world.path("brew/dockerd"))
    assert requirements.program("newuidmap") != str(world.path("brew/newuidmap"))


def test_on_macos_each_place_points_to_excluded_commands(world, monkeypatch):
    place = Place.find(world.project, world.env)
    world.settings("user", {"pinfold": {"containers": True}})
    world.write("Dockerfile", "")
    monkeypatch.setattr(sys, "platform", "darwin")
    policy = load(place)
    decision = decide_containers(policy)
    assert not (decision.allowed or decision.grantable)
    for told in (decision.explain(), policy.problems, next(set_up.containers(place, policy))):
        assert "excludedCommands" in str(told)
