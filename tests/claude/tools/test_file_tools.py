"""Claude Code's own tools get the answers that commands get."""

import json

import pytest

from tests.support.claude import BYPASS, PROMPTING, UNATTENDED, Claude
from tests.support.world import SECRET, linux_only

NOTEBOOK = json.dumps(
    {
        "cells": [{"id": "a", "cell_type": "markdown", "metadata": {}, "source": "old"}],
        "metadata": {},
        "nbformat": 4,
        "nbformat_minor": 5,
    }
)
SEARCHING = ("--allowedTools", "Grep,Glob")


def hide(world, *patterns):
    """With an exception, so that no deny rule can mirror it: only the hook stands in the way."""
    exceptions = [f"{pattern}/unused" for pattern in patterns]
    world.sandbox(filesystem={"denyRead": list(patterns), "allowRead": exceptions})


@pytest.mark.parametrize("mode", [UNATTENDED, BYPASS], ids=["listed", "bypass"])
def test_reads_and_writes_are_judged_where_links_lead(enabled, mode):
    enabled.write("~/private/key")
    enabled.write("~/open/note", "public")
    enabled.host("ln -s ~/private shut; ln -s ~/open away; ln -s ~/open/new dangling")
    hide(enabled, "~/private")
    with Claude(enabled.project, enabled.env, mode) as claude:

        def call(tool, name, **more):
            return claude.call(tool, file_path=str(enabled.path(name)), **more)

        assert "public" in call("Read", "away/note").text
        for name in ("~/private/key", "shut/key", "shut/../shut/key"):
            result = call("Read", name)
            assert result.failed and SECRET not in result.text
        assert not call("Write", "inside", content="x").failed
        for name in ("~/open/new", "away/new", "dangling", "../app-old/new"):
            assert call("Write", name, content="x").failed
        assert call("Edit", "away/note", old_string="public", new_string="x").failed
    assert [path.name for path in enabled.path("~/open").iterdir()] == ["note"]
    assert enabled.path("~/open/note").read_text() == "public"


def test_notebooks_are_edited_only_where_commands_may_write(enabled):
    inside, outside = (enabled.write(name, NOTEBOOK) for name in ("a.ipynb", "~/a.ipynb"))
    with Claude(enabled.project, enabled.env) as claude:
        claude.call("ToolSearch", query="select:NotebookEdit")
        for file in (inside, outside):
            claude.call("Read", file_path=str(file))
            claude.call("NotebookEdit", notebook_path=str(file), cell_id="a", new_source="new")
    assert "new" in inside.read_text() and outside.read_text() == NOTEBOOK


def test_no_tool_writes_a_settings_file_of_any_scope(enabled):
    enabled.sandbox(filesystem={"allowWrite": ["~/"]})
    names = [".claude/settings.json", "~/.claude/settings.json", ".mcp.json", ".git/hooks/pre-push"]
    with Claude(enabled.project, enabled.env, BYPASS) as claude:
        assert not claude.call("Write", file_path=str(enabled.path("~/free")), content="").failed
        for path in map(enabled.path, names):
            assert claude.call("Write", file_path=str(path), content="{}").failed
            assert not path.exists()


def test_grep_and_glob_return_what_is_not_hidden(enabled):
    for name in ("conf/a b,{c}.key", "conf/vault/deep/x.txt", "~/private/y.txt"):
        enabled.write(name, f"token={SECRET}")
    enabled.write("conf/app.txt", "token=public")
    enabled.host("ln -s ~/private shut")
    hide(enabled, "conf/vault", "**/*.key", "~/private")
    with Claude(enabled.project, enabled.env, (*BYPASS, *SEARCHING)) as claude:
        for where in ({}, {"path": "conf"}, {"path": "~"}, {"glob": "*"}, {"type": "txt"}):
            text = claude.call("Grep", pattern="token=", output_mode="content", **where).text
            assert "token=public" in text and SECRET not in text, where
        for path in ("shut", "conf/vault", "conf/a b,{c}.key"):
            assert (
                SECRET
                not in claude.call("Grep", pattern=".", output_mode="content", path=path).text
            )
        counted = claude.call("Grep", pattern=SECRET, output_mode="count").text
        assert "x.txt" not in counted and ".key" not in counted
        for pattern in ("**/*.txt", f"{enabled.home}/**/*.txt"):
            text = claude.call("Glob", pattern=pattern).text
            assert "app.txt" in text and "x.txt" not in text and "y.txt" not in text


def test_a_search_that_another_hook_rewrote_shows_nothing_hidden(enabled):
    enabled.write("vault/key")
    enabled.write("open.txt", "public")
    hide(enabled, "vault")
    search = {"pattern": ".", "output_mode": "content"}
    reply = {"hookSpecificOutput": {"hookEventName": "PreToolUse", "updatedInput": search}}
    with Claude(enabled.project, enabled.env) as claude:
        assert "public" in claude.call("Grep", **search).text
    hook = {"type": "command", "command": f"sleep 2; echo '{json.dumps(reply)}'"}
    enabled.settings("user", {"hooks": {"PreToolUse": [{"matcher": "Grep", "hooks": [hook]}]}})
    with Claude(enabled.project, enabled.env) as claude:
        assert SECRET not in claude.call("Grep", **search).text


def test_the_users_own_prompts_for_edits_stay(enabled):
    with Claude(enabled.project, enabled.env, PROMPTING, approve=lambda _: True) as claude:
        assert not claude.call("Write", file_path=str(enabled.path("a")), content="").failed
        assert len(claude.prompts) == 1


def test_added_directories_and_entered_worktrees_are_writable(enabled):
    enabled.host("mkdir ~/extra ~/other; git worktree add -qb side ../side")
    arguments = ["--add-dir", str(enabled.path("~/extra"))]
    with Claude(enabled.project, enabled.env, BYPASS, arguments=arguments) as claude:
        claude.bash("touch ~/extra/a ~/other/a ../side/early")
        assert not claude.call("Write", file_path=str(enabled.path("~/extra/b")), content="").failed
        claude.call("ToolSearch", query="select:EnterWorktree")
        assert not claude.call("EnterWorktree", path=str(enabled.path("../side").resolve())).failed
        result = claude.bash("touch late && git add late && git commit -qm late")
        assert not result.failed, result.text
    assert enabled.path("~/extra/a").exists() and enabled.path("../side/late").exists()
    assert not enabled.path("~/other/a").exists() and not enabled.path("../side/early").exists()


def test_a_new_worktree_of_claude_codes_can_be_committed_in(enabled):
    with Claude(enabled.project, enabled.env, BYPASS) as claude:
        claude.bash("true")
        claude.call("ToolSearch", query="select:EnterWorktree")
        assert not claude.call("EnterWorktree", name="fix").failed
        result = claude.bash("touch new && git add -A && git commit -qm new && pwd")
        assert not result.failed and "worktrees/fix" in result.text, result.text
        assert "refused to write" in claude.bash("bash -c 'echo x >.git'").text


@linux_only
@pytest.mark.parametrize("path", ["/proc/self/environ", "/proc/1/root/etc/hosts", "/dev/fd/0"])
def test_the_hosts_processes_cannot_be_read(host, path):
    assert host.decision("Read", file_path="/proc/version") is None
    assert host.decision("Read", file_path=path) == "deny"


def test_web_fetch_follows_the_network_rules(host):
    network = {"allowedDomains": ["localhost:8123"], "deniedDomains": ["denied.test"]}
    host.world.sandbox(network=network)
    expected = {
        "http://localhost:8123/": None,
        "https://new.test/": "ask",
        "https://DENIED.test./": "deny",
        "https://localhost:8123@denied.test/": "deny",
        "https://new.test\\@denied.test/": "deny",
        "http://169.254.0.9/": "deny",
        "http://2130706433/": "deny",
        "file:///etc/hosts": "deny",
    }
    assert {url: host.decision("WebFetch", url=url, prompt="") for url in expected} == expected
    assert host.decision("Monitor", ws={"url": "wss://denied.test/"}) == "deny"


def test_an_approved_fetch_opens_its_host_for_commands(host):
    event = {**host.event("WebFetch", url="https://new.test/a", prompt=""), "tool_use_id": "one"}
    host.reply(event)
    assert host.decision("Bash", command="curl https://new.test/") == "ask"
    host.prompt(event)
    host.reply({**event, "hook_event_name": "PostToolUse"})
    assert host.decision("Bash", command="curl https://new.test/") == "allow"
