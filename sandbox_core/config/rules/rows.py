"""A policy as a flat list of rules, each with the place that it came from."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from sandbox_core.policy.files import Effect, PathRule
from sandbox_core.policy.model import Policy
from sandbox_core.policy.origin import Origin

# Each kind of rule with its heading, in the order in which they are shown.
KINDS = {
    "allowWrite": "Writable",
    "denyWrite": "Read-only",
    "askWrite": "Written only after a yes",
    "denyRead": "Hidden",
    "askRead": "Hidden until a yes",
    "allowRead": "Readable inside what is hidden",
    "allowHost": "Allowed hosts",
    "denyHost": "Denied hosts",
    "askHost": "Hosts that wait for a yes",
    "allowRequest": "Allowed requests, of hosts that are open for no others",
    "denyRequest": "Denied requests",
    "askRequest": "Requests that wait for a yes",
    "denyVariable": "Unset variables",
    "allowVariable": "Variables kept although they look secret",
    "mask": "Masked credentials",
    "excludedCommand": "Commands that run outside",
    "tool": "Tools that are left unchecked",
    "socket": "Unix sockets",
    "device": "Devices",
    "machService": "Mach services",
    "setting": "Settings",
}


class Row(NamedTuple):
    kind: str
    target: str
    origin: Origin
    unless: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()  # where a masked credential may go
    tools_only: bool = False
    commands_may_read: tuple[str, ...] = ()  # the kinds of path in which a Read() rule spares them


def rows(policy: Policy) -> list[Row]:
    order = list(KINDS)
    return sorted(dict.fromkeys(_rows(policy)), key=lambda row: order.index(row.kind))


def path_row(rule: PathRule) -> Row:
    asking = "askRead" if rule.effect is Effect.DENY_READ else "askWrite"
    kind = asking if rule.asks else rule.effect.value
    unless = tuple(map(str, rule.unless))
    spared = rule.sparing.kinds_in(rule.pattern) if rule.sparing else ()
    return Row(kind, str(rule.pattern), rule.origin, unless, (), rule.tools_only, spared)


def _rows(policy: Policy) -> Iterator[Row]:
    yield from map(path_row, policy.files.rules)
    network, variables = policy.network, policy.variables
    hosts = {"allowHost": network.allow, "denyHost": network.deny, "askHost": network.ask}
    for kind, rules in hosts.items():
        yield from (Row(kind, str(r.pattern), r.origin) for r in rules if r.reach != "narrow")
    for rule in network.requests:
        unless = tuple(map(str, rule.unless))
        yield Row(f"{rule.effect}Request", str(rule.match), rule.origin, unless)
    names = {"denyVariable": variables.deny, "allowVariable": variables.allow}
    yield from (Row(kind, r.name, r.origin) for kind in names for r in names[kind])
    for mask in policy.credentials.masks:
        yield Row("mask", mask.source, mask.origin, hosts=tuple(map(str, mask.inject_hosts)))
    entries = {
        "excludedCommand": policy.excluded_commands,
        "tool": policy.allowed_tools,
        "socket": policy.unix_sockets,
        "device": policy.devices,
        "machService": policy.mach_lookup,
    }
    yield from (Row(kind, e.value, e.origin) for kind in entries for e in entries[kind])
    yield from (Row("setting", o.text, o) for o in policy.origins.values() if o.file)
