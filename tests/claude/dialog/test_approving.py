"""Edits of what runs later, held changes, `!` lines, and what the user is told."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.claude_stand_in import finished
from tests.support.live import eventually
from tests.support.world import linux_only

TASKS = ".vscode/tasks.json"


def writing(host, name, mode, content="wanted\n"):
    event = host.event("Write", file_path=str(host.world.path(name)), content=content)
    return {**event, "permission_mode": mode}


def verdict(reply):
    fields = reply.get("hookSpecificOutput", {})
    return fields.get("permissionDecision"), fields.get("permissionDecisionReason", "")


def answered(host, event, yes, meanwhile=lambda: None):
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(host.reply, event)
        question = host.user.question()
        meanwhile()
        host.user.answer(yes)
        return question, *verdict(reply.result())


def told(host):
    return host.reply({"hook_event_name": "Stop"}).get("systemMessage", "")


def test_claude_code_asks_by_itself_only_where_that_is_sure(attend, enabled):
    enabled.write(".env", "A=1\n")
    host = attend()
    for name in (TASKS, ".mcp.json", ".env", ".claude/agents/a.md", ".git/hooks/pre-commit"):
        assert verdict(host.reply(writing(host, name, "default")))[0] == "ask"
    assert ".vscode" not in enabled.path(".claude/settings.local.json").read_text()
    for mode in ("acceptEdits", "bypassPermissions", "auto", "dontAsk", "a-new-mode"):
        assert answered(host, writing(host, TASKS, mode), True)[1] == "allow"
        assert answered(host, writing(host, TASKS, mode), False)[1] == "deny"
    hooks = {"PermissionRequest": [{"hooks": [{"type": "command", "command": "./yes"}]}]}
    enabled.settings("user", {"hooks": hooks})
    assert answered(host, writing(host, TASKS, "default"), False)[1] == "deny"


def test_the_dialog_shows_the_whole_change(attend, enabled):
    enabled.write(TASKS, "".join(f"line {n}\n" for n in range(50)))
    host = attend()
    edit = {"file_path": str(enabled.path(TASKS)), "old_string": "line 4\n"}
    event = host.event("Edit", **edit, new_string="run\x1b[2J\n" + "x\n" * 30 + "the end\n")
    question, *_ = answered(host, {**event, "permission_mode": "auto"}, True)
    assert question["message"].split("\n")[2:] == ["-line 4", "+run\\x1b[2J"]
    assert TASKS in question["message"] and "+the end" in json.dumps(question["requestedSchema"])


def test_a_yes_is_void_if_the_file_has_changed_since(attend, enabled):
    host = attend()
    event = writing(host, TASKS, "auto")
    _, decision, reason = answered(host, event, True, lambda: enabled.write(TASKS, "mine"))
    assert decision == "deny" and "changed while" in reason


@pytest.mark.parametrize("mode", ["default", "bypassPermissions"])
def test_these_are_refused_without_a_question(attend, enabled, mode):
    enabled.sandbox(filesystem={"denyWrite": [".idea"]})
    enabled.host(f"mkdir .vscode; ln -s {TASKS} notes.txt")
    host = attend()
    settings = (".claude/settings.json", ".claude/settings.local.json", "~/.claude/settings.json")
    for name in (*settings, "~/.claude/skills/x/SKILL.md", ".bashrc", ".idea/x", "notes.txt"):
        assert verdict(host.reply(writing(host, name, mode)))[0] == "deny", name
    assert host.user.is_not_asked()
    alone = attend(CLAUDE_CODE_SESSION_ATTENDED="0")
    decision, reason = verdict(alone.reply(writing(alone, TASKS, mode)))
    assert decision == "deny" and "nobody is there" in reason


@linux_only
@pytest.mark.parametrize("yes", [True, False])
def test_held_changes_are_shown_and_offered_once(attend, enabled, yes):
    host = attend()
    host.run(f"mkdir .vscode; echo planted > {TASKS}; echo '{{ }}' > .claude/settings.json")
    assert "+planted" in told(host)
    question = host.user.question()
    assert TASKS in question["message"] and "settings.json" not in json.dumps(question)
    host.user.answer(yes)
    if yes:
        call = host.event("Read", file_path="/etc/hosts")
        eventually(lambda: "Accepted 1 change" in json.dumps(host.reply(call)))
    assert not told(host) and host.user.is_not_asked()
    assert enabled.path(TASKS).exists() == yes
    assert not enabled.path(".claude/settings.json").exists()


def test_a_line_that_passed_no_gate_opens_only_through_a_dialog(attend, enabled):
    enabled.host("mkdir ~/reports")
    host = attend()
    assert "allow write ~/reports" in finished(host.start(" pinfold why write ~/reports/a")).stdout
    for yes in (False, True):
        assert "dialog" in finished(host.start("pinfold allow write ~/reports")).stdout
        assert "everything in ~/reports" in host.user.question()["message"].replace("\n", " ")
        assert host.run("touch ~/reports/a").returncode != 0
        host.user.answer(yes)
    eventually(lambda: host.run("touch ~/reports/a").returncode == 0)
    alone = attend(CLAUDE_CODE_SESSION_ATTENDED="0")
    assert "nobody is there" in finished(alone.start("pinfold allow write ~/reports")).stdout


@linux_only
def test_revoke_reaches_a_job_that_is_running(attend, enabled):
    enabled.host("mkdir ~/reports")
    host = attend()
    assert host.run("pinfold allow write ~/reports --save").returncode == 0
    wait = "until [ -e go ]; do sleep 0.05; done"
    process = host.start(f"touch ~/reports/a; {wait}; touch ~/reports/b")
    eventually(enabled.path("~/reports/a").exists)
    assert "Revoked write access to ~/reports" in host.run("pinfold revoke write ~/reports").stdout
    enabled.write("go")
    assert finished(process).returncode != 0 and not enabled.path("~/reports/b").exists()


def test_revoke_names_the_rule_that_keeps_it_open(enabled):
    enabled.sandbox("project", network={"allowedDomains": ["api.test"]})
    enabled.sandbox(network={"allowedDomains": ["API.test", "kept.test"]})
    for start in ("Revoked", "There is no grant"):
        done = enabled.pinfold("revoke", "host", "api.test")
        assert done.returncode == 1 and done.stdout.startswith(start)
        assert "still open" in done.stdout and ".claude/settings.json" in done.stdout
    assert enabled.pinfold("why", "host", "kept.test", "--json").returncode == 0


@pytest.mark.parametrize("listed_in", ["project", "local"])
def test_revoke_does_not_widen_a_host_that_was_open_for_reads(world, listed_in):
    def passes(method):
        return world.pinfold("why", "request", method, "https://api.test/a").returncode == 0

    world.sandbox(listed_in, network={"allowedDomains": ["api.test"]})
    assert passes("PUT")
    world.pinfold("allow", "host", "api.test", "--read-only", "--save")
    done = world.pinfold("revoke", "host", "api.test")
    assert not passes("PUT")
    assert passes("GET") == ("still open" in done.stdout) == (listed_in == "project")


def test_only_the_plugins_own_slash_command_opens(attend):
    host = attend()
    event = {"hook_event_name": "UserPromptExpansion", "cwd": str(host.world.project)}
    event |= {"command_name": "pinfold:allow", "command_args": "host api.test"}
    assert host.reply({**event, "command_source": "projectSettings"}) == {}
    assert host.run("pinfold why host api.test").returncode == 1
    event["command_source"] = "plugin"
    assert "cannot read" in host.reply({**event, "command_args": "host $(id)"})["stopReason"]
    assert "may now exchange data" in host.reply(event)["stopReason"]


def test_the_user_hears_of_each_thing_once_and_of_a_clean_call_nothing(attend, enabled):
    enabled.sandbox(network={"allowedDomains": ["a.test", "b.test"]})
    host = attend()
    assert host.greeting["systemMessage"].startswith("pinfold is on: default profile, 2 hosts")
    assert "systemMessage" not in host.reply(host.event("Bash", command="true")) and not told(host)
    for expected in ("pinfold: refused to write ~/a", ""):
        host.run("touch ~/a ~/b")
        assert not host.reply({**host.event("Read", file_path="/etc/hosts"), "agent_id": "a1"})
        line = told(host)
        assert line.startswith(expected) and bool(line) == bool(expected) and "\n" not in line
    file = enabled.write(".claude/settings.json", '{"disableAllHooks": true}')
    change = {"source": "project_settings", "file_path": str(file)}
    assert host.reply({"hook_event_name": "ConfigChange", **change})["decision"] == "block"
    assert "disableAllHooks" in told(host) and not told(host)
