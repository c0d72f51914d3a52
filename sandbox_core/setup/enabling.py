"""Switching pinfold on and off in a project, and keeping its local settings file in step."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from sandbox_core.config.loader import load, opted_in
from sandbox_core.config.rules.spelling import sandbox_path
from sandbox_core.config.settings.reader import (
    Settings,
    SettingsError,
    container_at,
    read_settings,
    value_at,
)
from sandbox_core.config.settings.record import Record, add_own_items, users_own
from sandbox_core.config.settings.registry import Registry
from sandbox_core.config.settings.tracking import IF_UNKNOWN, is_tracked, tracked_mark, why_unknown
from sandbox_core.fs.links import real_path
from sandbox_core.host.place import Place
from sandbox_core.host.run_folders import running_in
from sandbox_core.host.worktrees import is_ticket
from sandbox_core.host.write_lock import locked, seldom_writing
from sandbox_core.log import logged
from sandbox_core.policy.decision import PinfoldError, printable
from sandbox_core.policy.grants import Grant, read_only_entries
from sandbox_core.policy.hosts import HostPattern
from sandbox_core.policy.model import Policy
from sandbox_core.policy.network import NetworkRules
from sandbox_core.policy.origin import Scope
from sandbox_core.policy.patterns import escape, lineage, tilde
from sandbox_core.setup import handover, mirror, prefix
from sandbox_core.setup.local_file import ignore_local_file, unignore_local_file
from sandbox_core.setup.runtime import ensure_runtime
from sandbox_core.setup.writer import editing

ENABLED = "pinfold.enabled"
BUILTIN = "sandbox.enabled"
CHOSEN = "chosen"  # the user ran `enable` or `disable` here; a session did not do it for them
_MADE_FILE, _MADE_FOLDER = "made-file", "made-folder"
REQUESTS = "sandbox.network.allow"
_GRANT_KEYS = {
    "host": "sandbox.network.allowedDomains",
    "read": "sandbox.filesystem.allowRead",
    "write": "sandbox.filesystem.allowWrite",
}
# What this process last derived for each file. Two sessions with different grants would
# otherwise undo each other's write for ever.
_derived: dict[str, dict[str, list[object]]] = {}


def enable(place: Place, *, profile: str | None = None) -> Policy:
    """Opt in through the local file, in one write. Returns the policy that is now in force."""
    with editing_local(place) as settings:
        policy = load(place, profile=profile)  # under the lock, or the mirror could be stale
        refuse_against_a_lock(policy, wanted=True)
        ensure_runtime(place.folders)
        if profile:  # the user's choice, like the rest of their policy, so `disable` leaves it
            container_at(settings, "pinfold", dict)["profile"] = profile
        record = Record(settings)
        record.put(ENABLED, True)
        record.note(CHOSEN)
        _wire(record, place, policy)
    return load(place)


@seldom_writing
def ensure_prefix(place: Place) -> bool:
    """Finish an opt-in that a team, the user's settings or an administrator made.

    Returns whether the local file had to change.
    """
    with locked(place.folders):
        if not opted_in(place):
            return False
        in_effect = value_at(read_settings(place.user_settings), prefix.KEY)
        if in_effect == str(place.folders.entry) and not _may_have_local_file(place):
            return False
        alone = place.given is not None and not opted_in(place.shared)  # by --settings
        if alone and os.environ.get(prefix.VARIABLE) == str(place.folders.entry):
            return False
        policy = load(place)
        before = read_settings(place.local_settings)
        ensure_runtime(place.folders)
        with editing_local(place) as settings:
            record = Record(settings)
            _wire(record, place, policy)
            if alone:
                record.restore(BUILTIN)  # the other sessions keep Claude Code's own sandbox
            elif record.changed(BUILTIN):
                # Or switching to a branch without the opt-in would leave both sandboxes off.
                record.put(ENABLED, True)
        return settings != before


@seldom_writing
def sync(place: Place, policy: Policy) -> None:
    """Keep the mirrored deny rules and the hand-over keys in step with `policy`."""
    lists = _derive(place, policy)
    if _derived.get(place.local_settings) == lists:
        return
    with editing(place.local_settings, place.folders) as settings:
        if value_at(settings, prefix.KEY) == str(place.folders.entry):  # else it was disabled
            record = Record(settings)
            for key, items in lists.items():
                record.put_items(key, items)
    _derived[place.local_settings] = lists


def disable(place: Place) -> bool:
    """Take out what enabling added. Returns whether an opt-in elsewhere had to be overridden."""
    if is_ticket(place):
        raise PinfoldError("a ticket's worktree always has pinfold on. See: pinfold ticket finish")
    with logged(SettingsError):  # a broken file elsewhere must not keep the user in
        refuse_against_a_lock(load(place), wanted=False)
    with locked(place.folders):
        revert(place, place.local_settings)
        if not opted_in(place):
            return False
        with editing_local(place) as settings:
            record = Record(settings)
            record.put(ENABLED, False)
            record.note(CHOSEN)
            if Record(read_settings(place.user_settings)).users_value(BUILTIN) is True:
                record.put(BUILTIN, True)  # `enable --user` turned it off for pinfold's sake
        if opted_in(place):
            load(place)  # names the file, if one that does not parse is the cause
            raise PinfoldError("pinfold is still on here. `pinfold status` shows what keeps it on.")
        return True


def revert(place: Place, file: str) -> None:
    """Undo pinfold's changes to one local settings file, and remove it if it was pinfold's."""
    with locked(place.folders):
        with editing(file, place.folders) as settings:
            record = Record(settings)
            made_file, made_folder = record.knows(_MADE_FILE), record.knows(_MADE_FOLDER)
            record.undo()
            prefix.drop_unrecorded(settings)
        if made_file and not settings and not os.path.islink(file):
            os.unlink(file)
        # A file with the user's policy in it must not turn up in their next commit.
        if not (made_file and settings) and not _shares_the_ignore_line(place, file):
            unignore_local_file(place)
        if made_file and made_folder:
            with logged(OSError):  # it holds something else by now
                os.rmdir(os.path.dirname(file))
        Registry.of_projects(place.folders).remove(project_of(file))
        _derived.pop(file, None)


def save_grant(place: Place, grant: Grant, network: NetworkRules) -> None:
    """Add a grant to the user's own lists in the local file."""
    key = _GRANT_KEYS[grant.kind]
    entry = grant.target if grant.kind == "host" else escape(tilde(grant.target, place.home))
    entries: list[object] = [entry]
    if grant.read_only:
        key, entries = REQUESTS, [*read_only_entries(grant.target)]
    elif grant.kind == "host":
        pattern = HostPattern.parse(grant.target)
        if network.narrowed_by(pattern.host, pattern.port or 443):
            key = REQUESTS  # allowedDomains does not widen it
    with editing_local(place) as settings:
        add_own_items(settings, key, entries)


def forget_grant(place: Place, grant: Grant, network: NetworkRules) -> bool:
    """Take it out of the local file, however it is spelled there. Whether it was in it.

    Entries with conditions stay if they narrow a host that another rule would open whole.
    """
    keys = [_GRANT_KEYS[grant.kind], *[REQUESTS] * (grant.kind == "host")]
    narrows = grant.kind == "host" and _is_open_without(place, grant, network)
    return sum(_forget(place, grant, key, keep_narrow=narrows) for key in keys) > 0


def _is_open_without(place: Place, grant: Grant, network: NetworkRules) -> bool:
    pattern, ours = HostPattern.parse(grant.target), place.local_settings
    listed = (rule for rule in network.allow if rule.reach == "listed")
    others = tuple(r for r in listed if (r.pattern, r.origin.file) != (pattern, ours))
    return replace(network, allow=others).decide(pattern.host, pattern.port or 443).allowed


def _forget(place: Place, grant: Grant, key: str, *, keep_narrow: bool) -> bool:
    listed = value_at(users_own(read_settings(place.local_settings)), key)
    found = [i for i in listed if _spells(i, grant, place)] if isinstance(listed, list) else []
    if keep_narrow:
        found = [i for i in found if isinstance(i, str) or i.keys() <= {"domain", "reason"}]
    if found:
        with editing_local(place) as settings:
            items = container_at(settings, key, list)
            items[:] = [item for item in items if item not in found]
    return bool(found)


def _spells(item: object, grant: Grant, place: Place) -> bool:
    if isinstance(item, dict):
        item = item.get("domain")
    if not isinstance(item, str):
        return False
    try:
        if grant.kind == "host":
            return str(HostPattern.parse(item)) == grant.target
        patterns = sandbox_path(item, place.home, [place.root])
    except ValueError:  # it opens nothing, and `status` reports it
        return False
    return any(not each.parts and real_path(each.base) == grant.target for each in patterns)


@contextmanager
def editing_local(place: Place) -> Iterator[Settings]:
    """`editing` for the local file, which is kept out of git."""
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
        absent = {_MADE_FILE: file, _MADE_FOLDER: os.path.dirname(file)}
        for fact, path in absent.items():
            if not os.path.lexists(path):
                Record(settings).note(fact)
        yield settings
        # Before the write: a kill must not leave a prefix that uninstalling cannot find.
        if value_at(settings, prefix.KEY) == str(place.folders.entry):
            Registry.of_projects(place.folders).add(project_of(file))
        ignore_local_file(place)


def refuse_against_a_lock(policy: Policy, *, wanted: bool) -> None:
    origin = policy.origins.get(ENABLED)
    if origin and origin.scope is Scope.MANAGED and policy.enabled is not wanted:
        state = "on" if policy.enabled else "off"
        raise PinfoldError(
            f"the administrator keeps pinfold {state}, and only they can change that.\n"
            + printable(f"  Rule: {origin}")
        )


def _may_have_local_file(place: Place) -> bool:
    nearest = next(path for path in lineage(place.local_settings) if os.path.exists(path))
    return os.access(nearest, os.W_OK) and not is_tracked(place, place.local_settings)


def _wire(record: Record, place: Place, policy: Policy) -> None:
    shared, user = read_settings(place.project_settings), Record(read_settings(place.user_settings))
    earlier = (value_at(shared, prefix.KEY), user.users_value(prefix.KEY))
    prefix.put_prefix(record, place.folders, earlier, os.environ.get(prefix.VARIABLE, ""))
    builtin = [record.users_value(BUILTIN), value_at(shared, BUILTIN), user.users_value(BUILTIN)]
    if True in builtin and not policy.builtin_forced:  # the two sandboxes cannot nest
        record.put(BUILTIN, False)
    else:
        record.restore(BUILTIN)
    lists = _derived[place.local_settings] = _derive(place, policy)
    for key, items in lists.items():
        record.put_items(key, items)


def _derive(place: Place, policy: Policy) -> dict[str, list[object]]:
    if place.given:  # the file is every session's, and those settings are this one's alone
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


def project_of(local_file: str) -> str:
    return os.path.dirname(os.path.dirname(local_file))
