"""Saves a grant in a project's local settings, and takes one out again."""

from __future__ import annotations

from dataclasses import replace

from sandbox_core.config.rules.spelling import sandbox_path, single_path
from sandbox_core.config.settings.reader import (
    container_at,
    read_settings,
    value_at,
)
from sandbox_core.config.settings.record import add_own_items, users_own
from sandbox_core.fs.links import real_path
from sandbox_core.host.place import Place
from sandbox_core.policy.grants import CONTAINERS, PATH_KINDS, Grant, read_only_entries
from sandbox_core.policy.hosts import canonical_entry
from sandbox_core.policy.network import NetworkRules
from sandbox_core.policy.patterns import escape, tilde
from sandbox_core.setup.local_file import editing_local

_REQUESTS = "sandbox.network.allow"
_GRANT_KEYS = {
    "host": "sandbox.network.allowedDomains",
    "read": "sandbox.filesystem.allowRead",
    "write": "sandbox.filesystem.allowWrite",
    "variable": "pinfold.allowVariables",
    "socket": "sandbox.network.allowUnixSockets",
}


def save_grant(place: Place, grant: Grant, network: NetworkRules) -> None:
    """Add a grant to the user's own lists in the local file."""
    if grant == CONTAINERS:
        with editing_local(place) as settings:
            container_at(settings, "pinfold", dict)["containers"] = True
        return
    key = _GRANT_KEYS[grant.kind]
    entry = tilde(grant.target, place.home) if grant.kind in PATH_KINDS else grant.target
    entries: list[object] = [escape(entry) if grant.kind in ("read", "write") else entry]
    if grant.read_only:
        key, entries = _REQUESTS, [*read_only_entries(grant.target)]
    elif any(network.narrowed_by(each.host, each.port or 443) for each in grant.hosts):
        key = _REQUESTS  # An entry in allowedDomains would not widen such a host.
    with editing_local(place) as settings:
        add_own_items(settings, key, entries)


def forget_grant(place: Place, grant: Grant, network: NetworkRules) -> bool:
    """Take a grant out of the local file, however it is spelled. Return whether it was there.

    Entries with conditions stay if they narrow a host that another rule would open whole.
    """
    if grant == CONTAINERS:
        if is_saved := value_at(read_settings(place.local_settings), "pinfold.containers") is True:
            with editing_local(place) as settings:
                del settings["pinfold"]["containers"]
        return is_saved
    keys = [_GRANT_KEYS[grant.kind], *[_REQUESTS] * (grant.kind == "host")]
    narrows = grant.kind == "host" and _is_open_without(place, grant, network)
    return sum(_forget(place, grant, key, keep_narrow=narrows) for key in keys) > 0


def _is_open_without(place: Place, grant: Grant, network: NetworkRules) -> bool:
    patterns, ours = grant.hosts, place.local_settings
    listed = (rule for rule in network.allow if rule.reach == "listed")
    others = tuple(r for r in listed if r.pattern not in patterns or r.origin.file != ours)
    without = replace(network, allow=others)
    return any(without.decide(each.host, each.port or 443).allowed for each in patterns)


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
    """Return whether this entry of a settings list names exactly the grant's target."""
    if isinstance(item, dict):
        item = item.get("domain")
    if not isinstance(item, str):
        return False
    try:
        if grant.kind == "host":
            return canonical_entry(item) == grant.target
        if grant.kind == "variable":
            return item == grant.target
        if grant.kind == "socket":
            return real_path(single_path(item, place.home, place.root)) == grant.target
        patterns = sandbox_path(item, place.home, [place.root])
    except ValueError:  # Such an entry opens nothing, and `status` reports it.
        return False
    return any(not each.parts and real_path(each.base) == grant.target for each in patterns)
