"""Changing one settings file: locked, atomic, and never over a file that does not parse."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sandbox_core.config.settings.reader import (
    MAX_BYTES,
    Settings,
    SettingsError,
    ShapeError,
    parse_settings,
    read_bounded,
)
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


def _serialised(settings: Settings, old: bytes, path: str | os.PathLike[str]) -> bytes:
    """In the file's own indentation and line ends, so that a diff shows only the change."""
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
    data = text.encode(errors="backslashreplace")  # a lone surrogate becomes its JSON escape
    if len(data) > MAX_BYTES:
        raise SettingsError(path, f"it would grow past the limit of {MAX_BYTES >> 20} MiB")
    return data
