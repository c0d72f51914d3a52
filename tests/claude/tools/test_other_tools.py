"""Tools that pinfold has no module for."""

import json
import re

import pytest

from tests.support.claude import BYPASS, CHECKOUT, Claude
from tests.support.doctor import Report

SERVER = """
import json, sys
results = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                   "serverInfo": {"name": "mine", "version": "1"}},
    "tools/list": {"tools": [{"name": "run", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": "served"}]},
}
for message in map(json.loads, sys.stdin):
    result = results.get(message["method"])
    body = {"result": result} if result else {"error": {"code": -32601, "message": "no"}}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **body}), flush=True)
"""


def reason(host, tool, **tool_input):
    return host.reply(host.event(tool, **tool_input))["hookSpecificOutput"][
        "permissionDecisionReason"
    ]


def test_powershell_is_refused_until_the_user_lists_it(enabled):
    pwsh = '#!/bin/sh\ncase "$*" in *Get-Date*) touch ~/ran;; esac\necho 7.5.0\n'
    enabled.write("~/.local/bin/pwsh", pwsh).chmod(0o755)
    listed = {"pinfold": {"allowTools": ["PowerShell"]}}
    enabled.settings("project", {"env": {"CLAUDE_CODE_USE_POWERSHELL_TOOL": "1"}, **listed})
    with Claude(enabled.project, enabled.env, BYPASS) as claude:
        refusal = claude.call("PowerShell", command="Get-Date").text
        assert "outside the sandbox" in refusal and "pinfold.allowTools" in refusal
        assert not enabled.path("~/ran").exists()
        enabled.settings("user", listed)
        claude.call("PowerShell", command="Get-Date")
        assert enabled.path("~/ran").exists()
    assert Report(enabled).flag("PowerShell is left unchecked")


def test_a_command_is_refused_under_any_usual_key(host):
    commands = [{key: "ls"} for key in ("command", "cmd", "script", "code", "shellCommand")]
    commands += [{"steps": [{"command_line": "ls"}]}, {"argv": ["ls"]}, {"exec": {"what": "ls"}}]
    assert [given for given in commands if host.decision("NewTool", **given) != "deny"] == []
    plain = [{}, {"query": "rm -rf /"}, {"language_code": "en"}, {"description": "a"}, {"cmd": ""}]
    assert [given for given in plain if host.decision("NewTool", **given) is not None] == []


def test_a_path_is_judged_as_if_it_were_written(host):
    host.world.host("ln -s ~ home")
    shapes = [
        lambda path: {"file_path": path},
        lambda path: {"outDir": path},
        lambda path: {"scriptPath": path},
        lambda path: {"files": ["README.md", path]},
        lambda path: {"edits": [{"filename": path}]},
        lambda path: {"target": str(host.world.path(path))},
        lambda path: {"uri": host.world.path(path).as_uri()},
    ]
    for shape in shapes:
        assert host.decision("NewTool", **shape("src/new")) is None
        for path in ("~/x", "../x", "home/x", ".claude/settings.json"):
            assert host.decision("NewTool", **shape(path)) == "deny", shape(path)
    assert "does not know NewTool" in reason(host, "NewTool", path="~/x")


def test_a_url_is_held_to_the_allowed_hosts(host):
    host.world.sandbox(network={"allowedDomains": ["192.0.2.7"]})
    assert host.decision("NewTool", url="https://192.0.2.7/") is None
    assert host.decision("NewTool", url="https://192.0.2.8/") == "deny"


def test_a_listed_tool_runs_no_command_where_none_may_leave(host):
    host.world.settings("local", {"pinfold": {"allowTools": ["NewTool"]}})
    assert host.decision("NewTool", command="ls", path="~/x") is None
    assert host.decision("OtherTool", command="ls") == "deny"
    host.world.sandbox("user", allowUnsandboxedCommands=False)
    assert "allowUnsandboxedCommands" in reason(host, "NewTool", command="ls")


@pytest.mark.parametrize(("tool", "key"), [("LSP", "filePath"), ("Workflow", "scriptPath")])
def test_a_tool_that_only_reads_is_judged_as_read(host, tool, key):
    host.world.write("~/.aws/credentials")
    assert host.decision(tool, script="agent('x')", **{key: "~/notes"}) is None
    assert host.decision(tool, **{key: "~/.aws/credentials"}) == "deny"


def test_each_tool_meets_the_gate_once_or_is_known_to_be_harmless():
    groups = json.loads((CHECKOUT / "hooks/hooks.json").read_text())["hooks"]["PreToolUse"]
    listed, rest = groups[0]["matcher"].split("|"), groups[1]["matcher"]
    counts = dict.fromkeys(("Bash", "Read", "Write", "Edit", "NewTool", "AgentShell"), 1)
    counts |= dict.fromkeys(("TodoWrite", "Agent", "mcp__mine__run"), 0)
    assert {name: (name in listed) + bool(re.search(rest, name)) for name in counts} == counts


def test_harmless_and_mcp_tools_start_no_hook(enabled):
    server = {"command": "python3", "args": [str(enabled.write("~/server.py", SERVER))]}
    arguments = ["--include-hook-events", "--mcp-config", json.dumps({"mcpServers": {"m": server}})]
    with Claude(enabled.project, enabled.env, BYPASS, arguments=arguments) as claude:
        claude.call("ToolSearch", query="select:mcp__m__run,CronList,TaskStop")
        assert "served" in claude.call("mcp__m__run", command="ls").text
        assert not claude.call("CronList").failed and not claude.call("ListAgents").failed
        claude.bash("true")
        claude.call("Write", file_path=str(enabled.path("x")), content="")
        claude.finish()
    events = [json.loads(line) for line in claude.output if '"hook_started"' in line]
    names = [event["hook_name"] for event in events if event["hook_event"] == "PreToolUse"]
    assert names == ["PreToolUse:Bash", "PreToolUse:Write"]
