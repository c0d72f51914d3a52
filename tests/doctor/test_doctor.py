"""`pinfold doctor`, on the real sandbox."""

import json
import shlex
import sys

import pytest

from sandbox_core.doctor import set_up
from sandbox_core.host.place import Place
from sandbox_core.host.programs import system_path
from tests.support.doctor import Report
from tests.support.installing import add_claude
from tests.support.world import PINFOLD, SECRET, linux_only


@pytest.fixture
def world(world):
    world.env["PATH"] = system_path()  # the tester's own may hold a folder that doctor flags
    return world


def hook(command):
    return {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": command}]}]}}


@pytest.mark.parametrize("options", [(), ("--team",), ("--profile", "strict")])
def test_a_newly_enabled_project_passes(world, options):
    world.write("~/.ssh/id_ed25519")
    world.write("~/.ssh/id_ed25519.pub", "public")
    world.env["GITHUB_TOKEN"] = SECRET
    add_claude(world)
    world.env["PATH"] = f"{world.home}/.local/bin:{world.env['PATH']}"
    assert world.pinfold("install").returncode == 0
    assert world.pinfold("enable", "--yes", *options).returncode == 0
    report = Report(world)
    assert report.failed == []
    assert report.about("4 of the 4", "ok")  # two are Claude Code's own
    for gate in ("confinement", "credentials", "hosts"):
        assert {"warn", "fail"}.isdisjoint(f["level"] for f in report.checks[gate]["findings"])


def test_it_leaves_nothing_behind_and_says_that_macos_is_untried(world):
    done = world.pinfold("doctor")
    assert done.returncode == 0, done.stdout
    assert "has not yet been run on a Mac" in done.stdout
    assert "Run: pinfold enable" in done.stdout
    assert world.host("git status --short --ignored; find ~ -name '*doctor*'").stdout == ""


@linux_only
def test_the_probes_catch_a_sandbox_that_confines_nothing(world):
    world.write("~/.aws/credentials")
    unconfined = """
import subprocess, sys
from sandbox_core.cli.main import main
from sandbox_core.confine.linux.linux_sandbox import BubblewrapSandbox
from sandbox_core.session import apply

def spawn(self, argv, environ, cwd, fds, *_):
    environ = {k: v for k, v in environ.items() if k.upper() != "HTTP_PROXY"}
    environ["HTTP_PROXY"] = "no-such-scheme://nowhere"
    return subprocess.Popen(argv, env=environ, cwd=cwd, stdin=fds[0], stdout=fds[1], stderr=fds[2])

subprocess.Popen.signal = subprocess.Popen.send_signal
BubblewrapSandbox.spawn = spawn
if sys.argv.pop() == "past-the-first-probe":
    apply.probe = lambda *_, **__: None
main()
"""
    first, second = (
        world.call([sys.executable, "-Ic", unconfined, "doctor", how])
        for how in ("as-it-is", "past-the-first-probe")
    )
    assert first.returncode == second.returncode == 1
    assert "cannot be trusted" in first.stdout
    for words in ("home folder", "Unix socket", "port", "decoy key", "~/.aws", "unlisted host"):
        assert any(words in line for line in second.stdout.split("\n") if line.startswith("  fail"))
    assert not list(world.home.glob("*doctor*"))


def test_a_writable_home_fails_with_its_rule(world):
    world.sandbox("user", filesystem={"allowWrite": ["~/"]})
    finding = Report(world).flag("made a file in your home")
    assert finding["level"] == "fail"
    assert finding["rule"]["file"] == str(world.path("~/.claude/settings.json"))


def test_an_opened_key_or_variable_fails_and_no_value_is_shown(world):
    world.write("~/.ssh/id_work")
    world.write("~/.kube/config")
    world.env |= {"NPM_TOKEN": SECRET, "OTHER_TOKEN": SECRET}
    world.sandbox("user", filesystem={"allowRead": ["~/.ssh/id_work"]})
    world.settings("user", {"pinfold": {"allowVariables": ["NPM_TOKEN"]}})
    report = Report(world)
    assert report.failed == ["credentials"]
    assert report.flag("~/.ssh/id_work")["rule"]["key"] == "sandbox.filesystem.allowRead"
    assert "pinfold credentials mask NPM_TOKEN" in report.flag("NPM_TOKEN")["fix"]
    assert not report.flags(".kube") and not report.flags("OTHER_TOKEN")
    assert SECRET not in report.text


def test_a_key_that_a_link_leads_to_is_tried_too(world):
    world.write("~/dotfiles/key")
    world.host("mkdir ~/.ssh; ln -s ~/dotfiles/key ~/.ssh/id_rsa")
    assert '"~/dotfiles/key"' in Report(world).flag("~/dotfiles/key")["fix"]
    world.sandbox(filesystem={"denyRead": ["~/dotfiles/key"]})
    assert Report(world).failed == []


def test_a_dotenv_fails_only_with_a_secret_and_both_fixes_work(world):
    world.write(".env", "PORT=3000\nAPI_TOKEN=\n")
    assert Report(world).flag(".env")["level"] == "warn"
    world.write(".env", f"export API_SECRET='{SECRET}'\n")
    finding = Report(world).flag(".env")
    assert finding["level"] == "fail"
    world.sandbox(filesystem={"denyRead": [finding["fix"].split('"')[1]]})
    assert not Report(world).flags("can read")
    world.sandbox(filesystem={"denyRead": []})
    mask = finding["fix"].partition("run: pinfold ")[2].replace("HOST", "api.example.test")
    assert world.pinfold(*shlex.split(mask)).returncode == 0
    assert not Report(world).flags("can read")


@pytest.mark.parametrize(
    ("text", "level"),
    [
        ("SECRET_KEY=changethis\nPOSTGRES_PASSWORD=changethis\nAPI_TOKEN=<your token>", "warn"),
        (f"\ufeffDJANGO_SECRET_KEY='{SECRET}'\r\nJWT_SECRET={SECRET}\r\nAPP_KEY={SECRET}", "warn"),
        (f"DATABASE_URL=postgres://app:{SECRET}@localhost/app", "warn"),
        (f"DATABASE_URL=postgres://app:{SECRET}@db.example.test/app", "fail"),
        ("SECRET_KEY=sk_live_" + "a1" * 12, "fail"),
        (f"OAUTH_CLIENT_SECRET={SECRET}", "fail"),
    ],
)
def test_a_tracked_dotenv_fails_only_for_what_opens_a_service(world, text, level):
    world.write(".env", text)
    world.host("git add -f .env; git commit -qm env")
    assert Report(world).flag(".env")["level"] == level


def test_a_signing_key_that_the_user_allowed_only_warns(world):
    world.env["DJANGO_SECRET_KEY"] = SECRET
    assert world.pinfold("allow", "variable", "DJANGO_SECRET_KEY", "--save").returncode == 0
    report = Report(world)
    assert report.failed == [] and report.flag("DJANGO_SECRET_KEY")["level"] == "warn"


def test_the_libraries_are_those_of_the_packages_metadata(world, monkeypatch):
    listed = ["click>=8", "rich>=9999", "absent", "other; extra == 'test'", "o; os_name == 'nt'"]
    monkeypatch.setattr(set_up.metadata, "requires", lambda _: listed)
    finding = next(set_up.dependencies(Place.find(world.project, world.env)))
    assert (finding.level, finding.message) == ("fail", "Python lacks rich>=9999, absent.")


def test_a_masked_variable_passes(world):
    world.env["API_TOKEN"] = SECRET
    entry = {"name": "API_TOKEN", "mode": "mask", "injectHosts": ["api.example.test"]}
    world.sandbox("user", credentials={"envVars": [entry]})
    assert Report(world).about("1 of the 1", "ok")


def test_wildcards_and_code_hosts_are_flagged(world):
    world.host("git remote add origin git@git.corp.test:team/app.git")
    expected = {
        "*.com": "fail", "*.s3.amazonaws.com": "fail", "*.corp.test": "warn",
        "api.github.com": "warn", "gitlab.com:443": "warn", "git.corp.test": "warn",
    }  # fmt: skip
    quiet = ["packages.example.test", "raw.githubusercontent.com", "bitbucket.org"]
    network = {"allowedDomains": [*expected, *quiet], "deniedDomains": ["bitbucket.org"]}
    world.sandbox(network=network)
    report = Report(world)
    flagged = [f for f in report.checks["hosts"]["findings"] if f["level"] != "ok"]
    assert {f["rule"]["text"]: f["level"] for f in flagged} == expected
    assert report.failed == ["hosts"]


@pytest.mark.parametrize(
    ("settings", "failed"),
    [
        ({"sandbox": {"network": {"allowedDomains": ["*"]}}}, ["hosts"]),
        ({"pinfold": {"networkMode": "allowed"}}, ["hosts"]),
        ({"pinfold": {"networkMode": "blocked"}}, []),
        ({"sandbox": {"network": {"allowAllUnixSockets": True}}}, ["confinement"]),
        ({"pinfold": {"allowVariables": ["*"]}}, ["credentials"]),
        ({"disableAllHooks": True}, ["confinement"]),
    ],
)
def test_a_setting_that_opens_everything_fails_its_gate(world, settings, failed):
    world.settings("user", settings)
    assert Report(world).failed == failed


def test_a_docker_socket_is_flagged_once(world):
    listed = [str(world.path("~/run/docker.sock")), str(world.path("~/run/agent"))]
    world.sandbox(network={"allowUnixSockets": listed})
    report = Report(world)
    assert report.flag("whole host")["rule"]["text"] == listed[0]
    assert report.failed == ["confinement"]


def test_broad_exclusions_are_flagged(world):
    expected = {"bash *": "fail", "python3:*": "fail", "docker *": "warn", "./deploy.sh": "warn"}
    expected |= {"npm run *": "fail", "python3 *.py": "fail", "bash script.sh": "warn"}
    expected |= {"make test": "warn", f"node {world.project}/x.js": "warn"}
    narrow = ["docker compose up", "git push origin *", "bash /opt/vpn.sh", "npm whoami"]
    world.sandbox(excludedCommands=[*expected, *narrow])
    found = Report(world).about("exclusion", "warn", "fail")
    assert {f["rule"]["text"]: f["level"] for f in found} == expected


def test_a_writable_folder_on_path_is_flagged_until_it_is_denied(world):
    world.env["PATH"] += f":{world.project}/.venv/bin"
    assert ".venv/bin" in Report(world).flag("on PATH")["message"]
    world.sandbox(filesystem={"denyWrite": [".venv/bin"]})
    assert not Report(world).flags("on PATH")


def test_hooks_and_servers_that_run_project_files_are_flagged(world):
    for name in ("lint.sh", "server.js", "boxed.js", ".claude/hooks/safe.sh"):
        world.write(name, "")
    world.settings("project", hook(f'TOKEN={SECRET} "$CLAUDE_PROJECT_DIR"/lint.sh'))
    world.settings("local", hook("sh .claude/hooks/safe.sh && echo done"))
    world.settings("user", hook("npm run check"))
    servers = {
        "notes": {"command": "node", "args": ["server.js"]},
        "unbuilt": {"command": "node", "args": ["./dist/main.js"]},
        "bare": {"command": "node", "args": ["dist/index.js"]},
        "local": {"command": "uvx", "args": ["--from", ".", "srv"]},
        "published": {"command": "uvx", "args": ["--from", "some-package", "srv"]},
        "boxed": {"command": "pinfold", "args": ["run", "--", "node", "boxed.js"]},
    }
    world.write(".mcp.json", json.dumps({"mcpServers": servers}))
    assert not Report(world).about("outside the sandbox", "warn")
    world.settings("user", {"pinfold": {"confineHooks": False, "excludedServers": ["*"]}})
    report = Report(world)
    assert not report.flags('"published"')
    for words in ("lint.sh", "safe.sh", "`npm`", '"notes"', '"unbuilt"', '"bare"', '"local"'):
        assert report.flags(words)
    assert len(report.about("outside the sandbox", "warn")) == 7
    assert SECRET not in report.text


def test_a_misspelt_key_is_a_warning_and_a_broken_file_proves_nothing(world):
    world.sandbox(network={"allowedDomain": ["example.test"]})
    report = Report(world)
    assert report.failed == [] and "allowedDomains" in report.text
    world.write(".claude/settings.local.json", "{\n  nope")
    report = Report(world)
    assert report.failed == list(report.checks)
    assert report.flag("settings.local.json, line 2")


def test_names_cannot_drive_the_terminal(world):
    world.sandbox(excludedCommands=["\x1b[2Jtool\n *"])
    shown = world.pinfold("doctor").stdout
    assert "\\x1b[2Jtool\\n" in shown and "\x1b" not in shown


@pytest.mark.parametrize("verb", ["doctor", "log", "suggest"])
def test_inside_the_sandbox_it_says_where_to_run_it(world, verb):
    done = world.run(shlex.join([*PINFOLD, verb]))
    assert done.returncode == 2 and "your own terminal" in done.stdout
