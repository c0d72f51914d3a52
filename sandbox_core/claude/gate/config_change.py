"""Keeps out of a session the settings changes that would take it out of pinfold's hands."""

from __future__ import annotations

from sandbox_core.config.settings.reader import (
    EMPTIED,
    Settings,
    SettingsError,
    is_emptied,
    read_bounded,
    read_settings,
    value_at,
)
from sandbox_core.config.settings.sources import unchecked_sources
from sandbox_core.fs.links import real_path
from sandbox_core.host.place import PROJECT_FILE, Place
from sandbox_core.policy.decision import printable
from sandbox_core.policy.origin import Scope
from sandbox_core.policy.patterns import join
from sandbox_core.setup import prefix
from sandbox_core.setup.plugin import PLUGIN_ID


def is_entry(value: object, place: Place) -> bool:
    entry = str(place.folders.entry)
    if not isinstance(value, str) or not value.startswith("/") or "\0" in value:
        return False
    return value == entry or real_path(value) == real_path(entry)


def objection(place: Place, file: str, prefix_in_effect: bool) -> str | None:
    """Return why the session must go on without the new content of `file`, if it must."""
    try:
        if is_emptied(file, read_bounded(file)):
            raise SettingsError(file, EMPTIED)
        changed, managed, loaded = read_settings(file), _managed(place), _loaded(place)
    except SettingsError as error:
        return f"pinfold: kept a change out of this session. {error}"

    def merged(key: str) -> object:
        values = (value_at(settings, key) for settings in loaded)
        return next((value for value in values if value is not None), None)

    def sets(key: str, value: bool) -> bool:
        # Claude Code reads every file again after a change to one, so a value that was kept out
        # earlier would come in with this change.
        is_set = value_at(changed, key) is value or merged(key) is value
        return is_set and all(value_at(m, key) is None for m in managed)

    if sets("disableAllHooks", True):
        cause = "disableAllHooks, there or in another file, would stop its checks of the file tools"
    elif sets(f"enabledPlugins.{PLUGIN_ID}", False):
        cause = "that file or another turns the plugin off"
    elif prefix_in_effect and not is_entry(merged(prefix.KEY), place):
        cause = f"{prefix.KEY} no longer leads commands into the sandbox"
    else:
        return None
    return (
        printable(f"pinfold: kept the change to {file} out of this session: {cause}.")
        + "\n  Undo it, or run `pinfold enable` again. To turn pinfold off, run `pinfold disable`."
    )


def _managed(place: Place) -> list[Settings]:
    return [each.settings for each in unchecked_sources(place) if each.scope is Scope.MANAGED]


def _loaded(place: Place) -> list[Settings]:
    """Return the settings that Claude Code will merge below the managed ones, highest first.

    Of the shared settings files, it reads only the start folder's.
    """
    files = (place.local_settings, join(place.start, PROJECT_FILE), place.user_settings)
    given = (source.settings for source in unchecked_sources(place) if source.is_flag)
    return [*given, *map(read_settings, files)]
