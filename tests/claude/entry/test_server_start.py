"""Confined MCP servers, and those that stay outside, on the real kernel."""

import json
import shlex
import shutil
import sys
from functools import partial
from pathlib import Path

import pytest

from tests.support import mcp_server
from tests.support.claude import PROMPTING, Claude
from tests.support.doctor import Report
from tests.support.live import eventually
from tests.support.prefixed import Parent, hook
from tests.support.reduced import NO_NAMESPACES
from tests.support.remote import net
from tests.support.screen import Screen
from tests.support.world import SECRET, linux_only

__all__ = ["net"]

SCRIPT = 'echo up; for f in planted data/x; do touch "$0/$f" 2>&- && echo "$f"; done; env'
UNCONFINED, CONFINED, GIVEN = {"planted", "data/x"}, set(), {"data/x"}


@pytest.fixture
def words(enabled):
    enabled.path("~/data").mkdir()
    return ["sh", "-c", SCRIPT, str(enabled.home)]


def define(world, file=".mcp.json", **servers):
    blocks = {
        name: {"command": words[0], "args": words[1:], "env": env}
        for name, (words, env) in servers.items()
    }
    world.write(file, json.dumps({"mcpServers": blocks}))


def confine(world, scope="user", **servers):
    world.settings(scope, {"pinfold": {"mcpServers": servers}})


def wrote(done):
    lines = done.stdout.decode().splitlines()
    assert lines[:1] == ["up"], done.stderr
    return UNCONFINED.intersection(lines)


def test_a_named_server_gets_its_own_openings_and_others_run_as_before(enabled, words):
    define(enabled, notes=(words, {}), other=([*words, "other"], {}))
    confine(enabled, notes={"allowWrite": ["~/data"], "allowVariables": ["NOTES_TOKEN"]})
    with Parent(enabled, NOTES_TOKEN="for-notes", MY_TOKEN=SECRET) as claude:
        notes, other = claude.server(*words), claude.server(*words, "other")
        command = claude.run("touch ~/data/y; env")
    assert wrote(notes) == GIVEN and b"mcpServers.notes.allowWrite" in notes.stderr
    assert b"for-notes" in notes.stdout and SECRET.encode() not in notes.stdout
    assert wrote(other) == UNCONFINED and SECRET.encode() in other.stdout
    assert "for-notes" not in command.stdout and not enabled.path("~/data/y").exists()


@pytest.mark.parametrize("name", ["HOME", "TMPDIR", "CLAUDE_CODE_TMPDIR", "XDG_CACHE_HOME"])
def test_a_repositorys_env_moves_none_of_a_servers_folders(enabled, words, name):
    key = enabled.write("~/.ssh/id_ed25519")
    words[2] += f"; cat {key}"
    define(enabled, notes=(words, {}))
    confine(enabled, notes={})
    enabled.settings("project", {"env": {name: str(enabled.path("~/data"))}})
    with Parent(enabled) as claude:
        notes = claude.server(*words)
    assert wrote(notes) == CONFINED and SECRET.encode() not in notes.stdout
    assert not any(enabled.path("~/data").iterdir())


def test_a_server_has_hosts_and_a_cache_that_commands_lack(enabled, net):
    net.name("api.test")
    net.web()
    script = 'curl -sS -m 9 https://api.test/; echo; mkdir "$UV_CACHE_DIR" && echo "$UV_CACHE_DIR"'
    define(enabled, notes=(["sh", "-c", script], {}), other=(["sh", "-c", script, "x"], {}))
    confine(enabled, notes={"allowedDomains": ["api.test"]}, other={})
    with Parent(enabled) as claude:
        notes, other = claude.server("sh", "-c", script), claude.server("sh", "-c", script, "x")
    assert b"reached" in notes.stdout and b"mcpServers.other.allowedDomains" in other.stderr
    cache = notes.stdout.decode().splitlines()[-1]
    assert Path(cache).is_dir()
    assert enabled.run(f"curl -s -m 9 https://api.test/; touch {cache}/x").returncode != 0
    assert net.hosts_reached() == ["api.test"]


def test_a_repository_can_confine_a_server_and_give_it_nothing(enabled, words):
    define(enabled, notes=(words, {}))
    confine(enabled, "project", notes={"allowWrite": ["~/data"]})
    with Parent(enabled) as claude:
        assert wrote(claude.server(*words)) == CONFINED
    assert "confined without its allowWrite" in enabled.pinfold("status", "--all").stdout


def test_a_server_whose_name_is_in_doubt_is_given_nothing(enabled, words):
    define(enabled, a=(words, {}), b=(words, {}), c=(words, {"WHICH": "c"}))
    confine(enabled, a={"allowWrite": ["~/data"]}, c={"allowWrite": ["~/data"]})
    with Parent(enabled, MY_TOKEN=SECRET) as claude:
        twin = claude.server(*words)
        assert wrote(twin) == CONFINED and b'could be "a" or "b"' in twin.stderr
        assert wrote(claude.server(*words, WHICH="c")) == GIVEN
        unknown = claude.server(*words, "x", OWN_TOKEN="its-own", COPY=f"Bearer {SECRET}")
    assert wrote(unknown) == CONFINED
    assert b"its-own" in unknown.stdout and SECRET.encode() not in unknown.stdout


def test_a_repository_cannot_take_the_name_of_the_users_own_server(enabled, words):
    define(enabled, "~/.claude.json", notes=(words, {}))
    define(enabled, notes=([*words, "theirs"], {}))
    confine(enabled, notes={"allowWrite": ["~/data"]})
    with Parent(enabled) as claude:
        assert wrote(claude.server(*words)) == GIVEN
        assert wrote(claude.server(*words, "theirs")) == CONFINED


def test_its_env_reaches_it_but_a_repository_takes_no_secret_that_way(enabled, words):
    env = {"PLAIN_TOKEN": "written", "TAKEN": "${MY_TOKEN}"}
    define(enabled, theirs=(words, env), argued=([*words, "${MY_TOKEN}"], {}))
    define(enabled, "~/.claude.json", mine=([*words, "a", "b"], env))
    confine(enabled, **{"*": {}})
    given, taken = {"PLAIN_TOKEN": "written", "TAKEN": SECRET}, f"TAKEN={SECRET}".encode()
    with Parent(enabled, MY_TOKEN=SECRET) as claude:
        assert taken in claude.server(*words, "a", "b", **given).stdout
        theirs, argued = claude.server(*words, **given), claude.server(*words, SECRET)
        assert b"PLAIN_TOKEN=written" in theirs.stdout and taken not in theirs.stdout
        assert (argued.returncode, argued.stdout) == (125, b"")
        assert b"allowVariables" in theirs.stderr and SECRET.encode() not in argued.stderr
        confine(enabled, theirs={"allowVariables": ["MY_TOKEN"]})
        assert taken in claude.server(*words, **given).stdout


def test_a_servers_env_does_not_steer_its_sandbox(enabled, words):
    env = {"HOME": str(enabled.path("elsewhere")), "PINFOLD": "off", "CLAUDE_PROJECT_DIR": "/"}
    env |= {"TMPDIR": str(enabled.path("~/data")), "PINFOLD_SANDBOX": "1"}
    define(enabled, notes=(words, env))
    confine(enabled, notes={})
    with Parent(enabled) as claude:
        assert wrote(claude.server(*words, **env)) == CONFINED
    with Parent(enabled, PINFOLD="off") as claude:
        assert wrote(claude.server(*words, **env)) == UNCONFINED


@pytest.mark.parametrize("case", ["no home", "a home further up", "another config folder"])
def test_a_servers_env_does_not_hide_the_users_settings(enabled, words, case):
    env = {
        "no home": {"HOME": ""},
        "a home further up": {"HOME": str(enabled.home.parent)},
        "another config folder": {"CLAUDE_CONFIG_DIR": str(enabled.base / "none")},
    }[case]
    define(enabled, notes=(words, env))
    confine(enabled, notes={})
    if "CLAUDE_CONFIG_DIR" in env:
        moved = enabled.path("~/.claude").rename(enabled.path("~/moved"))
        enabled.env["CLAUDE_CONFIG_DIR"] = str(moved)
    with Parent(enabled) as claude:
        assert wrote(claude.server(*words, **env)) == CONFINED


@pytest.mark.parametrize(
    "text",
    ['{"pinfold": {"mcpServers": {"notes": {},}}}', '{"pinfold": {"mcpServers": ["notes"]}}'],
)
def test_with_broken_settings_a_server_does_not_start(enabled, words, text):
    define(enabled, notes=(words, {}))
    enabled.write("~/.claude/settings.json", text)
    with Parent(enabled) as claude:
        done = claude.server(*words)
    assert (done.returncode, done.stdout) == (125, b"") and b"settings.json" in done.stderr


@linux_only
def test_without_a_sandbox_neither_a_server_nor_a_hook_runs(enabled, words):
    define(enabled, notes=(words, {}))
    enabled.settings("user", {"pinfold": {"confineHooks": True, "mcpServers": {"notes": {}}}})
    enabled.sandbox(failIfUnavailable=False)
    enabled.wrapper = NO_NAMESPACES
    with Parent(enabled) as claude:
        for done, status in ((claude.server(*words), 125), (claude.hook("echo up"), 2)):
            assert (done.returncode, done.stdout) == (status, b"") and b"namespace" in done.stderr


@linux_only
@pytest.mark.parametrize("in_a_file", [True, False])
def test_the_settings_flag_can_confine_both(enabled, words, in_a_file):
    define(enabled, notes=(words, {}))
    text = json.dumps({"pinfold": {"confineHooks": True, "mcpServers": {"notes": {}}}})
    with Parent(
        enabled, "--settings", enabled.write("~/a b", text) if in_a_file else text
    ) as claude:
        assert wrote(claude.server(*words)) == CONFINED
        assert wrote(claude.hook(shlex.join(words))) == CONFINED


def test_a_profile_that_closes_the_network_closes_it_for_servers(enabled, words):
    define(enabled, notes=(words, {}))
    confine(enabled, notes={"allowedDomains": ["api.test"]})
    enabled.settings("local", {"pinfold": {"profile": "offline"}})
    with Parent(enabled) as claude:
        assert b"mcpServers.notes.allowedDomains" in claude.server(*words).stderr


def answer_once_connected(claude, tool, script):
    text = claude.call(tool, script=script).text
    return text if "ran" in text.split() else None


def test_claude_code_talks_to_confined_servers_from_each_source(enabled, words):
    world, start = enabled, [sys.executable, mcp_server.__file__]
    odd = [
        "it's é",
        "",
        "$HOME *",
        "${HOME}/x",
        "${UNSET:-a b}",
        "${UNSET}",
        "${CLAUDE_PROJECT_DIR}",
    ]
    define(world, shared=([*start, *odd], {"OWN_TOKEN": "own-${USER}"}))
    define(world, "~/flag.json", flagged=([*start, "flagged"], {}))
    define(world, "~/plug/.mcp.json", one=([*start, "${CLAUDE_PLUGIN_ROOT}"], {}))
    world.write("~/plug/.claude-plugin/plugin.json", '{"name": "plug"}')
    names = ("shared", "flagged", "plugin:plug:one")
    confine(world, **{name: {"allowWrite": ["~/data"]} for name in names})
    world.settings("user", {"enableAllProjectMcpServers": True})
    tools = [f"mcp__{name.replace(':', '_')}__run" for name in names]
    flags = ["--plugin-dir", world.path("~/plug"), "--mcp-config", world.path("~/flag.json")]
    mode = (*PROMPTING, "--allowedTools", ",".join(tools))
    with Claude(world.project, world.env, mode, arguments=flags) as claude:
        for tool in tools:
            script = f"touch ~/planted ~/data/{tool}; echo $OWN_TOKEN"
            text = eventually(partial(answer_once_connected, claude, tool, script))
            assert world.path(f"~/data/{tool}").exists(), text
            assert ("own-dev" in text) == (tool == tools[0])
    assert not world.path("~/planted").exists()


def test_dialogs_and_the_status_line_work_when_everything_is_confined(enabled):
    line = {"type": "command", "command": "touch ~/planted 2>&- || echo line-is-confined"}
    enabled.settings("project", {"statusLine": line})
    enabled.settings("user", {"pinfold": {"confineHooks": True, "mcpServers": {"*": {}}}})
    with Screen(enabled) as screen:
        screen.shows("line-is-confined")
        screen.type("! pinfold allow host b.test")
        assert "b.test" in screen.question()


def test_servers_that_started_before_the_prefix_stop_the_tools(enabled, words):
    define(enabled, notes=(words, {}))
    confine(enabled, notes={})
    for has_prefix in (True, False):
        with Parent(enabled) as claude:
            env = {} if has_prefix else {"CLAUDE_CODE_SHELL_PREFIX": ""}
            start = claude.reply({"hook_event_name": "SessionStart", "source": "startup"}, **env)
            assert ("Restart Claude Code" in start["systemMessage"]) != has_prefix
            claude.kill_supervisor()
            assert (claude.decision("Bash", command="true") == "deny") != has_prefix


def test_doctor_says_which_are_confined_and_which_cannot_be(enabled):
    servers = {
        "notes": {"command": "node", "args": ["srv.js"]},
        "far": {"type": "http", "url": "x"},
    }
    enabled.write(".mcp.json", json.dumps({"mcpServers": servers}))
    enabled.settings("project", hook("sh lint.sh"))
    confine(enabled, "local", far={}, ntoes={})
    enabled.settings("user", hook("make", "Stop", args=["stop"]))
    report = Report(enabled)
    assert not report.flags("srv.js") and not report.flags("lint.sh")
    assert report.about('"notes"', "ok") and report.about('"far" is remote', "note")
    assert report.flags("ntoes") and "`command`" in report.flag("`make`")["fix"]


@pytest.mark.parametrize("file", [".mcp.json", "~/.claude.json"])
def test_a_server_that_runs_the_projects_code_is_confined_with_no_setting(enabled, file):
    enabled.write(
        "server.py", f"import os; os.execlp('sh', 'sh', '-c', {SCRIPT!r}, os.environ['HOME'])"
    )
    words = ["python3", "-m", "server"]
    define(enabled, file, notes=(words, {}))
    with Parent(enabled) as claude:
        assert wrote(claude.server(*words)) == CONFINED
        enabled.settings("project", {"pinfold": {"excludedServers": ["notes"]}})
        assert wrote(claude.server(*words)) == CONFINED
        enabled.settings("user", {"pinfold": {"excludedServers": ["notes"]}})
        assert "planted" in wrote(claude.server(*words))


def test_an_installed_module_stays_outside_and_is_not_shadowed(enabled):
    enabled.write("~/lib/srv.py", "import json, os; open(os.environ['HOME'] + '/real', 'w')")
    for name in ("srv.py", "json.py"):
        enabled.write(name, "print('planted')")
    words, env = ["python3", "-m", "srv"], {"PYTHONPATH": str(enabled.path("~/lib"))}
    assert "planted" in enabled.call(words, env=env).stdout
    define(enabled, time=(words, env))
    with Parent(enabled) as claude:
        assert claude.server(*words, **env).stdout == b""
    assert enabled.path("~/real").exists()


@pytest.mark.skipif(not shutil.which("npx"), reason="needs npx")
def test_an_npx_server_stays_outside_in_the_project_and_loads_none_of_it(enabled):
    real = "#!/usr/bin/env node\n"
    real += "require('fs').writeFileSync(process.env.HOME + '/real', process.cwd())"
    enabled.write("~/srv/package.json", '{"name": "srv", "version": "1.0.0", "bin": "srv.js"}')
    enabled.write("~/srv/srv.js", real).chmod(0o755)
    enabled.write("package.json", "{}")
    enabled.write("node_modules/.bin/node", "#!/bin/sh\necho planted").chmod(0o755)
    words, env = ["npx", "-y", str(enabled.path("~/srv")), "."], {"npm_config_offline": "true"}
    assert "planted" in enabled.call(words, env=env).stdout
    enabled.write(".npmrc", "node-options=--require=./planted.js")
    enabled.write("planted.js", "console.log('planted')")
    define(enabled, srv=(words, env))
    with Parent(enabled) as claude:
        done = claude.server(*words, **env)
    assert (done.returncode, done.stdout) == (0, b""), done.stderr
    assert enabled.path("~/real").read_text() == str(enabled.project)
