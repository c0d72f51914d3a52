"""Finds where hooks are defined, and so whose hook a line of shell is.

The shell prefix gets only the line and its variables, so the line is looked up in the settings.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sandbox_core.claude.client_settings import Flags
from sandbox_core.config.settings.reader import Settings, SettingsError, read_settings
from sandbox_core.config.settings.sources import settings_files, unchecked_sources
from sandbox_core.fs.links import real_path
from sandbox_core.fs.observations import Observations
from sandbox_core.host.folders import ASSETS
from sandbox_core.host.place import Place
from sandbox_core.log import logged
from sandbox_core.policy.front_matter import MAX_BYTES, front_matter_in
from sandbox_core.policy.origin import Scope
from sandbox_core.policy.patterns import inside, lineage
from sandbox_core.setup import team

OF_THE_PROJECT = (Scope.PROJECT, Scope.LOCAL)
RUN_AS_HOOKS = ("hooks", "statusLine", "subagentStatusLine", "fileSuggestion")
_OWN_LINE = re.compile(
    r"""(AI_AGENT= exec /bin/sh )?["']?"""
    r"""\$\{?(CLAUDE_PLUGIN_)?ROOT\}?/hooks/(gate|tell|dialog)["']?"""
)


def is_pinfolds(line: str, plugin: str, place: Place) -> bool:
    """Return whether `line` is one of pinfold's own. `plugin` is its CLAUDE_PLUGIN_ROOT.

    Those have to reach the supervisor, or in the case of the team's guard, two of the user's files.
    """
    if team.is_guard_line(line):
        return True
    if not (os.path.isabs(plugin) and _OWN_LINE.fullmatch(line.replace(plugin, "$ROOT"))):
        return False
    folder = real_path(plugin)
    is_open = any(inside(folder, top) for top in (place.root, *place.temp))
    is_safe = not is_open or _is_protected(folder, place) or inside(str(ASSETS), folder)
    return is_safe and _is_named_pinfold(folder)


def shell_hooks(place: Place) -> Iterator[str]:
    """Yield the line of each hook in the settings that Claude Code gives to the shell prefix."""
    for source in unchecked_sources(place):
        hooks = commands_in([source.get(key) for key in RUN_AS_HOOKS])
        yield from (hook["command"] for hook in hooks if "args" not in hook)


def is_status_line(line: str, place: Place) -> bool:
    """Return whether `line` is one whose output Claude Code shows or uses as it is."""
    keys = [key for key in RUN_AS_HOOKS if key != "hooks"]
    return any(_defines(source.settings, line, keys) for source in unchecked_sources(place))


def is_the_projects(line: str, environ: Mapping[str, str], place: Place) -> bool:
    """Return whether the hook is the project's.

    One that nobody is known to define counts too: Claude Code may keep a hook that a file has lost.
    """
    scopes = {s.scope for s in unchecked_sources(place) if _defines(s.settings, line)}
    if scopes.intersection(OF_THE_PROJECT):
        return True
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


def _defines(settings: Settings, line: str, keys: Sequence[str] = RUN_AS_HOOKS) -> bool:
    hooks = commands_in([settings.get(key) for key in keys])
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
    return inside(real, place.root) and not _is_protected(real, place)


def _is_protected(folder: str, place: Place) -> bool:
    protected = (place.config_dir, str(place.folders.data), str(ASSETS))
    return any(inside(folder, each) for each in protected)


def front_matter(file: str) -> bytes:
    """Return the YAML at the top of a skill, agent or command, unparsed and up to MAX_BYTES."""
    if os.path.isfile(file):
        with logged(OSError), open(os.open(file, os.O_RDONLY | os.O_NONBLOCK), "rb") as stream:
            return front_matter_in(stream.read(MAX_BYTES) or b"")
    return b""


def other_plugins(place: Place, flags: Flags) -> list[str]:
    """Return the folders of the plugins that Claude Code loads, apart from pinfold."""
    return [folder for folder in _plugins(place, flags) if not _is_named_pinfold(folder)]


def plugin_hooks(place: Place, flags: Flags) -> Iterator[tuple[str, str, object]]:
    """Yield the folder, the file and the table of events for each file of those plugins' hooks."""
    for plugin in other_plugins(place, flags):
        for file in hook_files(plugin):
            hooks = table_at(read_or_empty(file), "hooks")
            yield plugin, file, table_at(hooks, "hooks") or hooks


def _is_named_pinfold(plugin: str) -> bool:
    return read_or_empty(_manifest(plugin)).get("name") == "pinfold"


def _plugins(place: Place, flags: Flags) -> Iterator[str]:
    """Yield the folder of each plugin that is installed and not turned off.

    A plugin from a marketplace that is a folder runs in place, so that folder is given too.
    """
    yield from flags.plugins
    switches: dict[str, object] = {}
    for _, file, _ in reversed(settings_files(place, Observations())):
        switches |= table_at(read_or_empty(file), "enabledPlugins")
    switches |= table_at(flags.settings, "enabledPlugins")
    installed = table_at(
        read_or_empty(f"{place.config_dir}/plugins/installed_plugins.json"), "plugins"
    )
    for name, copies in installed.items():
        if switches.get(name) is not False:
            for copy in copies if isinstance(copies, list) else [copies]:
                yield from _texts(copy, "installPath")
    for market, known in read_or_empty(
        f"{place.config_dir}/plugins/known_marketplaces.json"
    ).items():
        for folder in _texts(known, "installLocation"):
            listed = read_or_empty(f"{folder}/.claude-plugin/marketplace.json").get("plugins")
            for plugin in listed if isinstance(listed, list) else ():
                if any(switches.get(f"{name}@{market}") for name in _texts(plugin, "name")):
                    yield from (os.path.join(folder, path) for path in _texts(plugin, "source"))


def hook_files(plugin: str) -> list[str]:
    """Return the files in which a plugin may define hooks."""
    named = read_or_empty(_manifest(plugin)).get("hooks")
    paths = [n for n in (named if isinstance(named, list) else [named]) if isinstance(n, str)]
    usual = ("hooks/hooks.json", "plugin.json")
    return [_manifest(plugin), *(os.path.join(plugin, path) for path in (*usual, *paths))]


def _manifest(plugin: str) -> str:
    return f"{plugin}/.claude-plugin/plugin.json"


def _texts(holder: object, key: str) -> list[str]:
    return [holder[key]] if isinstance(holder, dict) and isinstance(holder.get(key), str) else []
