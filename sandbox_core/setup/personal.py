"""The opt-in for all of one person's projects, in their user settings."""

from __future__ import annotations

import os

from sandbox_core.config.loader import load
from sandbox_core.config.settings.reader import container_at, read_settings, value_at
from sandbox_core.config.settings.record import Record
from sandbox_core.config.settings.registry import Registry
from sandbox_core.host.place import LOCAL_FILE, Place
from sandbox_core.host.write_lock import locked
from sandbox_core.policy.patterns import join
from sandbox_core.setup import prefix
from sandbox_core.setup.enabling import BUILTIN, CHOSEN, ENABLED, refuse_against_a_lock, revert
from sandbox_core.setup.runtime import ensure_runtime
from sandbox_core.setup.writer import editing


def enable_for_user(place: Place, *, profile: str | None = None) -> None:
    """Denials are mirrored later, by each project's first session: a project may open one."""
    policy = load(place, profile=profile)
    refuse_against_a_lock(policy, wanted=True)
    ensure_runtime(place.folders)
    with editing(place.user_settings, place.folders) as settings:
        if profile:
            container_at(settings, "pinfold", dict)["profile"] = profile
        record = Record(settings)
        record.put(ENABLED, True)
        prefix.put_prefix(record, place.folders, (), os.environ.get(prefix.VARIABLE, ""))
        if record.users_value(BUILTIN) is True and not policy.builtin_forced:
            record.put(BUILTIN, False)
        Registry.of_config_dirs(place.folders).add(place.config_dir)


def disable_for_user(place: Place) -> None:
    """Projects that were enabled one by one, or by their team, stay so."""
    refuse_against_a_lock(load(place), wanted=False)
    with locked(place.folders):
        with editing(place.user_settings, place.folders) as settings:
            revert_user_settings(settings)
            if value_at(settings, ENABLED) is True:  # written by hand
                settings["pinfold"]["enabled"] = False
        for root in Registry.of_projects(place.folders).read():
            project = Place.find(root, os.environ, place.config_dir)
            local = read_settings(join(root, LOCAL_FILE))
            shared = value_at(read_settings(project.project_settings), ENABLED)
            if not (shared or Record(local).knows(CHOSEN)):
                revert(project, join(root, LOCAL_FILE))


def revert_user_settings(settings: dict[str, object]) -> None:
    Record(settings).undo()
    prefix.drop_unrecorded(settings)
