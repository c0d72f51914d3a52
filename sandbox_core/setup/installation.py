"""Putting pinfold's own files in place, and taking them away with no project left broken."""

from __future__ import annotations

import fcntl
import os
import shlex
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sandbox_core.config.settings.registry import Registry
from sandbox_core.fs import atomic
from sandbox_core.fs.links import real_path
from sandbox_core.fs.walk import remove_tree
from sandbox_core.host.folders import Folders
from sandbox_core.host.place import LOCAL_FILE, Place
from sandbox_core.host.write_lock import locked, replace_file
from sandbox_core.log import logged
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.policy.patterns import join
from sandbox_core.setup import plugin
from sandbox_core.setup.enabling import revert, revert_user_settings
from sandbox_core.setup.runtime import installed_python, write_runtime
from sandbox_core.setup.writer import editing

# A Python environment that install.sh has not finished after this long was abandoned.
_BUILD_SECONDS = 24 * 3600


def command_link(place: Place) -> Path:
    return Path(place.home, ".local/bin/pinfold")


def install_files(place: Place) -> bool:
    """Switch the hooks and the command to the running interpreter, each file in one rename.

    Returns whether a session is left running on an earlier installation.
    """
    folders = place.folders
    with locked(folders):
        previous = installed_python(folders)
        write_runtime(folders)
        plugin.copy_plugin(folders)
        # Without -I, PYTHONPATH=. would import what a sandbox wrote in the project.
        launcher = (
            f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -I -X utf8 -m sandbox_core "$@"\n'
        )
        replace_file(_launcher(folders), os.fsencode(launcher), folders, 0o755)
        if not command_link(place).exists():
            _link(command_link(place), _launcher(folders))
        in_use = _in_use(folders)
        if Path(real_path(Path(sys.prefix).parent)) == folders.data / "venvs":
            _link(folders.data / "venv", Path(sys.prefix))
            (Path(sys.prefix) / "finished").touch()
            if previous != sys.executable and not in_use:
                _prune(folders, keep=(sys.executable, previous or sys.executable))
    return in_use


def owns_command(place: Place) -> bool:
    return Path(real_path(command_link(place))) == _launcher(place.folders)


def revert_everything(place: Place) -> Iterator[str]:
    """Undo every opt-in and registration. Yields each thing that could not be undone."""
    for root in Registry.of_projects(place.folders).read():
        try:
            project = replace(Place.find(root, os.environ), folders=place.folders)
            revert(project, join(root, LOCAL_FILE))
        except (PinfoldError, OSError) as error:
            yield str(error)
    claude = plugin.find_claude(place)
    for folder in dict.fromkeys([place.config_dir, *Registry.of_config_dirs(place.folders).read()]):
        user = replace(place, config_dir=folder)
        try:
            with editing(user.user_settings, place.folders) as settings:
                revert_user_settings(settings)
            if claude:
                plugin.unregister(claude, user)
            elif plugin.registered(folder):
                yield "`claude` is not on PATH, so the plugin cannot be unregistered."
        except (PinfoldError, OSError) as error:
            yield str(error)


def remove_files(place: Place, *, purge: bool) -> None:
    """Remove pinfold's files, and with `purge` what it has stored for projects too.

    The entry stays, since a moved project may name it. It now only passes commands through.
    """
    folders = place.folders
    folders.runtime.unlink(missing_ok=True)
    if owns_command(place):
        command_link(place).unlink()
    (folders.data / "venv").unlink(missing_ok=True)
    kept = {folders.entry, folders.private}
    if not purge:
        kept |= {folders.private / "projects", *folders.private.glob("quarantine-*")}
        for file in folders.private.glob("projects/*/ticket-credentials.*"):
            file.unlink()
    elif stores := list(folders.private.glob("projects/*/containers")):
        from sandbox_core.containers import store

        for folder in stores:
            store.remove(folder)
    for path in (*folders.data.glob("*"), *folders.private.glob("*"), folders.cache):
        if path not in kept:
            _remove(path)
    with logged(OSError):  # It stays if it holds what is kept.
        folders.private.rmdir()


def _launcher(folders: Folders) -> Path:
    return folders.data / "bin/pinfold"


def _link(link: Path, target: Path) -> None:
    link.parent.mkdir(parents=True, exist_ok=True)
    atomic.replace_link(os.path.join(real_path(link.parent), link.name), target)


def _in_use(folders: Folders) -> bool:
    """Whether a session or a `pinfold run` is open. Each holds a lock, and may run on old code."""
    for path in (*folders.sessions.glob("*/lock"), *folders.private.glob("runs/*")):
        with suppress(FileNotFoundError):
            descriptor = os.open(path, os.O_RDONLY)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
            finally:
                os.close(descriptor)
    return False


def _prune(folders: Folders, keep: tuple[str, ...]) -> None:
    """Remove old Python environments. `keep` has the previous one, which a hook may be starting."""
    kept = {Path(python).parent.parent.name for python in keep}
    for venv in (folders.data / "venvs").iterdir():
        idle = (venv / "finished").exists() or time.time() - venv.stat().st_mtime > _BUILD_SECONDS
        if idle and venv.name not in kept:
            _remove(venv)


def _remove(path: Path) -> None:
    remove_tree(os.path.join(real_path(path.parent), path.name))
