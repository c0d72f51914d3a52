"""The commands that change settings, run by a script."""

import json

import pytest

from tests.support.world import SETTINGS, linux_only


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("enable", "pinfold is on"),
        ("enable --user", "all your projects"),
        ("configure --host a.test", "Hosts to allow: a.test"),
        ("configure --prompt --json", '"written": true'),
    ],
)
def test_a_change_that_is_spelled_out_needs_no_yes(world, line, shown):
    done = world.pinfold(*line.split())
    assert done.returncode == 0 and shown in done.stdout
    assert json.loads(world.pinfold("status", "--json").stdout)["enabled"]


def test_configure_with_no_answer_is_an_error(world):
    assert world.pinfold("configure").returncode == 2
    assert not world.path(SETTINGS["local"]).exists()


@linux_only
def test_the_folders_that_are_opened_are_made(world):
    world.sandbox("project", filesystem={"allowWrite": ["~/theirs"]})
    listed = {"filesystem": {"allowWrite": ["~/b/c", "~/state.json"]}}
    file = world.write("~/srt.json", json.dumps(listed))
    world.pinfold("configure", "--write", "~/a", "--dry-run")
    assert not world.path("~/a").exists()
    assert "Made the folder ~/a." in world.pinfold("configure", "--write", "~/a").stdout
    world.pinfold("import", file)
    world.pinfold("allow", "write", world.path("~/d"), "--save")
    assert world.run("touch ~/a/x ~/b/c/x ~/d/x").returncode == 0
    assert not world.path("~/theirs").exists() and not world.path("~/state.json").exists()


def test_the_team_profile_says_what_it_does_to_an_ordinary_checkout(world):
    assert "Note:" not in world.pinfold("enable").stdout
    said = world.pinfold("enable", "--profile", "team").stdout
    assert "Note: This is not a ticket's worktree" in said and "Not in force" not in said
    assert world.pinfold("disable").returncode == 0
    assert "pinfold is off" in world.pinfold("status").stdout
