"""Assembling the host rules."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from sandbox_core.config.settings.merged import STRICT_ALLOWLIST, Merged
from sandbox_core.fs.observations import Observations
from sandbox_core.fs.stamps import target_stamp
from sandbox_core.host.place import Place
from sandbox_core.policy.grants import Grant, read_only_entries
from sandbox_core.policy.hosts import HostPattern, for_each_port
from sandbox_core.policy.network import MAX_REASON, HostRule, NetworkRules, is_loopback
from sandbox_core.policy.origin import Origin, Scope

if TYPE_CHECKING:
    from sandbox_core.policy.requests.rules import RequestRule

Effect = Literal["allow", "ask", "deny"]
_KEYS: dict[Effect, tuple[str, ...]] = {
    "allow": ("sandbox.network.allowedDomains", "sandbox.network.allow"),
    "deny": ("sandbox.network.deniedDomains", "sandbox.network.deny"),
    "ask": ("sandbox.network.ask",),
}


def network_rules(
    merged: Merged, place: Place, observations: Observations, grants: Sequence[Grant]
) -> NetworkRules:
    entries = _Entries(merged)
    for effect, keys in _KEYS.items():
        for key in (*keys, f"permissions.{effect}:WebFetch"):
            for item in merged.items(key):
                entries.add(effect, item.value, item.origin)

    def port(name: str) -> int | None:
        value = merged.value(f"sandbox.network.{name}")
        return None if value is None else int(value)

    strict = merged.origin(STRICT_ALLOWLIST) if merged.value(STRICT_ALLOWLIST) else None
    lock = merged.closed("hosts") or strict
    allow = entries.hosts["allow"]
    allow[:] = [rule for rule in allow if _opens_something(merged, rule)]
    for item in merged.items("sandbox.network.allowLocalPorts"):
        allow.append(HostRule(HostPattern("localhost", int(item.value)), item.origin))
    for grant in (grant for grant in grants if grant.kind == "host"):
        origin = grant.origin
        if lock:
            merged.report(origin, f"it is ignored, because of {lock}.")
            continue
        for entry in read_only_entries(grant.target) if grant.read_only else [grant.target]:
            entries.add("allow", entry, origin)
    return NetworkRules(
        allow=tuple(dict.fromkeys(allow)),
        deny=(*entries.hosts["deny"], *_code_hosts(merged, place, observations)),
        ask=tuple(entries.hosts["ask"]),
        requests=tuple(entries.requests),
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


class _Entries:
    """Sorts the settings' entries into rules on whole hosts and rules on single requests."""

    def __init__(self, merged: Merged) -> None:
        self._merged = merged
        self.hosts: dict[Effect, list[HostRule]] = {effect: [] for effect in _KEYS}
        self.requests: list[RequestRule] = []

    def add(self, effect: Effect, value: Any, origin: Origin) -> None:
        merged = self._merged
        if origin.key.startswith("permissions."):
            if not value.startswith("domain:"):
                merged.report(origin, "it names no host.", "Write WebFetch(domain:NAME).")
                return
            value = value.removeprefix("domain:")
        entry = value if isinstance(value, dict) else {"domain": value}
        entry = {key: item for key, item in entry.items() if item is not None}
        texts = entry["domain"] if isinstance(entry["domain"], list) else [entry["domain"]]
        patterns = tuple(each for text in texts for each in self._patterns(text, origin))
        # `"yesLasts": "session"` alone is no condition: a plain grant of a host does the same.
        conditions = {pair[0] for pair in entry.items() if pair != ("yesLasts", "session")}
        if patterns and conditions - {"domain", "reason"}:
            self._add_conditional(effect, entry, patterns, origin)
            return
        is_whole = origin.key == "sandbox.network.allow" or origin.scope is Scope.GRANT
        reason = str(entry.get("reason", ""))[:MAX_REASON].rstrip(". ")
        self.hosts[effect] += (
            HostRule(pattern, origin, "whole" if is_whole else "listed", reason)
            for pattern in patterns
        )

    def _patterns(self, text: str, origin: Origin) -> tuple[HostPattern, ...]:
        try:
            return for_each_port(text)
        except ValueError as error:
            self._merged.report(origin, f"it has no effect: {error}.")
            return ()

    def _add_conditional(
        self, effect: Effect, entry: Any, patterns: tuple[HostPattern, ...], origin: Origin
    ) -> None:
        from sandbox_core.config.rules.request_rules import request_rule

        report = partial(self._merged.report, origin)
        try:
            self.requests.append(request_rule(effect, entry, patterns, origin, report))
        except ValueError as error:
            report(f"its host is shut, since {error}.")
            reason = "a rule on its requests cannot be read"
            self.hosts["deny"] += (HostRule(each, origin, reason=reason) for each in patterns)
        else:
            if effect == "allow":
                self.hosts["allow"] += (HostRule(each, origin, "narrow") for each in patterns)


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
