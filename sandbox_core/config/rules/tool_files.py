"""What other agents and editors run from a project: settings/tool-files.json."""

from __future__ import annotations

import json
from functools import cache

from sandbox_core.host.folders import ASSETS

FILE = ASSETS / "settings/tool-files.json"  # not TOML, whose parser every start would import


@cache
def tool_files() -> tuple[tuple[str, str], ...]:
    """Each path, relative to a project, with the words for its rule."""
    return tuple(
        (path, f"project files of {tool['name']}, which can run {tool['runs']}")
        for tool in json.loads(FILE.read_bytes())["tools"]
        for path in tool["paths"]
    )
