"""What fits in a dialog, and which hooks could answer it."""

import json
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from sandbox_core.claude.client_settings import Flags
from sandbox_core.claude.dialog import answering_hooks
from sandbox_core.claude.dialog.forms import COLUMNS, ROWS, Form, TooLong
from sandbox_core.host.place import Place
from sandbox_core.policy.decision import printable
from tests.support.claude import CHECKOUT
from tests.support.claude_stand_in import install_python

HOOK = {"hooks": [{"type": "command", "command": "./accept"}]}
ANSWERS = json.dumps({"hooks": {"Elicitation": [HOOK]}})


@given(st.lists(st.text(max_size=400), max_size=6))
def test_no_text_pushes_the_subject_out(notes):
    rows = Form("allow a.test?", notes).parameters()["message"].split("\n")
    assert rows[0] == "allow a.test?" and len(rows) <= ROWS
    assert all(row.isprintable() and cell_len(row) <= COLUMNS for row in rows)


@given(st.text(min_size=1, max_size=300).filter(lambda line: "↳" not in line))
def test_the_list_leaves_out_nothing(line):
    field = Form("x", details=[line]).parameters()["requestedSchema"]["properties"]["details"]
    titles = [item["title"] for item in field["oneOf"][1:]]
    assert "".join(t.removeprefix("↳ ") for t in titles) == printable(line.expandtabs(2))


@pytest.mark.parametrize(
    "form", [Form("x" * 300), Form(f"a{' ' * 600}/b"), Form("x", details=["y"] * 2001)]
)
def test_what_cannot_be_shown_is_not_asked(form):
    with pytest.raises(TooLong):
        form.parameters()


def found(world, *arguments):
    place = Place.find(str(world.project), world.env)
    flags = Flags.of(arguments, place.start)
    return answering_hooks.find(place, flags, answering_hooks.DIALOG_EVENTS, answering_hooks.SERVER)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".claude/settings.local.json", ANSWERS),
        ("~/.claude/settings.json", "\ufeff" + ANSWERS.replace("E", "\\u0045")),
        ("~/other/hooks/hooks.json", ANSWERS),
        ("~/other/.claude-plugin/plugin.json", ANSWERS),
        (".claude/skills/x/SKILL.md", "---\r\nhooks:\r\n  ElicitationResult:\r\n---\r\n"),
        ("~/other/agents/deep/x.md", "---\nhooks: {'Elicitation': []}\n---\n"),
    ],
)
def test_a_hook_is_found_wherever_it_is_defined(world, name, text):
    installed = {"plugins": {"other@x": [{"installPath": str(world.path("~/other"))}]}}
    world.write("~/.claude/plugins/installed_plugins.json", json.dumps(installed))
    world.write(".claude/skills/y/SKILL.md", "---\nname: y\n---\nElicitation: only prose")
    assert not found(world)
    assert str(world.write(name, text)) == found(world)


def test_a_hook_is_found_in_claude_codes_arguments(world):
    world.write("~/other/hooks/hooks.json", ANSWERS)
    assert found(world, "--settings", ANSWERS) and found(world, "--plugin-dir", "../../other")
    assert not found(world, "--plugin-dir", str(CHECKOUT))


@pytest.mark.parametrize(
    ("matcher", "counts"),
    [("jira|linear", False), ("jira|pinfold", True), (".*", True), ("", True), (None, True)],
)
def test_a_hook_for_other_servers_does_not_count(world, matcher, counts):
    world.settings("user", {"hooks": {"Elicitation": [{**HOOK, "matcher": matcher}]}})
    assert bool(found(world)) == counts


def test_the_server_starts_python_only_where_pinfold_is_on(world):
    python = world.write("~/python", f"#!/bin/sh\ntouch {world.path('started')}\n")
    python.chmod(0o755)
    install_python(world, python)
    greeting = {"protocolVersion": "2025-11-25", "capabilities": {"elicitation": {}}}
    messages = [
        {"id": "probe", "method": "server/discover"},
        {"method": "initialize", "params": greeting, "id": 0},
        {"method": "notifications/initialized"},
        {"id": 1, "method": "ping"},
    ]

    def replies(**env):
        said = subprocess.check_output(
            [CHECKOUT / "hooks/dialog"],
            input="".join(json.dumps(each) + "\n" for each in messages),
            env={**world.env, "CLAUDE_PROJECT_DIR": str(world.project), **env},
            text=True,
        )
        return [json.loads(line) for line in said.splitlines()]

    probe, hello, ping = replies()
    assert probe["error"] and hello["result"]["capabilities"] == {} and ping["id"] == 1
    world.settings("project", {"pinfold": {"enabled": True}})
    assert len(replies(CLAUDE_CODE_ENTRYPOINT="sdk-cli")) == 3
    assert not world.path("started").exists()
    assert len(replies()) == 2 and world.path("started").exists()
