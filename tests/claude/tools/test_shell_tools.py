"""Which commands are approved, asked about or let out."""

import json

from tests.support.claude import PROMPTING, Claude
from tests.support.claude_stand_in import StandIn, finished
from tests.support.reduced import NO_NAMESPACES
from tests.support.world import SECRET, linux_only


def verdict(host, command, mode="default", **more):
    event = {**host.event("Bash", command=command, **more), "permission_mode": mode}
    return host.reply(event).get("hookSpecificOutput", {}).get("permissionDecision")


def test_auto_allow_leaves_plan_and_auto_mode_alone(host):
    modes = {"default": "allow", "acceptEdits": "allow", "plan": None, "auto": None}
    assert {mode: verdict(host, "make", mode) for mode in modes} == modes
    host.world.sandbox(autoAllowBashIfSandboxed=False)
    assert verdict(host, "make") is None


def test_removing_root_or_home_asks(host):
    asks = ["rm -rf /", "rm -rf ~", 'rm -r "$HOME"/*', "cd ~ && sudo rm -rf .", "sh -c 'rm -r /*'"]
    asks += ['rm -rf "$UNSET"/*', "rm -rf ../.."]
    assert [line for line in asks if verdict(host, line) != "ask"] == []
    goes = ["rm -rf build", "rm ~/work/app/x", "echo rm -rf /", "rm -rf /tmp/x"]
    assert [line for line in goes if verdict(host, line) != "allow"] == []


def test_a_command_that_would_leave_is_never_approved_by_pinfold(host):
    host.world.sandbox(excludedCommands=["deploy *"])
    assert verdict(host, "deploy now") is None
    assert verdict(host, "make", dangerouslyDisableSandbox=True) == "ask"
    host.world.sandbox(allowUnsandboxedCommands=False)
    assert verdict(host, "touch ~/planted", dangerouslyDisableSandbox=True) == "allow"
    assert finished(host.start("touch ~/planted")).returncode == 1


def test_the_users_deny_and_ask_rules_hold_in_auto_allow(enabled):
    enabled.settings("local", {"permissions": {"ask": ["Bash(git tag *)"]}})
    enabled.settings("user", {"permissions": {"deny": ["Bash(rm *)"]}})
    with Claude(enabled.project, enabled.env, PROMPTING, approve=lambda _: False) as claude:
        assert not claude.bash("cp README.md copy").failed
        assert claude.bash("true && rm README.md").failed and not claude.prompts
        assert claude.bash("git tag v1").failed and len(claude.prompts) == 1
    assert enabled.path("README.md").exists() and not enabled.path(".git/refs/tags/v1").exists()


def test_a_refused_exit_is_not_used_by_the_same_command_later(enabled):
    with Claude(enabled.project, enabled.env, PROMPTING, approve=lambda _: False) as claude:
        assert claude.bash("sh -c 'touch ~/x ran'", dangerouslyDisableSandbox=True).failed
        claude.bash("sh -c 'touch ~/x ran'")
    assert enabled.path("ran").exists() and not enabled.path("~/x").exists()


def test_a_refused_exit_is_not_used_by_a_call_that_passes_no_gate(host):
    transcript = host.world.write("~/transcript", "")
    event = host.event("Bash", command="touch ~/x", dangerouslyDisableSandbox=True)
    for call, result, status in (("no", "true", 1), ("yes", "false", 0)):
        host.reply({**event, "tool_use_id": call, "transcript_path": str(transcript)})
        host.prompt(event)
        with transcript.open("a") as file:
            print(f'{{"is_error":{result},"tool_use_id":"{call}"}}', file=file)
        assert finished(host.start("touch ~/x")).returncode == status


def test_no_command_runs_while_the_prefix_is_not_in_effect(host):
    for tool in ("Bash", "Monitor", "Skill"):
        assert host.decision(tool, command="true") != "deny"
        reply = host.reply(
            host.event(tool, command="true"), CLAUDE_CODE_SHELL_PREFIX="/usr/bin/env"
        )
        assert "CLAUDE_CODE_SHELL_PREFIX" in json.dumps(reply) and '"deny"' in json.dumps(reply)


@linux_only
def test_only_an_explicit_false_runs_a_command_without_a_sandbox(enabled):
    with StandIn(enabled, wrapper=NO_NAMESPACES) as host:
        done = host.run("touch ~/x")
        assert done.returncode == 125 and "namespace" in done.stdout
        assert not enabled.path("~/x").exists()
        enabled.sandbox(failIfUnavailable=False)
        assert verdict(host, "touch ~/x") is None
        assert "WITHOUT a sandbox" in host.run("touch ~/x").stdout
        assert enabled.path("~/x").exists()


def test_pinfolds_reports_see_what_the_sandbox_cannot(host):
    host.world.write("~/.local/bin/pinfold", "#!/bin/sh\ntouch ~/ran\n").chmod(0o755)
    host.run("echo marker")
    assert "echo marker" in host.run("pinfold log").stdout
    assert host.run("pinfold why write ~/x").returncode == 1
    assert host.run("pinfold why write x").returncode == 0
    assert not host.world.path("~/ran").exists()


def test_a_line_that_just_missed_an_exclusion_says_why(host):
    host.world.sandbox(excludedCommands=["touch *"])
    assert "`cd .` is not" in host.run("cd . && touch ~/x").stdout
    assert "ran in the sandbox" not in host.run("echo touch; false").stdout


def test_a_start_up_file_cannot_bring_a_hidden_variable_back(host):
    mask = {"name": "API_KEY", "mode": "mask"}
    variables = [{"name": "LICENCE", "mode": "deny"}, mask]
    host.world.sandbox("user", credentials={"envVars": variables})
    host.env["API_KEY"] = SECRET
    exports = "".join(f"export {name}={SECRET}\n" for name in ("LICENCE", "NPM_TOKEN", "API_KEY"))
    shown = host.run("env", before=f"{exports}export EDITOR=mine\n: && ").stdout
    assert "EDITOR=mine" in shown and "API_KEY=" in shown and SECRET not in shown
