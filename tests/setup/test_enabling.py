import json
import os
import shlex
import shutil
from dataclasses import replace

import pytest

from sandbox_core.config.loader import load, opted_in
from sandbox_core.config.settings.registry import Registry
from sandbox_core.host.place import Place
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.policy.grants import Grant
from sandbox_core.policy.network import NetworkRules
from sandbox_core.setup import enabling
from sandbox_core.setup.plugin import PLUGIN_ID
from sandbox_core.setup.saved_grants import save_grant
from tests.support.installing import ok
from tests.support.world import PINFOLD, SETTINGS

PREFIX = "CLAUDE_CODE_SHELL_PREFIX"
CHAINED = "PINFOLD_CHAINED_PREFIX"
LOCAL = SETTINGS["local"]


def place_of(world, start=None):
    place = Place.find(start or world.project, world.env)
    return replace(place, managed_dir=str(world.base / "managed"))


def stored(world, scope="local"):
    return json.loads(world.path(SETTINGS[scope]).read_text())


def test_enabling_changes_nothing_that_git_sees_and_disabling_leaves_no_trace(world):
    exclude = world.write(".git/info/exclude", "no-line-end")
    ok(world, "enable", "--yes")
    place = place_of(world)
    assert opted_in(place)
    assert stored(world)["env"] == {PREFIX: str(place.folders.entry)}
    assert world.host(f"{place.folders.entry} 'echo runs'", env={"CLAUDE_PROJECT_DIR": "/"}).stdout
    assert world.host("git status --porcelain").stdout == ""
    assert Registry.of_projects(place.folders).read() == [str(world.project)]
    ok(world, "disable")
    assert not world.path(".claude").exists()
    assert exclude.read_text() == "no-line-end"
    assert Registry.of_projects(place.folders).read() == []


def test_the_users_file_comes_back_byte_for_byte(world):
    own = {
        "permissions": {"allow": ["Bash(ls *)"], "deny": ["Bash(rm *)"]},
        "env": {PREFIX: "/opt/log-commands", "A": "1"},
        "sandbox": {"enabled": True, "filesystem": {"denyRead": ["~/private"]}},
    }
    text = json.dumps(own, indent=4) + "\n"
    world.write(LOCAL, text)
    said = ok(world, "enable", "--yes")
    assert "sandbox.enabled to false" in said and "/opt/log-commands" in said
    first = world.path(LOCAL).read_text()
    assert stored(world)["env"][CHAINED] == "/opt/log-commands"
    assert stored(world)["sandbox"]["enabled"] is False
    ok(world, "enable", "--yes")
    assert world.path(LOCAL).read_text() == first
    ok(world, "disable")
    assert world.path(LOCAL).read_text() == text


def test_policy_added_while_enabled_is_kept_and_stays_out_of_git(world):
    ok(world, "enable", "--yes", "--profile", "offline")
    save_grant(place_of(world), Grant("write", f"{world.home}/out [1]"), NetworkRules())
    ok(world, "disable")
    assert stored(world) == {
        "pinfold": {"profile": "offline"},
        "sandbox": {"filesystem": {"allowWrite": ["~/out \\[1]"]}},
    }
    assert world.host("git status --porcelain").stdout == ""
    assert "profile offline" in ok(world, "enable", "--yes")
    assert load(place_of(world)).files.write(f"{world.home}/out [1]/file").allowed


@pytest.mark.parametrize("scope", ["user", "project"])
def test_a_prefix_and_a_builtin_sandbox_from_a_lower_file_are_handled_locally(world, scope):
    world.settings(scope, {"env": {PREFIX: "/opt/wrap"}, "sandbox": {"enabled": True}})
    before = stored(world, scope)
    enabling.enable(place_of(world))
    assert stored(world)["env"][CHAINED] == "/opt/wrap"
    assert stored(world)["sandbox"] == {"enabled": False}
    assert stored(world, scope) == before
    world.write(SETTINGS[scope], "{}")
    assert enabling.ensure_prefix(place_of(world))
    assert CHAINED not in stored(world)["env"] and "sandbox" not in stored(world)


def test_a_prefix_from_the_environment_stays_chained_in_sessions(world):
    ok(world, "enable", "--yes", env={PREFIX: "/opt/wrap"})
    ok(world, "enable", "--yes", env={PREFIX: str(place_of(world).folders.entry)})
    assert stored(world)["env"][CHAINED] == "/opt/wrap"


def test_a_moved_project_is_still_reverted_exactly(world):
    ok(world, "enable", "--yes")
    moved = shutil.move(world.project, world.home / "moved")
    ok(world, "disable", cwd=moved)
    assert not (moved / ".claude").exists()


def test_enabling_from_a_subfolder_or_a_worktree_writes_at_the_main_root(world):
    world.host("mkdir sub; git worktree add -q ../side")
    for start in ("sub", "../side"):
        ok(world, "enable", "--yes", cwd=world.path(start))
        assert stored(world)["pinfold"]["enabled"]
        assert not world.path(f"{start}/.claude").exists()
        ok(world, "disable", cwd=world.path(start))
        assert not world.path(".claude").exists()


def test_disable_in_a_tickets_worktree_changes_nothing(world):
    ok(world, "enable", "--yes")
    ticket = ok(world, "ticket", "start", "one").splitlines()[-1]
    before = stored(world)
    done = world.pinfold("disable", cwd=ticket)
    assert done.returncode == 2 and "always" in done.stdout
    assert stored(world) == before


def test_the_user_opt_in_needs_no_file_in_a_read_only_project(world):
    ok(world, "enable", "--user", "--yes")
    world.project.chmod(0o555)
    assert enabling.ensure_prefix(place_of(world)) == os.access(world.project, os.W_OK)  # as root


def test_a_folder_outside_git_can_be_enabled(world):
    folder = world.write("~/notes/a.txt").parent
    ok(world, "enable", "--yes", cwd=folder)
    assert opted_in(place_of(world, folder))


@pytest.mark.parametrize("text", ['{"a": 1,}', '{"env": []}', '{"permissions": {"deny": "x"}}'])
def test_a_faulty_file_is_named_and_left_alone(world, text):
    world.write(LOCAL, text)
    done = world.pinfold("enable", "--yes")
    assert done.returncode == 2 and LOCAL in done.stdout
    assert world.path(LOCAL).read_text() == text


@pytest.mark.parametrize(("args", "words"), [(("--yes", "--profile", "stritc"), "strict")])
def test_a_refused_enable_writes_nothing(world, args, words):
    done = world.pinfold("enable", *args)
    assert done.returncode == 2 and words in done.stdout
    assert not world.path(".claude").exists()


@pytest.mark.parametrize("key", [{"disableAllHooks": True}, {"enabledPlugins": {PLUGIN_ID: False}}])
def test_enable_says_what_keeps_the_hooks_from_running(world, key):
    assert "pinfold install" in ok(world, "enable", "--yes")
    world.write(
        "~/.claude/plugins/installed_plugins.json", json.dumps({"plugins": {PLUGIN_ID: []}})
    )
    assert "not guarded" not in ok(world, "enable", "--yes")
    world.settings("user", key)
    assert f"in {SETTINGS['user']}. Remove" in ok(world, "enable", "--yes")


def test_enabling_the_home_itself_is_warned_of_and_cannot_be_shared(world):
    assert "all over your home" not in ok(world, "enable", "--yes")
    assert "all over your home" in ok(world, "enable", "--yes", cwd=world.home)
    assert world.pinfold("enable", "--team", "--yes", cwd=world.home).returncode == 2
    assert not world.path(SETTINGS["user"]).exists()


@pytest.mark.parametrize("verb", ["disable", "uninstall --force", "configure --network allowed -y"])
def test_the_sandbox_cannot_switch_itself_off(world, verb):
    ok(world, "enable", "--yes")
    before = stored(world)
    assert "your own terminal" in world.run(f"{shlex.join(PINFOLD)} {verb}").stdout
    assert stored(world) == before
    ok(world, *verb.split())
    assert not world.path(LOCAL).exists() or stored(world) != before


def test_a_data_folder_that_claude_code_would_misread_is_refused(world):
    done = world.pinfold("enable", "--yes", env={"XDG_DATA_HOME": f"{world.home}/Drive - Work"})
    assert done.returncode == 2 and "XDG_DATA_HOME" in done.stdout
    assert not world.path(LOCAL).exists()


def test_a_tracked_local_file_is_not_changed_and_the_fix_works(world):
    world.write(LOCAL, "{}")
    world.host(f"git add -f {LOCAL}; git commit -qm local")
    done = world.pinfold("enable", "--yes")
    assert done.returncode == 2 and world.path(LOCAL).read_text() == "{}"
    world.host(done.stdout.split("then run: ")[1].splitlines()[0])
    ok(world, "enable", "--yes")


def test_a_link_in_place_of_the_exclude_file_is_not_followed(world):
    victim = world.write("~/.profile", "mine\n")
    world.host("ln -sf ~/.profile .git/info/exclude")
    ok(world, "enable", "--yes")
    assert victim.read_text() == "mine\n"


def test_a_managed_lock_cannot_be_beaten_either_way(world):
    place, managed = place_of(world), world.base / "managed/managed-settings.json"
    enabling.enable(place)
    before = stored(world)
    world.write(managed, '{"pinfold": {"enabled": true}}')
    with pytest.raises(PinfoldError, match="administrator keeps pinfold on"):
        enabling.disable(place)
    assert stored(world) == before
    managed.unlink()
    enabling.disable(place)
    world.write(managed, '{"pinfold": {"enabled": false}}')
    with pytest.raises(PinfoldError, match="administrator keeps pinfold off"):
        enabling.enable(place)


def test_a_session_wires_a_team_opt_in_once_and_one_person_can_opt_out(world):
    place = place_of(world)
    assert not enabling.ensure_prefix(place) and not world.path(".claude").exists()
    world.settings("project", {"pinfold": {"enabled": True}})
    assert enabling.ensure_prefix(place)
    assert not enabling.ensure_prefix(place)
    assert stored(world)["env"][PREFIX] == str(place.folders.entry)
    assert enabling.disable(place)
    assert not opted_in(place) and "env" not in stored(world)
    assert not enabling.ensure_prefix(place)
    enabling.enable(place)
    assert opted_in(place)


def test_losing_the_team_opt_in_never_leaves_both_sandboxes_off(world):
    world.settings("user", {"sandbox": {"enabled": True}})
    world.settings("project", {"pinfold": {"enabled": True}})
    enabling.ensure_prefix(place_of(world))
    world.path(SETTINGS["project"]).unlink()
    assert stored(world)["sandbox"]["enabled"] is False
    assert opted_in(place_of(world))


def test_the_user_opt_in_covers_every_project_and_is_undone_exactly(world):
    own = {"env": {PREFIX: "/opt/wrap"}, "sandbox": {"enabled": True}}
    world.settings("user", own)
    chosen = world.write("~/chosen/a.txt").parent
    ok(world, "enable", "--yes", cwd=chosen)
    ok(world, "enable", "--user", "--yes")
    place = place_of(world)
    assert stored(world, "user")["env"] == {PREFIX: str(place.folders.entry), CHAINED: "/opt/wrap"}
    assert enabling.ensure_prefix(place)
    assert stored(world)["env"][CHAINED] == "/opt/wrap"
    ok(world, "disable", "--user")
    assert stored(world, "user") == own
    assert not world.path(".claude").exists()
    assert opted_in(place_of(world, chosen))


def test_opting_one_project_out_gives_it_the_builtin_sandbox_back(world):
    world.settings("user", {"sandbox": {"enabled": True}})
    ok(world, "enable", "--user", "--yes")
    assert "pinfold.enabled is false" in ok(world, "disable")
    assert stored(world)["sandbox"]["enabled"] is True
    ok(world, "enable", "--yes")
    assert stored(world)["sandbox"]["enabled"] is False
