"""Assembling the host rules."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from sandbox_core.config.settings.merged import STRICT_ALLOWLIST, Item, Merged
from sandbox_core.fs.observations import Observations
from sandbox_core.fs.stamps import target_stamp
from sandbox_core.host.place import Place
from sandbox_core.policy.grants import Grant
from sandbox_core.policy.hosts import HostPattern
from sandbox_core.policy.network import HostRule, NetworkRules, is_loopback
from sandbox_core.policy.origin import Origin, Scope

_ALLOW = ("sandbox.network.allowedDomains", "sandbox.network.allow", "permissions.allow:WebFetch")
_DENY = ("sandbox.network.deniedDomains", "sandbox.network.deny", "permissions.deny:WebFetch")
_ASK = ("sandbox.network.ask", "permissions.ask:WebFetch")
_CONDITIONS = ("access", "path", "when", "unless")


def network_rules(
    merged: Merged, place: Place, observations: Observations, grants: Sequence[Grant]
) -> NetworkRules:
    def listed(keys: Sequence[str]) -> list[HostRule]:
        items = (item for key in keys for item in merged.items(key))
        return [rule for item in items for rule in _rules(merged, item, allows=keys is _ALLOW)]

    def port(name: str) -> int | None:
        value = merged.value(f"sandbox.network.{name}")
        return None if value is None else int(value)

    strict = merged.origin(STRICT_ALLOWLIST) if merged.value(STRICT_ALLOWLIST) else None
    lock = merged.closed("hosts") or strict
    allow = [rule for rule in listed(_ALLOW) if _opens_something(merged, rule)]
    for item in merged.items("sandbox.network.allowLocalPorts"):
        allow.append(HostRule(HostPattern("localhost", int(item.value)), item.origin))
    for target in (grant.target for grant in grants if grant.kind == "host"):
        origin = Origin(Scope.GRANT, f"the user's yes to {target}")
        if lock:
            merged.report(origin, f"it is ignored, because of {lock}.")
        elif pattern := host_pattern(merged, target, origin):
            allow.append(HostRule(pattern, origin))
    return NetworkRules(
        allow=tuple(allow),
        deny=(*listed(_DENY), *_code_hosts(merged, place, observations)),
        ask=tuple(listed(_ASK)),
        mode=merged.value("pinfold.networkMode"),
        mode_origin=merged.origin("pinfold.networkMode"),
        lock=lock,
        names_only=merged.profile_origin if _denies_code_hosts(merged) else None,
        local_binding=merged.value("sandbox.network.allowLocalBinding"),
        http_proxy_port=port("httpProxyPort"),
        socks_proxy_port=port("socksProxyPort"),
    )


def host_pattern(merged: Merged, text: str, origin: Origin) -> HostPattern | None:
    try:
        return HostPattern.parse(text)
    except ValueError as error:
        merged.report(origin, f"it has no effect: {error}.")
        return None


def _rules(merged: Merged, item: Item, *, allows: bool) -> Iterator[HostRule]:
    texts = item.value
    if item.origin.key.startswith("permissions."):
        if not texts.startswith("domain:"):
            merged.report(item.origin, "it names no host.", "Write WebFetch(domain:NAME).")
            return
        texts = texts.removeprefix("domain:")
    elif isinstance(texts, dict):
        if conditions := " and ".join(name for name in _CONDITIONS if name in texts):
            outcome = "opens nothing" if allows else "holds for the whole host"
            merged.report(item.origin, f"pinfold cannot judge by {conditions}, so it {outcome}.")
            if allows:
                return
        texts = texts["domain"]
    for text in texts if isinstance(texts, list) else [texts]:
        if pattern := host_pattern(merged, text, item.origin):
            yield HostRule(pattern, item.origin)


def _opens_something(merged: Merged, rule: HostRule) -> bool:
    if is_loopback(rule.pattern.host) and rule.pattern.port is None:
        fix = "Commands reach their own servers anyway. For one of yours, write localhost:PORT."
        if not rule.origin.key.startswith("permissions."):  # that one still serves WebFetch
            merged.report(rule.origin, "this machine opens only port by port.", fix)
        return False
    return True


def _denies_code_hosts(merged: Merged) -> bool:
    return bool(merged.profile and merged.profile.deny_code_hosts)


def _code_hosts(merged: Merged, place: Place, observations: Observations) -> Iterator[HostRule]:
    if not (merged.profile and merged.profile_origin and _denies_code_hosts(merged)):
        return
    from sandbox_core.config.rules.code_hosts import all_names, remote_hosts

    users = (*place.git_sources.files(place.root), f"{place.home}/.ssh/config")
    for file in (f"{place.common_dir}/config", *users):  # insteadOf, and host aliases
        observations.see(target_stamp, file)
    text = f"the project's code host, under the {merged.profile.name} profile"
    origin = Origin(Scope.DEFAULT, text, way_out=merged.profile_origin.way_out)
    patterns = dict.fromkeys(name for host in remote_hosts(place) for name in all_names(host))
    yield from (HostRule(pattern, origin) for pattern in patterns)
