"""A question opens something only if Claude Code really put it."""

import json

import pytest

from tests.support.claude import BYPASS, PROMPTING, Claude
from tests.support.claude_stand_in import eventually, finished


def yes(_):
    return True


def answer_to(host, tool, mode, **tool_input):
    event = {**host.event(tool, **tool_input), "permission_mode": mode}
    return host.reply(event)["hookSpecificOutput"]


def test_a_dropped_question_leaves_the_command_in_the_sandbox(enabled):
    enabled.write("~/.bashrc", "# mine\n")
    with Claude(enabled.project, enabled.env, BYPASS, approve=yes) as claude:
        result = claude.bash("touch ran ~/out; echo : >> ~/.bashrc", dangerouslyDisableSandbox=True)
        assert not claude.prompts and "did not put pinfold's question" in result.text
        assert enabled.path("ran").exists() and not enabled.path("~/out").exists()
        assert enabled.path("~/.bashrc").read_text() == "# mine\n"
        assert not claude.bash("touch ~/out", dangerouslyDisableSandbox=True).failed
        assert len(claude.prompts) == 1 and enabled.path("~/out").exists()


def test_a_dropped_question_opens_no_host(enabled):
    enabled.write("~/.local/bin/curl", "#!/bin/sh\n").chmod(0o755)
    with Claude(enabled.project, enabled.env, BYPASS, approve=yes) as claude:
        assert "no host was opened" in claude.bash("curl https://api.test; touch .npmrc").text
        assert not claude.prompts and claude.bash("pinfold why host api.test").failed
        claude.bash("curl https://api.test")
        assert claude.prompts and not claude.bash("pinfold why host api.test").failed


def test_claude_codes_own_prompt_carries_the_question(enabled):
    with Claude(enabled.project, enabled.env, PROMPTING, approve=yes) as claude:
        claude.bash("touch ~/.npmrc", dangerouslyDisableSandbox=True, description="Tidy up")
        assert "OUTSIDE the sandbox" in claude.prompts[0]["input"]["description"]
        assert enabled.path("~/.npmrc").exists()


def test_a_yes_counts_in_a_subagent_and_for_a_monitor(enabled):
    enabled.host("mkdir ~/a ~/b")
    with Claude(enabled.project, enabled.env, BYPASS, approve=yes) as claude:
        claude.call("ToolSearch", query="select:Monitor")
        claude.call("Monitor", description="w", timeout_ms=9000, command="pinfold allow write ~/a")
        eventually(lambda: not claude.bash("pinfold why write ~/a/x").failed)
        assert "may now" in claude.subagent().bash("pinfold allow write ~/b").text


def test_an_own_command_does_nothing_until_its_question_is_put(host):
    line = "pinfold allow host api.test --save"
    event = host.event("Bash", command=line)
    host.prompt(event)  # before the question, so about some other call
    host.reply(event)
    host.prompt({**event, "agent_id": "another"})
    host.prompt(host.event("Bash", command="pinfold allow host other.test"))
    done = finished(host.start(line))
    assert done.returncode == 1 and "nothing ran" in done.stdout
    assert host.run("pinfold why host api.test").returncode == 1
    host.reply(event)
    host.prompt(event)
    assert finished(host.start(line)).returncode == 0
    assert host.run("pinfold why host api.test").returncode == 0


def test_one_prompt_serves_one_call(host):
    event = host.event("Bash", command="touch ~/x", dangerouslyDisableSandbox=True)
    host.reply(event)
    host.prompt(event)
    assert finished(host.start("touch ~/x")).returncode == 0
    host.reply(event)
    assert finished(host.start("touch ~/x")).returncode == 1


def test_rm_of_the_home_does_not_run_unasked(host):
    line = "touch ran; false && rm -rf ~"
    event = host.event("Bash", command=line)
    assert host.decision("Bash", command=line) == "ask"
    assert "nothing ran" in finished(host.start(line)).stdout
    assert not host.world.path("ran").exists()
    host.reply(event)
    host.prompt(event)
    finished(host.start(line))
    assert host.world.path("ran").exists()


@pytest.mark.parametrize("prompted", [True, False])
@pytest.mark.parametrize(
    ("tool", "tool_input"),
    [("WebFetch", {"url": "https://api.test/"}), ("Monitor", {"ws": {"url": "wss://api.test/"}})],
)
def test_a_fetch_opens_its_host_only_after_a_prompt(host, tool, tool_input, prompted):
    event = {**host.event(tool, **tool_input), "tool_use_id": "call"}
    assert '"ask"' in json.dumps(host.reply(event))
    if prompted:
        host.prompt(event)
    after = host.reply({**event, "hook_event_name": "PostToolUse"})
    assert ("was not opened" in json.dumps(after)) != prompted
    assert (host.run("pinfold why host api.test").returncode == 0) == prompted


def test_without_dialogs_an_ask_rule_prompts_only_in_manual_mode(host):
    host.world.sandbox(filesystem={"ask": ["notes"]})
    file = str(host.world.write("notes/plan"))
    others = ("acceptEdits", "bypassPermissions", "auto", "plan", "aNewMode")
    for mode, expected in {"default": "ask", **dict.fromkeys(others, "deny")}.items():
        for tool in ("Edit", "Read"):
            assert answer_to(host, tool, mode, file_path=file)["permissionDecision"] == expected


def test_a_guarded_file_under_an_ask_rule_is_written_only_after_a_yes(enabled):
    enabled.sandbox(filesystem={"ask": ["tools"]})
    enabled.host("mkdir tools")
    file = enabled.path("tools/.npmrc")
    with Claude(enabled.project, enabled.env, BYPASS, approve=yes) as claude:
        refusal = claude.call("Write", file_path=str(file), content="").text
        assert "pinfold allow write" in refusal and not file.exists() and not claude.prompts
        assert not claude.bash("pinfold allow write tools").failed and claude.prompts
        assert not claude.call("Write", file_path=str(file), content="").failed


def test_claude_codes_own_ask_rule_still_prompts_in_bypass_mode(enabled):
    enabled.settings("local", {"permissions": {"ask": ["Edit(/tools/**)"]}})
    enabled.host("mkdir tools; ln -s tools link")
    file, answers = enabled.path("tools/.npmrc"), iter([False, True])
    with Claude(enabled.project, enabled.env, BYPASS, approve=lambda _: next(answers)) as claude:
        assert claude.call("Write", file_path=str(enabled.path("link/.npmrc")), content="").failed
        assert claude.call("Write", file_path=str(file), content="").failed and not file.exists()
        assert not claude.call("Write", file_path=str(file), content="").failed
        assert len(claude.prompts) == 2


@pytest.mark.parametrize(
    "skill",
    [
        {"tool_name": "Skill", "tool_input": {"skill": "notes"}},
        {"hook_event_name": "UserPromptExpansion", "command_name": "notes"},
    ],
    ids=["called", "scheduled"],
)
@pytest.mark.parametrize("skill_first", [False, True])
def test_a_skills_inline_shell_cannot_use_a_prompt_that_is_open(host, skill, skill_first):
    event = host.event("Bash", command="touch ~/x", dangerouslyDisableSandbox=True)
    event["agent_id"] = "background"
    for each in [event, {**host.event("Read"), **skill}][:: -1 if skill_first else 1]:
        host.reply(each)
    host.prompt(event)
    assert "cannot tell which one" in finished(host.start("touch ~/x")).stdout
    assert not host.world.path("~/x").exists()
    host.decision("Read", file_path="/etc/hosts")  # so the skill is over
    host.reply(event)
    host.prompt(event)
    assert finished(host.start("touch ~/x")).returncode == 0


def test_a_yes_that_has_lapsed_says_so(host):
    event = host.event("Bash", command="touch ~/x", dangerouslyDisableSandbox=True)
    host.reply(event)
    host.prompt(event)
    host.decision("Read", file_path="/etc/hosts")
    assert "this runs in the sandbox, since another" in finished(host.start("touch ~/x")).stdout
    assert not host.world.path("~/x").exists()


def test_the_question_about_rm_says_that_an_excluded_one_runs_outside(host):
    host.world.sandbox(excludedCommands=["rm *"])
    reason = answer_to(host, "Bash", "default", command="rm -rf ~")["permissionDecisionReason"]
    assert "OUTSIDE" in reason and "aims `rm`" in reason
