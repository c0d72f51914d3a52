"""Edits a project's local settings file, and keeps it out of git with no tracked change."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from sandbox_core.config.settings.reader import (
    Settings,
    read_bounded,
    value_at,
)
from sandbox_core.config.settings.record import Record
from sandbox_core.config.settings.registry import Registry
from sandbox_core.config.settings.tracking import IF_UNKNOWN, is_tracked, tracked_mark, why_unknown
from sandbox_core.fs.links import real_path
from sandbox_core.host.place import LOCAL_FILE, Place
from sandbox_core.host.run_folders import running_in
from sandbox_core.host.write_lock import locked, replace_file
from sandbox_core.policy.decision import PinfoldError, printable
from sandbox_core.setup import prefix
from sandbox_core.setup.writer import editing

# Facts in the settings record, by which `disable` knows that it may remove what `enable` made.
MADE_FILE, MADE_FOLDER = "made-file", "made-folder"
_LINES = f"# Added by `pinfold enable`\n**/{LOCAL_FILE}\n".encode()
# A project that is not a repository yet needs this, or its first commit would carry the file.
_WITHOUT_GIT = b"# Added by `pinfold enable`\n/settings.local.json\n/.gitignore\n"


def editing_either(place: Place, file: str) -> AbstractContextManager[Settings]:
    """Edit `file`, which is either the project's local settings or the user's."""
    return editing_local(place) if file == place.local_settings else editing(file, place.folders)


@contextmanager
def editing_local(place: Place) -> Iterator[Settings]:
    """Edit the local file as `editing` does, unless it may have come with the repository."""
    file = place.local_settings
    if cause := why_unknown(place, file):
        doubt = printable(f"{file} may have come with the repository: {cause}.")
        raise PinfoldError(f"{doubt}\n  {IF_UNKNOWN}\n  Or run: pinfold enable --user")
    if is_tracked(place, file):
        mark = str(tracked_mark(place, file))
        fix = f"git rm --cached {shlex.quote(file)}; rm {shlex.quote(mark)}"
        lines = (
            f"git tracks {file}, or once did, so settings for this machine cannot go there.",
            f"  To make it yours, check it, then run: {fix}",
            "  Or leave it as it is, and run: pinfold enable --user",
        )
        raise PinfoldError("\n".join(map(printable, lines)))
    runs = (
        run for root in {place.root, place.main_root} for run in running_in(place.folders, root)
    )
    if not os.path.lexists(os.path.dirname(file)) and any(runs):
        raise PinfoldError(
            "`pinfold run` is running in this project, and would take a new .claude folder for its "
            "program's doing. Stop it, then try again."
        )
    with editing(file, place.folders) as settings:
        absent = {MADE_FILE: file, MADE_FOLDER: os.path.dirname(file)}
        for fact, path in absent.items():
            if not os.path.lexists(path):
                Record(settings).note(fact)
        yield settings
        # This precedes the write, or a kill could leave a prefix that uninstalling cannot find.
        if value_at(settings, prefix.KEY) == str(place.folders.entry):
            Registry.of_projects(place.folders).add(project_of(file))
        _ignore_local_file(place)


def project_of(local_file: str) -> str:
    return os.path.dirname(os.path.dirname(local_file))


def _ignore_local_file(place: Place) -> None:
    with locked(place.folders):
        if place.common_dir is None and not os.path.lexists(own := _own_ignore_file(place)):
            replace_file(own, _WITHOUT_GIT, place.folders)
        if (file := _exclude_file(place)) and _LINES not in (old := read_bounded(file)):
            # The lines go first, since the file's last line may lack a line end and must stay so.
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
    """Return git's info/exclude, unless it is behind a link, which a command could aim anywhere."""
    if place.common_dir is None:
        return None
    file = Path(place.common_dir, "info/exclude")
    return file if real_path(file) == str(file) else None
