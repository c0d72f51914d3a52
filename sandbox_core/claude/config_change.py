"""Keeps out of a session the settings changes that would take it out of pinfold's hands."""

from __future__ import annotations

import os

from sandbox_core.config import prefix
from sandbox_core.config.files import SettingsError, read_settings
from sandbox_core.config.place import PROJECT_FILE, Place
from sandbox_core.config.plugin import PLUGIN_ID
from sandbox_core.config.writer import value_at
from sandbox_core.policy.decision import printable
from sandbox_core.policy.patterns import join


def is_entry(value: object, place: Place) -> bool:
    entry = str(place.folders.entry)
    if not isinstance(value, str) or not value.startswith("/") or "\0" in value:
        return False
    return value == entry or os.path.realpath(value) == os.path.realpath(entry)


def objection(place: Place, file: str, prefix_in_effect: bool) -> str | None:
    """Why the session must go on without the new content of `file`, in words for the user."""
    try:
        changed = read_settings(file)
        dropped = prefix_in_effect and not is_entry(_prefix(place), place)
    except SettingsError as error:
        return f"pinfold: kept a change out of this session. {error}"
    plugins = changed.get("enabledPlugins")
    if changed.get("disableAllHooks") is True:
        cause = "disableAllHooks would stop its checks of the file tools"
    elif isinstance(plugins, dict) and plugins.get(PLUGIN_ID) is False:
        cause = "it turns the plugin off"
    elif dropped:
        cause = f"{prefix.KEY} no longer leads commands into the sandbox"
    else:
        return None
    return (
        printable(f"pinfold: kept the change to {file} out of this session: {cause}.")
        + "\n  Undo it, or run `pinfold enable` again. To turn pinfold off, run `pinfold disable`."
    )


def _prefix(place: Place) -> object:
    """As Claude Code will merge it, which reads the shared file of the start folder only."""
    files = (place.local_settings, join(place.start, PROJECT_FILE), place.user_settings)
    values = (value_at(read_settings(file), prefix.KEY) for file in files)
    return next((value for value in values if value is not None), None)
