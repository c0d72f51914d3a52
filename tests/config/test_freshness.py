"""A kept policy is cheap, and never stale."""

import os
import sys

import pytest

from sandbox_core.config.loader import LivePolicy
from sandbox_core.config.rules.rows import rows
from tests.support.live import Live

LOAD = """
import os, sys
from sandbox_core.config.loader import load
from sandbox_core.host.place import Place
load(Place.find(".", os.environ))
print(*sys.modules)
"""
HEAVY = {"jsonschema", "rich", "click", "tomli", "filelock", "cryptography", "difflib", "asyncio"}


def test_an_unchanged_policy_is_not_built_again(scene):
    scene.put("local", {"sandbox.filesystem.allowWrite": ["~/out"]})
    live = LivePolicy(scene.place())
    first = live.current()
    scene.world.host("echo more > README.md; git commit -qam more; touch .claude/*")
    assert live.current() is first


def test_an_edit_that_keeps_the_size_and_the_time_is_seen(scene):
    path = scene.put("user", {"pinfold.auditDays": 1})
    live, before = LivePolicy(scene.place()), path.stat()
    assert live.current().audit_days == 1
    scene.put("user", {"pinfold.auditDays": 2})
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert live.current().audit_days == 2


@pytest.mark.parametrize(
    "change",
    [
        "rm .claude/settings.local.json",
        "cp .claude/settings.local.json ~/.claude/settings.json",
        "cp .claude/settings.local.json ~/../managed/managed-settings.d/10.json",
        "touch .env",
        "touch ~/.ssh/new.pub",
        "touch ~/.ssh/known_hosts",
        "ln -s ~/work/app/skill ~/.claude/skills/mine",
        "ln -sfn second ~/link",
        "ln -s first ~/absent",
        "rm ~/file; mkdir ~/file",
    ],
)
def test_whatever_the_policy_was_built_from_is_looked_at_again(scene, change):
    folders = "~/first ~/second ~/.ssh ~/.claude/skills ~/../managed/managed-settings.d"
    scene.world.host(f"mkdir -p {folders}; ln -s first ~/link; touch ~/file")
    scene.put("local", {"sandbox.filesystem.allowWrite": ["~/link", "~/absent/a/b", "~/file"]})
    live = LivePolicy(scene.place())
    before = rows(live.current())
    scene.world.host(change)
    assert rows(live.current()) == rows(scene.load()) != before


def test_an_edit_reaches_the_next_command(world):
    world.write("notes.txt", "mine")
    with Live(world) as live:
        assert live.works("cat notes.txt") == "mine"
        world.sandbox(filesystem={"denyRead": ["notes.txt"]})
        live.fails("cat notes.txt")
        world.write(".claude/settings.local.json", "{")
        live.fails("cat notes.txt")
        world.write(".claude/settings.local.json", "{}")
        assert live.works("cat notes.txt") == "mine"


def test_only_changed_settings_pay_for_the_validator(world):
    def heavy():
        return HEAVY.intersection(world.call([sys.executable, "-Ic", LOAD]).stdout.split())

    assert heavy() == set()
    world.settings("local", {"pinfold": {"enabled": True}, "permissions": {"allow": []}})
    assert "jsonschema" in heavy()
    assert heavy() == set()
    world.settings("local", {"permissions": {"allow": ["Bash(make *)"]}})  # "don't ask again"
    assert heavy() == set()
