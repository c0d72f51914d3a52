"""The administrator's sources of settings, and which of them count.

The ranking is Claude Code's: see "How Claude Code combines managed sources" in its documentation.
"""

from __future__ import annotations

import copy
import os
from collections.abc import Iterator, Mapping, Sequence

from sandbox_core.config.settings.reader import (
    Settings,
    SettingsError,
    container_at,
    read_settings,
    value_at,
)
from sandbox_core.fs.observations import Observations, names_in
from sandbox_core.host.place import Place
from sandbox_core.log import logged
from sandbox_core.policy.decision import Problem
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.patterns import join

Files = dict[str, Settings]  # One source's files with their content, highest first.

WINDOWS_FILE = "/mnt/c/Program Files/ClaudeCode/managed-settings.json"
_BEHAVIOUR = "managedSourcesBehavior"
_INHERITS = "wslInheritsWindowsSettings"
_NOT_POLICY = (_BEHAVIOUR, _INHERITS, "$schema")
_ONLY_HOSTS = "sandbox.network.allowManagedDomainsOnly"
_ONLY_READS = "sandbox.filesystem.allowManagedReadPathsOnly"
# Even an outranked source can set these to their strict value. pinfold adds its own switch to
# Claude Code's list: a server that delivers only a model's name must not switch it off.
_LOCKS = dict.fromkeys(
    (_ONLY_HOSTS, _ONLY_READS, "sandbox.network.strictAllowlist", "pinfold.enabled"), True
)
_LOCKS_WHEN_MERGED = {
    "allowManagedPermissionRulesOnly": True,
    "sandbox.allowManagedExcludedCommandsOnly": True,
    "sandbox.allowUnsandboxedCommands": False,
    "sandbox.enabled": True,
    "sandbox.failIfUnavailable": True,
}
_FROM_ANY_SOURCE = ("sandbox.bwrapPath", "pinfold.otlp")
_JOINED_UNDER = {
    _ONLY_HOSTS: "sandbox.network.allowedDomains",
    _ONLY_READS: "sandbox.filesystem.allowRead",
}
_READ_BY_PINFOLD = ("pinfold", "sandbox", "permissions", "allowManagedPermissionRulesOnly")


def managed_sources(place: Place, observations: Observations) -> list[list[str]]:
    """Return each source's files, present or not. Sources and files come highest first."""
    drop_ins = join(place.managed_dir, "managed-settings.d")
    names = [n for n in observations.see(names_in, drop_ins) if n.endswith(".json") and n[0] != "."]
    files = [join(drop_ins, name) for name in reversed(names)]
    files.append(join(place.managed_dir, "managed-settings.json"))
    return [[place.server_settings], *([file] for file in place.device_profiles), files]


def in_force(
    place: Place, sources: Sequence[Sequence[str]], read: Mapping[str, Settings]
) -> tuple[Files, list[Problem]]:
    """Return the part of each file that counts, and the problems. `read` has their content."""
    present = [found for files in sources if (found := {f: read[f] for f in files if read.get(f)})]
    ranked = _ranked(place, present)
    if not ranked:
        return {}, []
    merges = _value(ranked[0], _BEHAVIOUR) == "merge"
    first, *lower = [source for source in ranked if _has_policy(source)] or [{}]
    locks = _LOCKS | _LOCKS_WHEN_MERGED if merges else _LOCKS
    held = {
        key: strict
        for key, strict in locks.items()
        if any(_value(source, key) is strict for source in (first, *lower))
    }
    counting = dict(first)
    for source in lower:
        counting |= source if merges else {f: _shared(s, held) for f, s in source.items()}
    problems = [*_unreadable(place, first, counting)]
    for file, settings in (pair for source in present for pair in source.items()):
        kept = counting.get(file, {})
        if any(settings.get(key) != kept.get(key) for key in _READ_BY_PINFOLD):
            problems.append(_outranked(place, file, next(iter(first))))
    if lower:
        counting = {file: _without_looser(settings, held) for file, settings in counting.items()}
    return counting, problems


def beyond_reach() -> Iterator[Problem]:
    """Report a policy of Windows', which Claude Code can inherit in WSL and pinfold cannot."""
    if os.environ.get("WSL_DISTRO_NAME"):
        with logged(SettingsError):
            if read_settings(WINDOWS_FILE).get(_INHERITS) is True:
                yield Problem(
                    "pinfold does not apply Windows' policy.",
                    Origin(Scope.MANAGED, "true", _INHERITS, WINDOWS_FILE),
                    "Put its rules in /etc/claude-code/managed-settings.json as well.",
                )


def _ranked(place: Place, present: list[Files]) -> list[Files]:
    ranked = [source for source in present if _has_policy(source) or _value(source, _BEHAVIOUR)]
    # A user's profile replaces the device's, whatever the behaviour.
    profiles = [s for s in ranked if s.keys() & set(place.device_profiles) and _has_policy(s)]
    ranked = [source for source in ranked if source not in profiles[1:]]
    # With another provider, Claude Code ignores the server's settings. Here they still count if
    # there are no others, since a repository can set the variables that choose a provider.
    if place.other_provider:
        local = [source for source in ranked if place.server_settings not in source]
        return local if any(map(_has_policy, local)) else ranked
    return ranked


def _has_policy(source: Files) -> bool:
    pairs = (pair for settings in source.values() for pair in settings.items())
    return any(key not in _NOT_POLICY and value is not None for key, value in pairs)


def _value(source: Files, key: str) -> object:
    values = (value_at(settings, key) for settings in source.values())
    return next((value for value in values if value is not None), None)


def _shared(settings: Settings, held: Mapping[str, bool]) -> Settings:
    """Return the keys that count even in a source that is outranked."""
    keys = (*held, *_FROM_ANY_SOURCE, *(key for lock, key in _JOINED_UNDER.items() if lock in held))
    found = {key: value_at(settings, key) for key in keys}
    if _ONLY_HOSTS in held and isinstance(rules := value_at(settings, "permissions.allow"), list):
        found["permissions.allow"] = [r for r in rules if str(r).startswith("WebFetch(")] or None
    kept: Settings = {}
    for key, value in found.items():
        if value is not None:
            section, _, name = key.rpartition(".")
            container_at(kept, section, dict)[name] = value
    return kept


def _without_looser(settings: Settings, held: Mapping[str, bool]) -> Settings:
    settings = copy.deepcopy(settings)
    for key, strict in held.items():
        if value_at(settings, key) is (not strict):
            section, _, name = key.rpartition(".")
            del (value_at(settings, section) if section else settings)[name]
    return settings


def _outranked(place: Place, file: str, winner: str) -> Problem:
    if file == place.server_settings:
        return Problem(f"{file} is not applied, as Claude Code uses another provider here.")
    return Problem(
        f"{file} is not applied in full: {winner} outranks it, as in Claude Code.",
        fix=f'The administrator can move its rules there, or set {_BEHAVIOUR} to "merge" there.',
    )


def _unreadable(place: Place, first: Files, counting: Files) -> Iterator[Problem]:
    for file, settings in first.items():
        for key in ("policyHelper", "policyHelpers"):
            if settings.get(key) and file != place.server_settings:
                yield Problem(
                    f"{file} has a {key}, and pinfold cannot read the policy that it computes.",
                    fix="The administrator can put the sandbox's rules in that file as well.",
                )
    awaited = _value(counting, "forceRemoteSettingsRefresh") is True and not place.other_provider
    if awaited and not os.path.exists(place.server_settings):
        yield Problem(
            "managed settings require the server's settings, and pinfold cannot read them: "
            f"Claude Code has not saved {place.server_settings}.",
            fix="Start Claude Code once without -p, and accept them.",
        )
