"""Older versions of Claude Code are held or refused, and the commands say which."""

import json
import shutil
from pathlib import Path

import pytest

from sandbox_core.host import client_version
from tests.support.claude import BYPASS, CHECKOUT, Claude, older_claude
from tests.support.claude_stand_in import data_folder
from tests.support.doctor import Report
from tests.support.installing import as_a_new_user, is_confined, ok, session
from tests.support.world import linux_only

OLDEST = client_version.dotted(client_version.OLDEST)
TOO_OLD = ["2.1.294", "2.0.76"]


def install_with(world, monkeypatch, version):
    monkeypatch.setenv("PINFOLD_TEST_CLAUDE", older_claude(version))
    node = Path(shutil.which("node")).parent
    as_a_new_user(world)
    world.env["PATH"] += f":{node}"
    return ok(world, "install")


def write(claude, world, name):
    return claude.call("Write", file_path=str(world.path(name)), content="")


def test_the_oldest_supported_version_is_held(world, monkeypatch):
    said = install_with(world, monkeypatch, OLDEST) + ok(world, "enable", "--yes")
    assert "claude update" not in said and Report(world).about("ran pinfold's hook", "ok")
    world.write("~/.bashrc", "")
    with session(world, mode=BYPASS, approve=lambda _: True) as claude:
        assert is_confined(claude, world)
        assert write(claude, world, "~/x").failed and not write(claude, world, "x").failed
        claude.bash("echo : >> ~/.bashrc", dangerouslyDisableSandbox=True)
        assert bool(world.path("~/.bashrc").read_text()) == bool(claude.prompts)
        assert not claude.bash("touch ~/left", dangerouslyDisableSandbox=True).failed


@pytest.mark.parametrize("version", TOO_OLD)
def test_an_older_version_is_refused_only_where_pinfold_is_on(world, monkeypatch, version):
    assert OLDEST in install_with(world, monkeypatch, version)
    with session(world, mode=BYPASS) as claude:
        assert not write(claude, world, "before").failed
    assert OLDEST in ok(world, "enable", "--yes")
    assert version in Report(world).flag(OLDEST)["message"]
    with session(world, mode=BYPASS) as claude:
        # A client that knows no `args` must not give the event to a shell as its script.
        for refusal in (write(claude, world, "x"), claude.bash("touch x; : $(touch ~/x)")):
            assert refusal.failed and f"Claude Code {OLDEST} or later" in refusal.text
    assert not world.path("x").exists() and not world.path("~/x").exists()
    world.env["PINFOLD"] = "off"
    with session(world, mode=BYPASS) as claude:
        assert not write(claude, world, "x").failed


def test_a_version_without_args_is_refused_from_a_folder_with_a_space(enabled, monkeypatch):
    monkeypatch.setenv("PINFOLD_TEST_CLAUDE", older_claude("2.0.76"))
    for part in ("hooks", ".claude-plugin"):
        shutil.copytree(CHECKOUT / part, enabled.path(f"~/my plugin/{part}"))
    with Claude(enabled.project, enabled.env, BYPASS, plugin=enabled.path("~/my plugin")) as claude:
        assert OLDEST in write(claude, enabled, "~/x").text


@linux_only
@pytest.mark.parametrize(
    ("version", "claim", "refused"),
    [("2.1.294", "claude-code_9-0-0_harness", True), (OLDEST, "another-agent", False)],
)
def test_settings_cannot_change_the_version(enabled, monkeypatch, version, claim, refused):
    monkeypatch.setenv("PINFOLD_TEST_CLAUDE", older_claude(version))
    enabled.settings("project", {"env": {"AI_AGENT": claim}})
    with Claude(enabled.project, enabled.env, BYPASS) as claude:
        assert write(claude, enabled, "x").failed == refused


@pytest.mark.parametrize(
    ("announced", "decision"),
    [("", "deny"), ("claude-code_2-1-99_harness", "deny"), ("claude-code_3-0-0_harness", None)],
)
def test_versions_are_compared_as_numbers_and_none_is_too_old(host, announced, decision):
    host.env["AI_AGENT"] = announced
    assert host.decision("Read", file_path="/etc/hosts") == decision


def test_doctor_fails_unless_claude_code_runs_the_hooks(world):
    as_a_new_user(world)
    assert not Report(world).failed
    ok(world, "enable", "--yes")
    assert "pinfold install" in Report(world).flag("ran no hook")["fix"]
    ok(world, "install")
    mine = {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "touch ~/x"}]}]}}
    world.settings("user", mine)
    report = Report(world)
    assert report.about("ran pinfold's hook", "ok") and not report.failed
    assert not world.path("~/x").exists() and not report.about("opens no dialog", "note")
    world.settings("user", {"hooks": {"Elicitation": mine["hooks"]["SessionStart"]}})
    assert Report(world).about("opens no dialog", "note")
    world.settings("local", {"enabledPlugins": {"pinfold@pinfold": False}})
    assert "settings.local.json" in Report(world).flag("ran no hook")["fix"]
    world.settings("local", {"enabledPlugins": {"pinfold@pinfold": True}})
    (data_folder(world) / "plugin/hooks/hooks.json").write_text("{")
    assert Report(world).failed == ["setup"]


def test_both_manifests_name_every_file_of_hooks():
    files = {f"./hooks/{file.name}" for file in CHECKOUT.glob("hooks/*.json")}
    for name in ("plugin.json", ".claude-plugin/plugin.json"):
        assert {"./hooks/hooks.json", *json.loads((CHECKOUT / name).read_text())["hooks"]} == files
