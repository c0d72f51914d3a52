"""The policy in the keys of Claude Code's own sandbox, for when an administrator forces that on.

The two sandboxes cannot nest, so the built-in one then confines commands. What the user wrote
under `sandbox` it reads by itself; these lists add pinfold's defaults and profile.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from sandbox_core.fs import disk
from sandbox_core.host.place import Place
from sandbox_core.policy.files import Effect, PathRule
from sandbox_core.policy.model import Policy
from sandbox_core.policy.origin import Origin, Scope

_FILES = {f"sandbox.filesystem.{effect.value}": effect for effect in Effect}
_ALLOWED = "sandbox.network.allowedDomains"
_DENIED = "sandbox.network.deniedDomains"
_VARIABLES = "sandbox.credentials.envVars"
KEYS = (*_FILES, _ALLOWED, _DENIED, _VARIABLES)


def chosen(policy: Policy) -> Origin | None:
    """Return the setting that turns the built-in sandbox on, if the files leave it on."""
    origin = policy.origins.get("sandbox.enabled")
    return origin if origin and origin.text == "true" else None


def builtin_lists(place: Place, policy: Policy, environ: Mapping[str, str]) -> dict[str, list[Any]]:
    """Return the items to add under each of KEYS: none unless the built-in sandbox is forced."""
    lists: dict[str, list[Any]] = {key: [] for key in KEYS}
    if not policy.builtin_forced:
        return lists
    rules = [rule for rule in policy.files.for_commands().rules if _lasts(rule.origin)]
    # That sandbox would walk the whole home for these, and hide the shell's snapshot.
    rules = [rule for rule in rules if not rule.catch_all]
    for key, effect in _FILES.items():
        lists[key] = [
            str(r.pattern) for r in rules if r.effect is effect and _fits(r, place, policy)
        ]
    for rule in rules:
        if rule.effect is Effect.DENY_READ:
            lists["sandbox.filesystem.allowRead"] += _exceptions(rule, policy)
    if not policy.files.read(entry := str(place.folders.entry)).allowed:
        lists["sandbox.filesystem.allowRead"].append(entry)  # It starts inside that sandbox.
    network = policy.network
    lasting = tuple(rule for rule in network.requests if _lasts(rule.origin))
    lists[_DENIED] = [str(rule.pattern) for rule in network.deny]
    # The built-in sandbox judges no request on Linux, so a host with such rules is shut.
    lists[_DENIED] += map(str, replace(network, requests=lasting).judged_hosts())
    if network.mode == "blocked":
        lists[_DENIED].append("*")
    else:
        lists[_ALLOWED] = [str(rule.pattern) for rule in network.allow if _lasts(rule.origin)]
    hidden = (name for name, value in environ.items() if policy.variables.hidden_by(name, value))
    masked = {mask.source for mask in policy.credentials.masks}
    lists[_VARIABLES] = [{"name": n, "mode": "deny"} for n in sorted(hidden) if n not in masked]
    return lists


def _lasts(origin: Origin) -> bool:
    """Return whether a rule outlasts the session. A grant must not open anything for the next."""
    return origin.scope is not Scope.GRANT


def _fits(rule: PathRule, place: Place, policy: Policy) -> bool:
    """Return whether the built-in sandbox needs this rule, and would read it as pinfold does."""
    path = rule.pattern.base
    is_default_opening = rule.effect is Effect.ALLOW_READ and not rule.origin.file
    if is_default_opening and not _under_denial(path, policy):
        return False  # It opens nothing there, and could override a narrower denial.
    if rule.effect.allows:
        # That sandbox opens the project and its temp folder by itself. It has no notion of trust,
        # so an opening that pinfold would not honour must not be written.
        own = path in (place.root, *place.temp)
        return not own and policy.files.read(path).allowed
    if rule.effect is Effect.DENY_WRITE and rule.origin.scope is Scope.BUILTIN:
        # That sandbox puts an empty file over an absent path, and knows no exceptions.
        return not rule.pattern.parts and not rule.unless and bool(disk.kind(path, follow=True))
    return True


def _under_denial(path: str, policy: Policy) -> bool:
    return any(rule.effect is Effect.DENY_READ for rule, _ in policy.files.matches(path))


def _exceptions(rule: PathRule, policy: Policy) -> Iterator[str]:
    for spared in rule.unless:
        # The exception is judged as a path, since another denial may cover it too.
        if policy.files.read(str(spared)).allowed:
            yield str(spared)
