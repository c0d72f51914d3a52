"""Team and user opt-ins, and `disable`, on the real Claude Code."""

import shutil

import pytest

from tests.support.installing import SOURCE, as_a_new_user, is_confined, ok, session
from tests.support.live import eventually
from tests.support.world import SECRET, World


@pytest.fixture
def teammate(world):
    """Another person, with a fresh clone of the commit that `enable --team` made."""
    ok(world, "enable", "--team", "--yes", "--source", SOURCE)
    world.host("git add -A; git commit -qm pinfold")
    mate = World(world.base / "mate")
    shutil.rmtree(mate.project)
    mate.host(f"git clone -q {world.project} {mate.project}", cwd=mate.home)
    as_a_new_user(mate)
    return mate


def test_a_teammate_without_pinfold_is_stopped_and_told_how_to_get_it(teammate):
    with session(teammate) as claude:
        command = claude.bash("touch ran")
        read = claude.call("Read", file_path=str(teammate.path("README.md")))
    assert command.failed and read.failed and f"git clone {SOURCE}" in command.text
    assert not teammate.path("ran").exists()


def test_a_teammate_with_pinfold_is_confined_from_the_first_command(teammate):
    ok(teammate, "install")
    with session(teammate) as claude:
        assert is_confined(claude, teammate)
    assert teammate.host("git status --porcelain").stdout == ""


def test_the_user_opt_in_confines_a_project_and_disable_frees_a_live_session(world):
    as_a_new_user(world)
    ok(world, "install")
    ok(world, "enable", "--user", "--yes")
    with session(world) as claude:
        assert is_confined(claude, world)
        ok(world, "disable")
        eventually(lambda: not is_confined(claude, world))


def test_enable_and_disable_both_reach_a_live_session(world):
    as_a_new_user(world)
    ok(world, "install")
    key = str(world.write("~/.aws/credentials"))
    with session(world) as claude:
        assert not is_confined(claude, world)
        ok(world, "enable", "--yes")
        eventually(lambda: not claude.bash("touch ~/escaped; true").failed)
        assert not world.path("~/escaped").exists()
        assert SECRET not in claude.call("Read", file_path=key).text
        ok(world, "disable")
        eventually(lambda: SECRET in claude.call("Read", file_path=key).text)
        assert not is_confined(claude, world)


def test_a_teammates_own_builtin_sandbox_and_config_folder_do_not_get_in_the_way(teammate):
    teammate.env["CLAUDE_CONFIG_DIR"] = str(teammate.home / "work config")
    teammate.write("~/work config/settings.json", '{"sandbox": {"enabled": true}}')
    ok(teammate, "install")
    with session(teammate) as claude:
        assert claude.bash('echo "builtin=$SANDBOX_RUNTIME."').text.strip() == "builtin=."
        assert is_confined(claude, teammate)


def test_a_teammate_who_starts_in_a_subfolder_is_confined_too(teammate):
    ok(teammate, "install")
    teammate.project = teammate.write("src/file").parent
    with session(teammate) as claude:
        assert is_confined(claude, teammate)


def test_the_guard_finds_the_plugin_when_the_environment_is_scrubbed(teammate):
    teammate.env["CLAUDE_CONFIG_DIR"] = str(teammate.home / "work config")
    teammate.env["CLAUDE_CODE_SUBPROCESS_ENV_SCRUB"] = "1"
    readme = str(teammate.path("README.md"))
    with session(teammate) as claude:
        assert "not installed" in claude.call("Read", file_path=readme).text
    ok(teammate, "install")
    with session(teammate) as claude:
        assert "hello" in claude.call("Read", file_path=readme).text
