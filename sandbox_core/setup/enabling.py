"""Switches pinfold on and off, for a project or for a user, and keeps the local file in step.

Each change to a settings file is noted in that file's `Record`, so that it can be taken out again.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace

from sandbox_core.config.loader import ENABLED, load, opted_in
from sandbox_core.config.settings.reader import (
    Settings,
    SettingsError,
    container_at,
    read_settings,
    value_at,
)
from sandbox_core.config.settings.record import Record
from sandbox_core.config.settings.registry import Registry
from sandbox_core.config.settings.tracking import is_tracked
from sandbox_core.credentials.inventory import find_masked_dotenvs
from sandbox_core.git.worktrees import is_ticket
from sandbox_core.host.place import LOCAL_FILE, Place
from sandbox_core.host.write_lock import locked, seldom_writing
from sandbox_core.log import logged
from sandbox_core.policy.decision import PinfoldError, printable
from sandbox_core.policy.model import Policy
from sandbox_core.policy.origin import Scope
from sandbox_core.policy.patterns import join, lineage
from sandbox_core.setup import handover, mirror, prefix
from sandbox_core.setup.local_file import (
    MADE_FILE,
    MADE_FOLDER,
    editing_local,
    project_of,
    unignore_local_file,
)
from sandbox_core.setup.runtime import ensure_runtime
from sandbox_core.setup.writer import editing

BUILTIN = "sandbox.enabled"
# This fact says that the user ran `enable` or `disable` here, and no session did it for them.
CHOSEN = "chosen"

# The lists that this process last derived for each file. It writes only when they change, or two
# sessions with different grants would undo each other's write for ever.
_derived: dict[str, dict[str, list[object]]] = {}


def enable(place: Place, *, profile: str | None = None) -> Policy:
    """Opt in through the local file, in one write. Returns the policy that is now in force."""
    with editing_local(place) as settings:
        policy = load(place, profile=profile)  # Read under the lock, so that it is not stale.
        record = _opt_in(settings, place, policy, profile)
        record.note(CHOSEN)
        find_masked_dotenvs(policy, place)  # A CLAUDE.md is loaded before any hook runs.
        _wire(record, place, policy)
    return load(place)


@seldom_writing
def ensure_prefix(place: Place, current: Callable[[], Policy] | None = None) -> bool:
    """Finish an opt-in that a team, the user's settings or an administrator made.

    Returns whether the local file had to change. `current` spares a second load of the policy.
    """
    with locked(place.folders):
        if not opted_in(place):
            return False
        in_effect = value_at(read_settings(place.user_settings), prefix.KEY)
        if in_effect == str(place.folders.entry) and not _may_have_local_file(place):
            return False
        # With --settings, one session alone can be opted in.
        alone = place.given is not None and not opted_in(place.shared)
        if alone and os.environ.get(prefix.VARIABLE) == str(place.folders.entry):
            return False
        policy = current() if current else load(place)
        before = read_settings(place.local_settings)
        ensure_runtime(place.folders)
        with editing_local(place) as settings:
            record = Record(settings)
            _wire(record, place, policy)
            if alone:
                record.restore(BUILTIN)  # The other sessions keep Claude Code's own sandbox.
            elif record.changed(BUILTIN):
                # Without this, a branch that lacks the opt-in would have both sandboxes off.
                record.put(ENABLED, True)
        return settings != before


@seldom_writing
def sync(place: Place, policy: Policy) -> None:
    """Keep the mirrored deny rules, and the built-in sandbox's lists, in step with `policy`."""
    lists = _derive(place, policy)
    if _derived.get(place.local_settings) == lists:
        return
    with editing(place.local_settings, place.folders) as settings:
        if value_at(settings, prefix.KEY) == str(place.folders.entry):  # It is still enabled.
            record = Record(settings)
            for key, items in lists.items():
                record.put_items(key, items)
    _derived[place.local_settings] = lists


def resync(place: Place) -> Policy:
    """Load the policy after a settings file has changed, `sync` it if it is on, and return it."""
    if (policy := load(place)).enabled:
        sync(place, policy)
    return policy


def disable(place: Place, await_reload: Callable[[], None] = lambda: None) -> bool:
    """Take out what enabling added. Returns whether an opt-in elsewhere had to be overridden.

    `await_reload` returns once the running sessions have read the local file as it is then.
    """
    if is_ticket(place):
        raise PinfoldError("a ticket's worktree always has pinfold on. See: pinfold ticket finish")
    with logged(SettingsError):  # A broken file elsewhere must not keep pinfold on.
        refuse_against_a_lock(load(place), wanted=False)
    with locked(place.folders):
        # With an opt-in elsewhere, the file is written again below, and sessions notice that.
        revert(place, place.local_settings, lambda: None if opted_in(place) else await_reload())
        if not opted_in(place):
            return False
        with editing_local(place) as settings:
            record = Record(settings)
            record.put(ENABLED, False)
            record.note(CHOSEN)
            if Record(read_settings(place.user_settings)).users_value(BUILTIN) is True:
                record.put(BUILTIN, True)  # `enable --user` turned it off for pinfold's sake.
        if opted_in(place):
            load(place)  # If a file that does not parse is the cause, this names it.
            raise PinfoldError("pinfold is still on here. `pinfold status` shows what keeps it on.")
        return True


def revert(place: Place, file: str, before_removal: Callable[[], None] = lambda: None) -> None:
    """Undo pinfold's changes to one local settings file, and remove it if it was pinfold's."""
    with locked(place.folders):
        with editing(file, place.folders) as settings:
            record = Record(settings)
            made_file, made_folder = record.knows(MADE_FILE), record.knows(MADE_FOLDER)
            record.undo()
            prefix.drop_unrecorded(settings)
        # While the project is listed, a session takes the loss of its opt-in for an accident.
        Registry.of_projects(place.folders).remove(project_of(file))
        if made_file and not settings and not os.path.islink(file):
            before_removal()
            os.unlink(file)
        # A file with the user's policy in it must not turn up in their next commit.
        if not (made_file and settings) and not _shares_the_ignore_line(place, file):
            unignore_local_file(place)
        if made_file and made_folder:
            with logged(OSError):  # The folder may hold something else by now.
                os.rmdir(os.path.dirname(file))
        _derived.pop(file, None)


def refuse_against_a_lock(policy: Policy, *, wanted: bool) -> None:
    """Raise PinfoldError if managed settings keep pinfold from being on, or off, as `wanted`."""
    origin = policy.origins.get(ENABLED)
    if origin and origin.scope is Scope.MANAGED and policy.enabled is not wanted:
        state = "on" if policy.enabled else "off"
        raise PinfoldError(
            f"the administrator keeps pinfold {state}, and only they can change that.\n"
            + printable(f"  Rule: {origin}")
        )


def _opt_in(settings: Settings, place: Place, policy: Policy, profile: str | None) -> Record:
    refuse_against_a_lock(policy, wanted=True)
    ensure_runtime(place.folders)
    if profile:  # It is the user's choice, like the rest of their policy, so `disable` leaves it.
        container_at(settings, "pinfold", dict)["profile"] = profile
    record = Record(settings)
    record.put(ENABLED, True)
    return record


def _may_have_local_file(place: Place) -> bool:
    nearest = next(path for path in lineage(place.local_settings) if os.path.exists(path))
    return os.access(nearest, os.W_OK) and not is_tracked(place, place.local_settings)


def _wire(record: Record, place: Place, policy: Policy) -> None:
    """Add to the local file what a session needs: the shell prefix, and the derived lists."""
    shared, user = read_settings(place.project_settings), Record(read_settings(place.user_settings))
    earlier = (value_at(shared, prefix.KEY), user.users_value(prefix.KEY))
    prefix.put_prefix(record, place.folders, earlier, os.environ.get(prefix.VARIABLE, ""))
    builtin = [record.users_value(BUILTIN), value_at(shared, BUILTIN), user.users_value(BUILTIN)]
    if True in builtin and not policy.builtin_forced:  # The two sandboxes cannot nest.
        record.put(BUILTIN, False)
    else:
        record.restore(BUILTIN)
    lists = _derived[place.local_settings] = _derive(place, policy)
    for key, items in lists.items():
        record.put_items(key, items)


def _derive(place: Place, policy: Policy) -> dict[str, list[object]]:
    """Return, by key, the list items that spell `policy` in Claude Code's own settings."""
    if place.given:  # All sessions read the file, but --settings holds for this one alone.
        place, shared = place.shared, load(place.shared)
        if not (shared.enabled or policy.builtin_forced):
            return {key: [] for key in (mirror.KEY, *handover.KEYS)}
        granted = (rule for rule in policy.files.rules if rule.origin.scope is Scope.GRANT)
        files = shared.files.extended(granted)
        policy = replace(shared, files=files, builtin_forced=policy.builtin_forced)
    if place.root != place.main_root and project_of(place.local_settings) == place.main_root:
        # All worktrees share the file: what is shut to one of them must not be shut to the rest.
        openings = [rule for rule in policy.files.rules if rule.effect.allows]
        place = replace(
            place, start=place.main_root, root=place.main_root, git_dir=place.common_dir
        )
        policy = replace(load(place), builtin_forced=policy.builtin_forced)
        lists = handover.builtin_lists(place, policy, os.environ)
        policy = replace(policy, files=policy.files.extended(openings))
    else:
        lists = handover.builtin_lists(place, policy, os.environ)
    return {mirror.KEY: [*mirror.deny_rules(place, policy)], **lists}


def _shares_the_ignore_line(place: Place, file: str) -> bool:
    """Whether another folder of this repository has an enabled local file."""
    others = set(Registry.of_projects(place.folders).read()) - {project_of(file)}
    repositories = (Place.find(other, os.environ).common_dir for other in others)
    return place.common_dir is not None and place.common_dir in repositories


def enable_for_user(place: Place, *, profile: str | None = None) -> None:
    """Opt all of the user's projects in, through their user settings.

    Each project's first session mirrors the denials, since a project may open one of them.
    """
    policy = load(place, profile=profile)
    with editing(place.user_settings, place.folders) as settings:
        record = _opt_in(settings, place, policy, profile)
        prefix.put_prefix(record, place.folders, (), os.environ.get(prefix.VARIABLE, ""))
        if record.users_value(BUILTIN) is True and not policy.builtin_forced:
            record.put(BUILTIN, False)
        Registry.of_config_dirs(place.folders).add(place.config_dir)


def disable_for_user(place: Place) -> None:
    """Undo `enable_for_user`. Projects that were enabled one by one, or by their team, stay so."""
    refuse_against_a_lock(load(place), wanted=False)
    with locked(place.folders):
        with editing(place.user_settings, place.folders) as settings:
            revert_user_settings(settings)
            if value_at(settings, ENABLED) is True:  # The user wrote it by hand.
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
