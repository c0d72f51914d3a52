"""Changing one settings file: locked, atomic, and never over a file that does not parse."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sandbox_core.config.settings.reader import (
    MAX_BYTES,
    Settings,
    SettingsError,
    ShapeError,
    container_at,
    parse_settings,
    read_bounded,
)
from sandbox_core.config.settings.record import add_own_items
from sandbox_core.host.folders import Folders
from sandbox_core.host.write_lock import locked, replace_file
from sandbox_core.policy.decision import PinfoldError, printable


@contextmanager
def editing(path: str | os.PathLike[str], folders: Folders) -> Iterator[Settings]:
    """Yield the file's content, and write it back if the block changes it and does not raise."""
    with locked(folders):
        old = read_bounded(path)
        settings = parse_settings(old, path)
        before = json.dumps(settings)
        try:
            yield settings
        except ShapeError as error:
            raise SettingsError(path, str(error)) from None
        if json.dumps(settings) == before:
            return
        new = _serialised(settings, old, path)
        if os.path.exists(path) and not (os.path.isfile(path) and os.access(path, os.W_OK)):
            raise SettingsError(path, "it is read-only")
        # Editors and Claude Code do not take the lock.
        if read_bounded(path) != old:
            message = f"another program changed {path} just now, so pinfold did not. Try again."
            raise PinfoldError(printable(message))
        replace_file(Path(path), new, folders)


def add_values(settings: Settings, values: Mapping[str, Any]) -> None:
    """Add `values`, by dotted key, as the user's own, which `pinfold disable` leaves in place."""
    for key, value in values.items():
        if isinstance(value, list):
            add_own_items(settings, key, value)
        else:
            section, _, name = key.rpartition(".")
            parent = container_at(settings, section, dict)
            parent[name] = joined(parent.get(name), value)


def joined(old: Any, new: Any) -> Any:
    """Return `old` with `new` added. Lists are joined, objects merge, and the rest is replaced."""
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {name: joined(old.get(name), value) for name, value in new.items()}
    if not isinstance(new, list):
        return new
    known = {repr(item): item for item in (old if isinstance(old, list) else ())}
    added = {repr(item): item for item in new if repr(item) not in known}
    return [*(old if isinstance(old, list) else ()), *added.values()]


def _serialised(settings: Settings, old: bytes, path: str | os.PathLike[str]) -> bytes:
    """Return JSON in the file's own indentation and line ends, so a diff shows only the change."""
    indent = re.search(rb'\n([ \t]+)"', old)
    try:
        text = json.dumps(
            settings,
            indent=indent[1].decode() if indent else 2,
            ensure_ascii=False,
            allow_nan=False,
        )
    except ValueError:
        raise SettingsError(path, "it holds a number that is too large") from None
    text = f"{text}\n".replace("\n", "\r\n" if b"\r\n" in old else "\n")
    data = text.encode(errors="backslashreplace")  # A lone surrogate becomes its JSON escape.
    if len(data) > MAX_BYTES:
        raise SettingsError(path, f"it would grow past the limit of {MAX_BYTES >> 20} MiB")
    return data
