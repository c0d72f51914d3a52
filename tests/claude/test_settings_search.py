"""The scripts' search of the settings, which has to say yes wherever Python would.

With no runtime installed, the gate is silent unless it finds an opt-in, and then it refuses.
"""

import json
import shutil
from dataclasses import replace
from itertools import product

import pytest

from sandbox_core.claude.client_settings import given_settings
from sandbox_core.config.loader import opted_in
from sandbox_core.host.place import Place
from tests.support.claude import CHECKOUT
from tests.support.claude_stand_in import data_folder, install_python
from tests.support.prefixed import Parent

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


SPELLINGS = {
    "compact": json.dumps(OPT_IN, separators=(",", ":")).encode(),
    "as on Windows": json.dumps(OPT_IN, indent="\t").replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": json.dumps(OPT_IN, indent=2).encode("utf-16"),
    "escaped": json.dumps(OPT_IN).replace("o", "\\u006f").replace("S", "\\u0053").encode(),
    "after the marketplace": json.dumps(MARKETPLACE | OPT_IN).encode(),
}


def python_says(world, start, flags=()):
    """Whether pinfold is on, which decides for the gate, for hooks and for servers alike."""
    place = replace(Place.find(start, world.env), given=given_settings(flags, str(start)))
    return [opted_in(place)] * 3


def shell_says(claude, start):
    """Whether the gate, a hook and a server would each go on to Python, which is missing."""
    env = {"CLAUDE_PROJECT_DIR": str(start)}
    gate = claude.gate("{}", CLAUDE_CODE_SHELL_PREFIX="", **env)
    runs = (gate, claude.hook("true", cwd=start, **env), claude.server("true", cwd=start, **env))
    return ["Python is gone" in str(done.stderr) for done in runs]


@pytest.fixture
def installed(world):
    install_python(world, "/nowhere")
    shutil.copy(CHECKOUT / "hooks/entry", data_folder(world))
    return world


def test_the_shell_reads_every_file_that_python_does(installed):
    world = installed
    world.host("git worktree add -q ~/linked; git worktree add -q ~/crlf; git init -q nested")
    world.host("mkdir -p 'a b/c' hollow/.git dangling ~/linked/sub ~/plain/sub")
    world.write("dangling/.git", "gitdir: /nowhere\n")
    world.write("~/crlf/.git", "gitdir: ../work/app/.git/worktrees/crlf\r\n")
    names = (".", "a b/c", "hollow", "dangling", "nested", "~/linked/sub", "~/crlf", "~/plain/sub")
    starts = [world.path(name).resolve() for name in names]
    folders = {*starts, *(start.parent for start in starts)}
    files = [f"{f}/.claude/settings{kind}.json" for f in folders for kind in ("", ".local")]
    counted = set()
    with Parent(world) as claude:
        assert not any(any(shell_says(claude, start)) for start in starts)
        for file in (*sorted(files), "~/.claude/remote-settings.json"):
            written = world.write(file, json.dumps(OPT_IN))
            for start in starts:
                if any(python_says(world, start)):
                    assert all(shell_says(claude, start)), (file, start)
                    counted.add((written.parent.parent, start))
            written.unlink()
    assert {start for folder, start in counted if folder == world.project} == {
        start for start in starts if start.name != "nested" and "plain" not in start.parts
    }


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_shell_reads_every_spelling_that_python_does(installed, spelling):
    world, text = installed, SPELLINGS[spelling]
    world.write(".claude/settings.json").write_bytes(text)
    with Parent(world) as claude:
        assert all(python_says(world, world.project)) and all(shell_says(claude, world.project))


def test_the_shell_and_python_agree_on_the_settings_flag(installed):
    world = installed
    for settings, is_joined in product((OPT_IN, MARKETPLACE), (True, False)):
        file = world.write("given.json", text := json.dumps(settings, indent=1))
        for value in (text, str(file), "given.json"):
            flags = [f"--settings={value}"] if is_joined else ["--settings", value]
            flags = ["--settings", "{}", *flags, "--model", "x"]
            expected = [settings is OPT_IN] * 3
            with Parent(world, *flags) as claude:
                assert python_says(world, world.project, flags) == expected
                assert shell_says(claude, world.project) == expected, flags
