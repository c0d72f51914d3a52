"""Finds hooks that could answer in the user's place. Nothing tells their answers from a user's."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from glob import escape, iglob
from typing import Any

from sandbox_core.claude.client_settings import Flags
from sandbox_core.claude.extensions.hook_definitions import (
    front_matter,
    hook_files,
    other_plugins,
    read_or_empty,
)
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
    plugins = other_plugins(place, flags)
    files = [file for _, file, _ in settings_files(place, Observations())]
    for file in (*files, *(file for plugin in plugins for file in hook_files(plugin))):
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
