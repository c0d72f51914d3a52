"""Other agents' and editors' project files, from which they would run a command's code."""

import pytest

from sandbox_core.config.loader import load
from sandbox_core.config.rules.protected import tool_files
from sandbox_core.policy.patterns import PathPattern

PATHS = [path for path, _ in tool_files()]
RUN = [
    ".codex/config.toml", ".cursor/hooks.json", ".gemini/settings.json", "opencode.json",
    ".opencode/plugins/a.ts", ".github/hooks/a.json", ".kiro/settings/mcp.json", ".nvim.lua",
    ".vscode/tasks.json", "fixtures/opencode.json",
]  # fmt: skip
ORDINARY = [".github/workflows/ci.yml", ".kiro/specs/a.md", "AGENTS.md", "vendor/opencode.json"]


def test_each_path_is_one_plain_name_inside_a_project():
    assert len(set(PATHS)) == len(PATHS)
    assert [PathPattern.parse("/p", path) for path in PATHS] == [
        PathPattern(f"/p/{path}") for path in PATHS
    ]


def test_a_command_changes_none_of_them_but_does_change_their_neighbours(world):
    for name in RUN + ORDINARY:
        world.write(name, "mine")
    world.run(f"printf planted | tee {' '.join(RUN + ORDINARY)}")
    assert {world.path(name).read_text() for name in RUN} == {"mine"}
    assert {world.path(name).read_text() for name in ORDINARY} == {"planted"}


@pytest.mark.parametrize("project", [".", "~/work/other"])
def test_they_are_protected_before_they_exist_throughout_a_workspace(scene, project):
    workspace = {"pinfold.sessionIsolation": "workspace", "pinfold.workspaceRoot": "~/work"}
    policy = scene.load(user=workspace)
    assert {scene.access(policy, f"{project}/{path}") for path in PATHS} == {"read"}
    assert scene.access(policy, f"{project}/.github/workflows/ci.yml") == "write"
    assert scene.access(policy, f"{project}/node_modules/a/.cursor/mcp.json") == "write"


def test_a_refusal_names_the_tool(scene):
    decision = scene.load().files.write(str(scene.world.path(".cursor/mcp.json")))
    assert "project files of Cursor" in decision.explain()


def test_a_wrapped_codex_keeps_its_state_when_the_home_is_the_project(scene):
    policy = load(scene.place(scene.world.home), agent=True)
    assert scene.access(policy, "~/.codex/history.jsonl") == "write"
    assert scene.access(policy, "~/.codex/config.toml") == "read"
