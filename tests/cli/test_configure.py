import io
import json
import re
import subprocess

import pexpect
import pytest

from sandbox_core.config.loader import load
from sandbox_core.config.settings.record import users_own
from sandbox_core.host.place import Place
from sandbox_core.setup.answers import suggested_workspace
from tests.support.world import PINFOLD, SETTINGS, linux_only

DOWN, ENTER = "\x1b[B", "\r"


def stored(world, scope="local"):
    return users_own(json.loads(world.path(SETTINGS[scope]).read_text()))


def policy(world):
    return load(Place.find(world.project, world.env))


def converse(world, steps, *args, verb="configure", screen=None):
    """Run it in a real terminal. Each step is text to wait for, and keys to press."""
    environ = {**world.env, "TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    argv = [*PINFOLD[1:], verb, *args]
    child = pexpect.spawn(
        PINFOLD[0], argv, cwd=world.project, env=environ, encoding="utf-8", dimensions=(40, 160)
    )
    child.delaybeforesend, child.timeout = None, 90
    child.logfile_read = screen
    for text, keys in steps:
        child.expect_exact(text)
        child.send(keys)
    child.expect(pexpect.EOF)
    child.close()
    return child.exitstatus


@pytest.fixture
def node_project(world):
    world.write("package.json", "{}")
    world.write("~/.local/bin/npm", "#!/bin/sh\necho https://npm.corp.test/all/\n").chmod(0o755)
    world.host("git remote add origin git@code.corp.test:team/app.git")


def test_the_wizard_shows_the_change_and_then_writes_it(world, node_project):
    world.write("~/Developer/other/file")
    steps = [
        ("Every project in my workspace", DOWN + ENTER),
        ("~/Developer", ENTER),
        ("Hosts that I list", ENTER),
        ("code.corp.test", ENTER),
        ("Other hosts", "https://api.corp.test" + ENTER),
        ("without a scheme", "\x15api.corp.test" + ENTER),
        ("installing only", ENTER),
        ("browser", "y" + ENTER),
        ("without asking", "n" + ENTER),
        ("outside the sandbox", ENTER),
        ("Hosts to allow: npm.corp.test, api.corp.test", ""),
        ("Write this?", "y" + ENTER),
    ]
    assert converse(world, steps) == 0
    result = policy(world)
    assert result.enabled and result.network.local_binding and not result.auto_allow
    assert result.files.write(f"{world.home}/Developer/other/file").allowed
    assert result.network.decide("npm.corp.test", 443).allowed
    assert result.network.narrowed_by("npm.corp.test", 443)
    assert not result.network.decide("code.corp.test", 443).allowed
    assert "allowUnsandboxedCommands" not in stored(world)["sandbox"]


@linux_only
def test_the_wizard_offers_local_services_and_the_way_to_the_dev_server(world):
    world.write("manage.py", "")
    world.write(".env", "DATABASE_URL=postgres://app@localhost:15432/app\n")
    steps = [
        ("localhost:15432 (DATABASE_URL in .env)", " " + ENTER),
        ("browser", ENTER),
        ("servers that commands start: yes", ""),
        ("Write this?", "y" + ENTER),
    ]
    flags = "--isolation strict --network allowed --auto-allow --unsandboxed"
    assert converse(world, steps, *flags.split()) == 0
    network = policy(world).network
    assert network.local_binding and network.decide("localhost", 15432).allowed


def test_choices_are_shown_in_words(world, node_project):
    said = world.pinfold("configure", "--registries", "--isolation", "strict", "--dry-run").stdout
    assert "no publishing: npm.corp.test\n" in said and "This project only" in said
    assert not re.search(r'[{"\[]', said)


@pytest.mark.parametrize("ending", [[("Write this?", "n" + ENTER)], []], ids=["no", "interrupt"])
def test_declining_or_interrupting_the_wizard_writes_nothing(world, ending):
    flags = ["--isolation", "custom", "--network", "blocked", "--prompt", "--no-unsandboxed"]
    steps = [
        ("A folder to write to", "~/out" + ENTER + ENTER),
        ("browser", ENTER if ending else "\x03"),
        *ending,
    ]
    assert converse(world, steps, *flags) == 1
    assert not world.path(".claude").exists()


@pytest.mark.parametrize("plain", [True, False])
def test_the_wizard_honours_no_color(world, plain):
    world.env |= {"NO_COLOR": "1"} if plain else {}
    screen = io.StringIO()
    assert converse(world, [("Every project in my workspace", "\x03")], screen=screen) == 1
    coloured = re.search(r"\x1b\[([\d;]*;)?[349]\d[;m]", screen.getvalue())
    assert (coloured is None) == plain


@pytest.mark.parametrize("answer", ["y", "n"])
def test_enable_and_uninstall_ask_first_in_a_terminal(world, answer):
    converse(world, [("Switch pinfold on in ~/work/app?", answer + ENTER)], verb="enable")
    assert world.path(SETTINGS["local"]).exists() == (answer == "y")
    world.pinfold("enable", "--yes")
    converse(world, [("Remove pinfold", answer + ENTER)], verb="uninstall")
    assert world.path(SETTINGS["local"]).exists() == (answer == "n")


def test_twenty_runs_at_once_lose_no_host(world):
    hosts = [f"h{n}.test" for n in range(20)]
    argv = [*PINFOLD, "configure", "--yes", "--host", "all.test", "--host"]
    runs = [subprocess.Popen([*argv, host], cwd=world.project, env=world.env) for host in hosts]
    assert [run.wait() for run in runs] == [0] * 20
    assert world.pinfold("disable").returncode == 0
    left = json.loads(world.path(SETTINGS["local"]).read_text())
    assert sorted(left["sandbox"]["network"].pop("allowedDomains")) == sorted(["all.test", *hosts])
    assert left == {"sandbox": {"network": {}}}


def test_an_answer_that_another_setting_beats_is_named(world):
    world.settings("local", {"pinfold": {"networkMode": "blocked"}})
    beaten = world.pinfold("configure", "--user", "--network", "allowed", "--yes").stdout
    assert "Not in force: pinfold.networkMode" in beaten and SETTINGS["local"] in beaten
    assert "Not in force" in world.pinfold("configure", "--host", "a.test", "--yes").stdout
    assert "Not in force" not in world.pinfold("configure", "--network", "custom", "--yes").stdout
    world.sandbox(filesystem={"allowWrite": ["~/out"]})
    assert '"~/out"' in world.pinfold("configure", "--isolation", "strict", "--yes").stdout


def test_every_answer_has_a_flag(world, node_project):
    world.sandbox(network={"allowedDomains": ["old.test"]})
    flags = "--isolation custom --write ../out --network custom --registries --host API.test:8443"
    flags += " --publish --local-binding --prompt --no-unsandboxed --yes"
    for _ in range(2):
        assert world.pinfold("configure", *flags.split()).returncode == 0
    assert stored(world)["sandbox"] == {
        "network": {
            "allowedDomains": ["old.test", "npm.corp.test", "api.test:8443"],
            "allowLocalBinding": True,
        },
        "filesystem": {"allowWrite": ["~/work/out"]},
        "autoAllowBashIfSandboxed": False,
        "allowUnsandboxedCommands": False,
    }
    assert policy(world).files.write(f"{world.home}/work/out/file").allowed


def test_registries_are_opened_for_reads_unless_publishing_is_asked_for(world, node_project):
    def narrowed():
        return bool(policy(world).network.narrowed_by("npm.corp.test", 443))

    assert world.pinfold("configure", "--registries", "--publish").returncode == 0
    assert policy(world).network.decide("npm.corp.test", 443).allowed and not narrowed()
    said = world.pinfold("configure", "--registries").stdout
    assert narrowed() and "Not in force" not in said
    said = world.pinfold("configure", "--registries", "--publish").stdout
    assert narrowed() and "Not in force: every request to npm.corp.test" in said
    world.sandbox("user", network={"allow": ["npm.corp.test"]})
    said = world.pinfold("configure", "--registries", "--read-only").stdout
    assert not narrowed() and "Not in force: installing only" in said


def test_it_says_so_when_no_registry_is_found(world, node_project):
    assert "No registry" not in world.pinfold("configure", "--registries").stdout
    world.path("package.json").unlink()
    assert "No registry" in world.pinfold("configure", "--registries").stdout


def test_the_user_flag_writes_the_user_settings(world):
    assert world.pinfold("configure", "--user", "--network", "blocked", "--yes").returncode == 0
    assert stored(world, "user")["pinfold"] == {"networkMode": "blocked", "enabled": True}
    assert not world.path(".claude").exists()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--json", "--dry-run"),
        ("--yes --read-only", "--registries"),
        ("--yes --host http://x.test", "not a host"),
        ("--yes --isolation workspace", "--workspace-root"),
        ("--yes --workspace-root ~/nowhere", "not a folder"),
        ("--yes --workspace-root ~", "whole home"),
    ],
)
def test_a_bad_answer_is_refused_and_nothing_is_written(world, flags, words):
    done = world.pinfold("configure", *flags.split())
    assert done.returncode == 2 and words in done.stdout
    assert not world.path(".claude").exists()


def test_hosts_are_offered_without_running_anything_of_the_project(world, node_project):
    world.write("bin/npm", "#!/bin/sh\ntouch ~/ran\n").chmod(0o755)
    world.write(".npmrc", "@a:registry=https://me:token@scoped.test:8443/\n# https://note.test\n")
    world.write("requirements.txt", "")
    path = f"{world.project}/bin:{world.env['PATH']}"
    done = world.pinfold("configure", "--dry-run", "--json", env={"PATH": path})
    offered = {o["host"]: o["recommended"] for o in json.loads(done.stdout)["offered"]}
    expected = {"npm.corp.test": True, "scoped.test:8443": False, "code.corp.test": False}
    assert offered.items() >= expected.items() and "note.test" not in offered
    assert not world.path("~/ran").exists() and not world.path(".claude").exists()


def test_lock_files_and_cargos_indexes_name_registries_but_not_home_pages(world):
    world.write("Cargo.toml", "")
    world.write("~/.cargo/registry/index/idx.test-1949cf/config.json", '{"dl": "https://dl.test"}')
    world.write("package.json", "{}")
    package = {"resolved": "https://mirror.test/a.tgz", "funding": {"url": "https://tips.test"}}
    world.write("package-lock.json", json.dumps({"packages": {"a": package}}, indent=2))
    done = world.pinfold("configure", "--dry-run", "--json")
    offered = {o["host"]: o["recommended"] for o in json.loads(done.stdout)["offered"]}
    assert offered.items() >= {"idx.test": True, "dl.test": True, "mirror.test": False}.items()
    assert "tips.test" not in offered


def test_pip_is_asked_for_its_index(world):
    world.write("pyproject.toml", "")
    world.write("~/.local/bin/python3", f'#!/bin/sh\nexec {PINFOLD[0]} "$@"\n').chmod(0o755)
    pytest.importorskip("pip")
    environ = {"PIP_INDEX_URL": "https://py.corp.test/simple", "PIP_CONFIG_FILE": "/dev/null"}
    done = world.pinfold("configure", "--dry-run", "--json", env=environ)
    assert [
        offer["host"] for offer in json.loads(done.stdout)["offered"] if offer["recommended"]
    ] == ["py.corp.test"]


def test_the_suggested_workspace_is_the_first_that_exists(tmp_path):
    assert suggested_workspace(str(tmp_path)) is None
    for name in ("Workspace", "Develop"):
        (tmp_path / name).mkdir()
    assert suggested_workspace(str(tmp_path), "linux") == "~/Workspace"
    assert suggested_workspace(str(tmp_path), "darwin") == "~/Develop"


def test_flags_free_the_hooks_and_confine_a_server(world):
    world.settings("local", {"pinfold": {"mcpServers": {"old": {"allowedDomains": ["a.test"]}}}})
    world.pinfold("configure", "--confine-server", "a.b", "--yes")
    ours = stored(world)["pinfold"]
    assert ours["mcpServers"].keys() == {"a.b", "old"} and policy(world).extensions.confine_hooks
    done = world.pinfold("configure", "--no-confine-hooks", "--confine-server", "old", "--yes")
    assert "Not in force" not in done.stdout and not policy(world).extensions.confine_hooks
    assert stored(world)["pinfold"]["mcpServers"] == ours["mcpServers"]
