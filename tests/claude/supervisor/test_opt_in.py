"""With no runtime installed, the gate is silent unless it finds an opt-in, and then it refuses."""

import json

import pytest

from tests.support.claude import CHECKOUT
from tests.support.claude_stand_in import data_folder

OPT_IN = {"pinfold": {"enabled": True}}
MARKETPLACE = {
    "enabledPlugins": {"pinfold@pinfold": True},
    "extraKnownMarketplaces": {"pinfold": {"source": {"source": "directory", "path": "/pinfold"}}},
}


def refuses(world, start=None, **env):
    env = {"CLAUDE_PROJECT_DIR": str(start or world.project), "PATH": "/nowhere", **env}
    done = world.call(["/bin/sh", CHECKOUT / "hooks/gate"], env=env, input="{}")
    assert (done.returncode, "install.sh" in done.stdout) in [(0, False), (2, True)], done.stdout
    assert done.returncode or not done.stdout
    return bool(done.returncode)


@pytest.mark.parametrize("scope", ["local", "project", "user"])
def test_each_scope_can_opt_in_from_any_subfolder(world, scope):
    deep = world.write("a b/c/file").parent
    assert not refuses(world, deep)
    world.settings(scope, OPT_IN)
    assert refuses(world, deep)


@pytest.mark.parametrize("indent", [None, 2])
def test_the_installed_plugin_is_no_opt_in(world, indent):
    world.write("~/.claude/settings.json", json.dumps(MARKETPLACE, indent=indent))
    assert not refuses(world)
    world.write("~/.claude/settings.json", json.dumps(MARKETPLACE | OPT_IN, indent=indent))
    assert refuses(world)


def test_an_opt_in_that_no_longer_parses_counts(world):
    world.write(".claude/settings.json", '{"pinfold"')
    assert refuses(world)


def test_the_search_ends_at_the_repository(world):
    world.write("~/work/.claude/settings.json", json.dumps(OPT_IN))
    assert not refuses(world)
    assert refuses(world, world.home / "work")


def test_a_linked_worktree_has_the_main_ones_opt_in(world):
    world.host("git worktree add -q ~/linked")
    assert not refuses(world, world.home / "linked")
    world.settings("local", OPT_IN)
    assert refuses(world, world.home / "linked")


def test_a_ticket_needs_no_settings(world):
    world.host("git worktree add -q ~/linked")
    world.write(".git/worktrees/linked/pinfold-ticket")
    assert refuses(world, world.home / "linked")
    assert not refuses(world)


def test_another_config_folder_is_found_even_when_scrubbed(world):
    config = world.write("~/other/settings.json", json.dumps(OPT_IN)).parent
    assert not refuses(world)
    assert refuses(world, CLAUDE_CONFIG_DIR=str(config))
    assert refuses(world, CLAUDE_PLUGIN_DATA=f"{config}/plugins/data/pinfold-pinfold")


def test_a_listed_project_counts_without_its_settings(world):
    registry = data_folder(world) / "private/enabled"
    world.write(registry, f"version 1\n{world.project}-old\n")
    assert not refuses(world)
    world.write(registry, f"version 1\n{world.project}\n")
    assert refuses(world)
