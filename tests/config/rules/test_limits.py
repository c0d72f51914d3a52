"""`pinfold.limits` across the scopes."""

import itertools
import sys

import pytest

from sandbox_core.config.rules import host_resources
from sandbox_core.config.settings.reader import SettingsError
from sandbox_core.policy.model import FILE_SIZE, PROCESSES

SCOPES = ("project", "local", "user", "managed")


@pytest.mark.parametrize(("low", "high"), list(itertools.permutations(SCOPES, 2)))
def test_the_lowest_value_wins_and_the_other_is_reported(scene, low, high):
    policy = scene.load(**{low: {FILE_SIZE: 5}, high: {FILE_SIZE: 50}})
    assert policy.limits.file_size.value == 5
    assert policy.limits.file_size.origin == policy.origins[FILE_SIZE]
    assert policy.origins[FILE_SIZE].file == str(scene.files[low])
    assert "is lower" in scene.reported(policy, high) and not scene.reported(policy, low)


def test_only_processes_are_limited_by_default(scene):
    processes, memory, file_size = scene.load().limits
    assert (processes.value >= 4096, memory, file_size) == (True, None, None)


def test_the_user_can_raise_the_default_and_a_repository_cannot(scene):
    assert scene.load(user={PROCESSES: 999_999}).limits.processes.value == 999_999
    policy = scene.load(project={PROCESSES: 999_999})
    assert policy.limits.processes.value < 999_999
    assert "cannot raise" in scene.reported(policy, "project")


@pytest.mark.parametrize("value", [0, -1, "64", 1.5, True, 10**30])
def test_a_bad_value_is_named(scene, value):
    with pytest.raises(SettingsError, match=f"{PROCESSES} must be"):
        scene.load(user={PROCESSES: value})


def test_what_macos_cannot_enforce_is_reported(scene, monkeypatch):
    monkeypatch.setattr(host_resources, "sys", type(sys)("sys"))
    host_resources.sys.platform = "darwin"
    every = {"processes": 60, "memoryMB": 60, "fileSizeMB": 60}
    policy = scene.load(user={"pinfold.limits": every})
    unenforced = {p.origin.key for p in policy.problems if "not enforced" in p.message}
    assert unenforced == {PROCESSES, "pinfold.limits.memoryMB"}


def test_a_limit_is_reported_where_claude_codes_own_sandbox_is_forced_on(scene):
    policy = scene.load(user={FILE_SIZE: 5}, managed={"sandbox.enabled": True})
    assert "only under `pinfold run`" in scene.reported(policy, "user")
