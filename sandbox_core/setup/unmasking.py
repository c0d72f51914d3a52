"""Takes masks out of the user's own settings files."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import Any

from sandbox_core.config.rules.spelling import sandbox_path
from sandbox_core.config.settings.reader import read_settings, value_at
from sandbox_core.config.settings.sources import settings_files
from sandbox_core.fs.links import real_path
from sandbox_core.fs.observations import Observations
from sandbox_core.host.place import Place
from sandbox_core.log import logged
from sandbox_core.policy.origin import Scope
from sandbox_core.setup.writer import editing

Entry = dict[str, Any]
_LISTS = ("sandbox.credentials.envVars", "sandbox.credentials.files")


def change_masks(
    place: Place, sources: Iterable[str], change: Callable[[Entry], Entry | None]
) -> dict[str, list[str]]:
    """Replace each mask of these variables and real paths, or with None, remove it.

    Returns the sources that were found, by settings file.
    """
    wanted, changed = set(sources), dict[str, list[str]]()
    for scope, file, folder in settings_files(place, Observations()):
        if scope not in (Scope.USER, Scope.LOCAL) or not os.path.exists(file):
            continue
        if not any(value_at(read_settings(file), key) for key in _LISTS):
            continue
        with editing(file, place.folders) as settings:
            lists = (value_at(settings, key) for key in _LISTS)
            for entries in (each for each in lists if isinstance(each, list)):
                kept = []
                for entry in entries:
                    if (source := _source(entry, place.home, folder)) in wanted:
                        changed.setdefault(file, []).append(source)
                        if (entry := change(entry)) is None:
                            continue
                    kept.append(entry)
                entries[:] = kept
    return changed


def _source(entry: object, home: str, folder: str) -> str:
    if not isinstance(entry, dict) or entry.get("mode") != "mask":
        return ""
    if isinstance(path := entry.get("path"), str):
        with logged(ValueError):
            return real_path(str(sandbox_path(path, home, [folder])[0]))
    return str(entry.get("name", ""))
