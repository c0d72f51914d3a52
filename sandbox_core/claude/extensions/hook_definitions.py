"""Finds where hooks are defined, and so whose hook a line of shell is.

The shell prefix gets only the line and its variables, so the line is looked up in the settings.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from sandbox_core.config.settings.reader import Settings, SettingsError, read_settings
from sandbox_core.config.settings.sources import unchecked_sources
from sandbox_core.fs.links import real_path
from sandbox_core.host.folders import ASSETS
from sandbox_core.host.place import Place
from sandbox_core.log import logged
from sandbox_core.policy.origin import Scope
from sandbox_core.policy.patterns import inside, lineage
from sandbox_core.setup import team

OF_THE_PROJECT = (Scope.PROJECT, Scope.LOCAL)
RUN_AS_HOOKS = ("hooks", "statusLine", "subagentStatusLine", "fileSuggestion")
MAX_BYTES = 64 << 10
_FRONT_MATTER = re.compile(rb"\A(?:\xef\xbb\xbf)?\s*---(.*?)(?:^---|\Z)", re.DOTALL | re.MULTILINE)


def is_the_projects(line: str, environ: Mapping[str, str], place: Place) -> bool:
    """Return whether the hook is the project's.

    One that nobody is known to define counts too: Claude Code may keep a hook that a file has lost.
    """
    scopes = {s.scope for s in unchecked_sources(place) if _defines(s.settings, line)}
    if scopes.intersection(OF_THE_PROJECT):
        # The team's guard reads two of the user's files, and runs nothing.
        return not team.is_guard_line(line)
    if scopes:
        return False
    plugin = environ.get("CLAUDE_PLUGIN_ROOT")  # A skill's hook has this variable too.
    return not plugin or _is_a_projects_skill(plugin, place) or _is_a_projects_plugin(plugin, place)


def read_or_empty(file: str) -> Settings:
    try:
        return read_settings(file)
    except SettingsError:  # Claude Code runs nothing from a file that it cannot read.
        return {}


def table_at(holder: object, key: str) -> dict[str, Any]:
    """Return the object under `key`, or an empty one if either is something else."""
    return holder[key] if isinstance(holder, dict) and isinstance(holder.get(key), dict) else {}


def commands_in(block: Any) -> Iterator[Settings]:
    """Yield each object in `block` that has a `command`, at any depth."""
    if isinstance(block, dict) and isinstance(block.get("command"), str):
        yield block
    elif isinstance(block, dict | list):
        for item in block.values() if isinstance(block, dict) else block:
            yield from commands_in(item)


def _defines(settings: Settings, line: str) -> bool:
    hooks = commands_in([settings.get(key) for key in RUN_AS_HOOKS])
    return any(hook["command"] == line for hook in hooks)


def _is_a_projects_skill(folder: str, place: Place) -> bool:
    for path in (folder, real_path(folder)):
        holder, found, _ = path.rpartition("/.claude/")
        is_ours = holder in (*lineage(place.start), place.main_root) or inside(holder, place.root)
        if found and is_ours and not inside(real_path(f"{holder}/.claude"), place.config_dir):
            return True
    return False


def _is_a_projects_plugin(folder: str, place: Place) -> bool:
    """Return whether the plugin runs in place from the project, where commands can change it."""
    real = real_path(folder)
    protected = (place.config_dir, str(place.folders.data), str(ASSETS))
    return inside(real, place.root) and not any(inside(real, each) for each in protected)


def front_matter(file: str) -> bytes:
    """Return the YAML at the top of a skill, agent or command, unparsed and up to MAX_BYTES."""
    if os.path.isfile(file):
        with logged(OSError), open(os.open(file, os.O_RDONLY | os.O_NONBLOCK), "rb") as stream:
            return front_matter_in(stream.read(MAX_BYTES) or b"")
    return b""


def front_matter_in(text: bytes) -> bytes:
    found = _FRONT_MATTER.match(text)
    return found[1] if found else b""
