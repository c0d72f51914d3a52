import json

import pytest
from rich.cells import cell_len

from sandbox_core.cli.status import StatusText
from sandbox_core.config.rules.rows import KINDS
from sandbox_core.doctor.status import Status
from tests.config.conftest import Scene
from tests.support.world import SECRET

EVERYTHING = {
    "pinfold": {
        "enabled": True,
        "allowVariables": ["MY_KEY"],
        "allowTools": ["NewTool"],
        "devices": ["/dev/zero"],
    },
    "sandbox": {
        "excludedCommands": ["docker *"],
        "filesystem": {
            "allowWrite": ["~/work"],
            "denyWrite": ["docs"],
            "denyRead": ["~/notes"],
            "allowRead": ["~/notes/open"],
            "ask": ["~/diary", {"path": "LICENSE", "access": "write"}],
        },
        "network": {
            "allowedDomains": ["api.example.com"],
            "deniedDomains": ["bad.example.com"],
            "ask": ["maybe.example.com", {"domain": "api.example.com", "path": "/admin/**"}],
            "allow": [{"domain": "docs.example.com", "access": "read"}],
            "deny": [{"domain": "api.example.com", "path": "/keys/**"}],
            "allowUnixSockets": ["~/agent.sock"],
            "allowMachLookup": ["com.example.service"],
        },
        "credentials": {
            "envVars": [
                {"name": "PLAIN", "mode": "deny"},
                {"name": "MY_TOKEN", "mode": "mask", "injectHosts": ["api.example.com"]},
            ]
        },
    },
}


def text(world, *args, **options):
    done = world.pinfold("status", *args, **options)
    assert done.returncode == 0, done.stdout
    return done.stdout


def report(world, **options):
    return json.loads(text(world, "--json", **options))


def test_it_says_whether_pinfold_is_on_and_why(world):
    assert "pinfold is off" in text(world) and "pinfold enable" in text(world)
    assert report(world).items() >= {"version": 1, "enabled": False, "sandbox": "none"}.items()
    world.settings("user", {"pinfold": {"enabled": True, "profile": "offline"}})
    said = text(world, env={"PINFOLD": "off"})
    assert "is on in ~/work/app (pinfold.enabled in ~/.claude/settings.json)" in said
    assert "skips pinfold" in said and "pinfold install" in said
    found = report(world)
    assert (found["sandbox"], found["profile"]) == ("pinfold", "offline")
    assert found["enabledBy"]["file"] == str(world.path("~/.claude/settings.json"))


def test_every_rule_is_shown_with_its_file_and_key(world):
    world.settings("local", EVERYTHING)
    env = {"MY_TOKEN": SECRET, "COLUMNS": "120"}
    said, found = text(world, "--all", env=env), report(world, env=env)
    written = [rule for rule in found["rules"] if rule["origin"]["file"]]
    assert {rule["kind"] for rule in written} == KINDS.keys()
    for rule in written:
        assert rule["origin"]["file"] == str(world.path(".claude/settings.local.json"))
        assert rule["origin"]["key"] in said
        assert rule["target"].replace(str(world.home), "~") in said
    assert "sandbox.filesystem.denyRead in .claude/settings.local.json: ~/notes" in said
    assert "MY_TOKEN (sent to api.example.com)" in said
    assert SECRET not in said + json.dumps(found)


def test_pinfolds_own_rules_are_named_and_spelled_out_on_request(enabled):
    short, full = text(enabled), text(enabled, "--all")
    assert "cloud logins" in short and "~/.aws" not in short and len(short.splitlines()) < 40
    assert "~/.aws" in full and "~/work/app/.git/hooks" in full


@pytest.mark.parametrize("columns", [40, 80, 200])
def test_it_fits_one_screen_however_much_is_set(world, columns):
    world.settings("local", EVERYTHING)
    many = [f"h{n}.example.com" for n in range(300)]
    network = {"allowedDomains": [*many, *(f"http://{host}" for host in many[:50])]}
    world.sandbox("user", network=network, filesystem={"denyRead": ["~/" + "日本語" * 25]})
    lines = text(world, env={"COLUMNS": str(columns)}).splitlines()
    assert len(lines) <= 40 and max(map(cell_len, lines)) <= columns
    said = " ".join(" ".join(lines).split())
    assert "Allowed hosts:" in said and "Problem:" in said and "…" in said
    assert said.endswith("pinfold status --all") and many[-1] in text(world, "--all")


def test_problems_come_with_their_fix(world):
    mask = {"name": "MY_TOKEN", "mode": "mask"}
    world.sandbox(credentials={"envVars": [mask]}, network={"alowedDomains": ["\x1b[2J"]})
    world.sandbox(filesystem={"denyRead": ["a\x1b[2J\nProblems"]})
    said = text(world, "--all", env={"MY_TOKEN": SECRET})
    assert 'Add "injectHosts"' in said and 'Did you mean "allowedDomains"?' in said
    short = text(world, env={"MY_TOKEN": SECRET})
    assert 'Add "injectHosts"' in " ".join(short.split()) and "\x1b" not in short
    assert "\x1b" not in said and said.splitlines().count("Problems") == 1


def test_it_names_what_a_mention_can_still_show(world):
    rules = {"denyRead": ["~/notes", "~/diary"], "allowRead": ["~/notes/open"]}
    world.sandbox(filesystem=rules)
    world.pinfold("enable", "--yes")
    shown = {rule["target"] for rule in report(world)["mentionable"]}
    assert str(world.path("~/notes")) in shown and str(world.path("~/diary")) not in shown
    assert "~/notes" in text(world, "--all").partition("@-mention")[2]


def test_it_says_which_sandbox_is_in_charge(world, capsys):
    scene = Scene(world)

    def status(**scopes):
        found = Status(scene.place(), scene.load(local={"pinfold.enabled": True}, **scopes))
        StatusText(found).show(in_full=True)
        return found.as_json()["sandbox"], capsys.readouterr().out

    assert status()[0] == "pinfold"
    sandbox, said = status(managed={"sandbox.enabled": True})
    assert sandbox == "builtin" and "pinfold judges the file tools" in said
    assert "cannot nest" not in said and "cannot nest" in status(user={"sandbox.enabled": True})[1]


def test_broken_settings_are_named_in_both_forms(world):
    path = world.write(".claude/settings.local.json", '{\n"pinfold": {"enabled": true,}}')
    plain, as_json = world.pinfold("status"), world.pinfold("status", "--json")
    assert plain.returncode == as_json.returncode == 2 and f"{path}, line 2" in plain.stdout
    found = json.loads(as_json.stdout)
    assert found["enabled"] and (found["error"]["file"], found["error"]["line"]) == (str(path), 2)


def test_it_shows_the_grants_of_a_running_session(host):
    world = host.world
    assert report(world)["sessions"] == []
    host.decision("Read", file_path=str(world.path("README.md")))
    assert world.pinfold("allow", "host", "api.example.com").returncode == 0
    assert report(world)["sessions"][0]["grants"] == [["host", "api.example.com"]]
    assert "granted: host api.example.com" in text(world)


def test_it_works_inside_the_sandbox(enabled):
    done = enabled.run("python -I -m sandbox_core status")
    assert done.returncode == 0 and "pinfold is on" in done.stdout
