"""Keeping the local settings file out of git, without changing any tracked file."""

from __future__ import annotations

import os
from pathlib import Path

from sandbox_core.config.settings.reader import read_bounded
from sandbox_core.fs.links import real_path
from sandbox_core.host.place import LOCAL_FILE, Place
from sandbox_core.host.write_lock import locked, replace_file

_LINES = f"# Added by `pinfold enable`\n**/{LOCAL_FILE}\n".encode()
# For a project that is not a repository yet: the agent's first commit would carry the file.
_WITHOUT_GIT = b"# Added by `pinfold enable`\n/settings.local.json\n/.gitignore\n"


def ignore_local_file(place: Place) -> None:
    with locked(place.folders):
        if place.common_dir is None and not os.path.lexists(own := _own_ignore_file(place)):
            replace_file(own, _WITHOUT_GIT, place.folders)
        if (file := _exclude_file(place)) and _LINES not in (old := read_bounded(file)):
            # First in the file: its last line may lack a line end, and must come back so.
            replace_file(file, _LINES + old, place.folders)


def unignore_local_file(place: Place) -> None:
    with locked(place.folders):
        if read_bounded(own := _own_ignore_file(place)) == _WITHOUT_GIT:
            own.unlink()
        if (file := _exclude_file(place)) and _LINES in (old := read_bounded(file)):
            replace_file(file, old.replace(_LINES, b"", 1), place.folders)


def _own_ignore_file(place: Place) -> Path:
    return Path(place.local_settings).with_name(".gitignore")


def _exclude_file(place: Place) -> Path | None:
    """None behind a link, which a sandbox may have aimed at any file of the user's."""
    if place.common_dir is None:
        return None
    file = Path(place.common_dir, "info/exclude")
    return file if real_path(file) == str(file) else None
