"""Finds hooks that could answer in the user's place. Nothing tells their answers from a user's."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from glob import escape, iglob
from typing import Any

from sandbox_core.claude.client_settings import Flags
from sandbox_core.claude.extensions.hook_definitions import front_matter, read_or_empty, table_at
from sandbox_core.config.settings.sources import settings_files
from sandbox_core.fs.observations import Observations
from sandbox_core.host.place import Place
from sandbox_core.policy.patterns import lineage

SERVER = "plugin:pinfold:dialogs"
DIALOG_EVENTS = ("Elicitation", "ElicitationResult")
_WITH_FRONT_MATTER = ("skills/*/SKILL.md", "agents/**/*.md", "commands/**/*.md")


def find(place: Place, flags: Flags, events: Sequence[str], subject: str) -> str | None:
    """Return the file of a hook for one of `events` whose matcher may take `subject`, if any."""
    if _has_hook(flags.settings, events, subject):
        return "Claude Code's --settings flag"
    plugins = [
        p for p in _plugins(place, flags) if read_or_empty(_manifest(p)).get("name") != "pinfold"
    ]
    files = [file for _, file, _ in settings_files(place, Observations())]
    for file in (*files, *(file for plugin in plugins for file in _hook_files(plugin))):
        if _has_hook(read_or_empty(file), events, subject):
            return file
    # A skill or an agent can bring hooks too. Its YAML is not parsed: the event's name is enough.
    projects = (*lineage(place.start), *flags.directories)
    for folder in (place.config_dir, *(os.path.join(p, ".claude") for p in projects), *plugins):
        for pattern in _WITH_FRONT_MATTER:
            for file in iglob(f"{escape(folder)}/{pattern}", recursive=True):
                if re.search(rf"\b({'|'.join(events)})['\"]?\s*:".encode(), front_matter(file)):
                    return file
    return None


def _has_hook(block: Any, events: Sequence[str], subject: str) -> bool:
    """Search `block` at any depth, since manifests nest hooks in more ways than settings do."""
    if isinstance(block, list):
        return any(_has_hook(item, events, subject) for item in block)
    if not isinstance(block, dict):
        return False
    groups = (g for name in events if isinstance(block.get(name), list) for g in block[name])
    if any(
        isinstance(group, dict) and _may_match(group.get("matcher"), subject) for group in groups
    ):
        return True
    return _has_hook(list(block.values()), events, subject)


def _may_match(matcher: object, subject: str) -> bool:
    """Return whether `matcher` may take `subject`. Only a plain list of names can rule it out."""
    if not (isinstance(matcher, str) and re.fullmatch(r"[\w:-]+(\s*[|,]\s*[\w:-]+)*", matcher)):
        return True
    return any(name.strip().lower() in subject.lower() for name in re.split("[|,]", matcher))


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


def _hook_files(plugin: str) -> list[str]:
    named = read_or_empty(_manifest(plugin)).get("hooks")
    paths = [n for n in (named if isinstance(named, list) else [named]) if isinstance(n, str)]
    usual = ("hooks/hooks.json", "plugin.json")
    return [_manifest(plugin), *(os.path.join(plugin, path) for path in (*usual, *paths))]


def _manifest(plugin: str) -> str:
    return f"{plugin}/.claude-plugin/plugin.json"


def _texts(holder: object, key: str) -> list[str]:
    return [holder[key]] if isinstance(holder, dict) and isinstance(holder.get(key), str) else []
