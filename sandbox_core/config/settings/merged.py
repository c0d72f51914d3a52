"""All the scopes as one: lists are joined, the highest value wins, and `scopes.KEYS` holds."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sandbox_core.config.settings.scopes import KEYS, LOCKS, MANAGED_ONLY, Who
from sandbox_core.config.settings.sources import Profile, Source, read_profile
from sandbox_core.policy.decision import Problem
from sandbox_core.policy.origin import Origin, Scope

_RULE = re.compile(r"(\w+)\((.*)\)", re.DOTALL)
_NEVER_USED = {"Write": "Edit", "MultiEdit": "Edit", "NotebookEdit": "Edit", "Glob": "Read"}
_MAX_RULE = 4096
STRICT_ALLOWLIST = "sandbox.network.strictAllowlist"


@dataclass(frozen=True)
class Item:
    """A single value, or one entry of a list. For `Read(x)` and its like, the value is `x`."""

    value: Any
    origin: Origin
    source: Source
    listed: bool = False


def items_of(source: Source, key: str) -> Iterator[Item]:
    """Yield what one file has for `key`, which is one of `scopes.KEYS`."""
    name, _, kind = key.partition(":")
    found = source.get(name)
    if found is None:
        return
    listed = isinstance(found, list)
    for value in found if listed else [found]:
        text = _text(value)
        if kind and name.startswith("permissions."):
            rule = _RULE.fullmatch(text.strip()) if len(text) <= _MAX_RULE else None
            if not rule or rule[1] != kind:
                continue
            value = rule[2]
        elif kind and value["mode"] != kind:
            continue
        origin = Origin(source.scope, text, name, source.file, source.way_out)
        yield Item(value, origin, source, listed)


def idle_rules(source: Source) -> Iterator[Problem]:
    """Report the deny and ask rules that look as if they guarded a path or a host, and do not."""
    for key in ("permissions.deny", "permissions.ask"):
        for text in map(_text, source.get(key) or ()):
            origin = Origin(source.scope, text[:200], key, source.file)
            rule = _RULE.fullmatch(text.strip()) if len(text) <= _MAX_RULE else None
            if rule and rule[1] in _NEVER_USED:
                fix = f"Write {_NEVER_USED[rule[1]]}({rule[2]})."
                yield Problem(f"a path in a {rule[1]} rule has no effect.", origin, fix)
            elif not rule and re.match(r"\s*(Read|Edit|WebFetch)\s*\(", text):
                fix = f"Write Tool(pattern), in at most {_MAX_RULE} characters."
                yield Problem("it is malformed, so it has no effect.", origin, fix)


def _text(value: Any) -> str:
    if isinstance(value, dict):
        value = next((value[name] for name in ("domain", "path", "name") if name in value), value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


class Merged:
    """The values of each key that count. `sources` come highest first.

    A value that its scope may not set is left out, and the reason is added to `problems`.
    """

    def __init__(
        self, sources: Sequence[Source], problems: list[Problem], root: str, profile: str | None
    ) -> None:
        self.sources = list(sources)
        self.problems = problems
        self.refused: dict[str, list[Item]] = {}
        self._admitted: dict[str, list[Item]] = {}
        self.profile: Profile | None = None  # none for "default", which is empty
        self.profile_origin: Origin | None = None
        self.lock: Origin | None = None
        self._adopt_profile(root, profile)
        self.lock = next(filter(None, (self.managed(*lock) for lock in LOCKS.items())), None)
        exits = self.items("sandbox.allowUnsandboxedCommands")[:1]
        if not self.lock and exits and exits[0].source.is_flag and not exits[0].value:
            self.lock = exits[0].origin
        self.builtin_forced = self.managed("sandbox.enabled", True)  # Claude Code's own sandbox
        for key in KEYS:
            self.items(key)  # This reports each ignored value, even if nothing reads its key.
        for source in sources:
            problems += idle_rules(source)

    def items(self, key: str) -> list[Item]:
        if key not in self._admitted:
            found = [item for source in self.sources for item in items_of(source, key)]
            if KEYS[key].lowest:
                found.sort(key=lambda item: item.value)
            self._admitted[key] = self._admit(key, found) if found else []
        return self._admitted[key]

    def value(self, key: str) -> Any:
        return items[0].value if (items := self.items(key)) else KEYS[key].default

    def origin(self, key: str) -> Origin | None:
        return items[0].origin if (items := self.items(key)) else None

    def closed(self, opening: str) -> Origin | None:
        """Return the setting that keeps this kind of opening for the administrator, if any."""
        if self.profile and opening in self.profile.closes:
            return self.profile_origin
        return self.managed(MANAGED_ONLY[opening], True) if opening in MANAGED_ONLY else None

    def report(self, origin: Origin, message: str, fix: str = "") -> None:
        self.problems.append(Problem(message, origin, fix))

    def _adopt_profile(self, root: str, asked: str | None) -> None:
        """Add the profile as a source, just below the file that chose it and in its scope."""
        chosen = next(iter(self.items("pinfold.profile")), None)
        if asked and chosen and chosen.origin.scope is Scope.MANAGED:
            if asked != chosen.value:
                self.report(chosen.origin, f'it is in force instead of the profile "{asked}".')
            asked = None
        if asked:
            name, origin = asked, Origin(Scope.LOCAL, f"the {asked} profile")
            rank = sum(source.scope is Scope.MANAGED for source in self.sources)
        elif chosen:
            name, origin, rank = chosen.value, chosen.origin, self.sources.index(chosen.source) + 1
        else:
            return
        self.profile_origin = origin
        if name != "default":
            self.profile = profile = read_profile(name)
            way_out = _leaving(name, origin)
            self.profile_origin = replace(origin, way_out=way_out)
            source = Source(origin.scope, profile.file, root, profile.settings, True, way_out)
            self.sources.insert(rank, source)

    def managed(self, key: str, wanted: object) -> Origin | None:
        """Return the origin of the administrator's value for `key`, if that value is `wanted`."""
        managed = (source for source in self.sources if source.scope is Scope.MANAGED)
        item = next((item for source in managed for item in items_of(source, key)), None)
        return item.origin if item and item.value == wanted else None

    def _admit(self, key: str, found: list[Item]) -> list[Item]:
        trusted = [item for item in found if item.origin.scope.trusted]
        standing = [item for item in trusted if not self._objection(key, item, None)]
        the_users, accepted = next(iter(standing), None), {repr(item.value) for item in standing}
        admitted: list[Item] = []
        for item in found:
            if objection := self._objection(key, item, the_users):
                self.refused.setdefault(key, []).append(item)
                if item.origin.scope.trusted or repr(item.value) not in accepted:
                    self.report(item.origin, *objection)
                continue
            first = admitted[0] if admitted else item
            overruled = (
                first.origin.scope is Scope.MANAGED and item.origin.scope is not Scope.MANAGED
            )
            if overruled and _conflicts(key, item, first):
                self.report(item.origin, f"it is ignored, because of {first.origin}.")
            admitted.append(item)
        return admitted

    def _objection(self, key: str, item: Item, the_users: Item | None) -> tuple[str, str] | None:
        """Say why `item` does not count, with the fix. `the_users` is the highest trusted value."""
        rule, scope, value = KEYS[key], item.origin.scope, item.value
        if rule.unsupported and value != rule.default:
            return f"pinfold does not apply it: {rule.unsupported}.", ""
        if scope is Scope.MANAGED:
            return None
        if limit := self._limit(key, item):
            return f"it is ignored, because of {limit}.", ""
        if rule.looser(value, rule.default):
            if rule.who is Who.MANAGED:
                return "it is ignored: only managed settings can set it.", ""
            if rule.who is Who.GLOBAL and (scope is not Scope.USER or item.source.is_flag):
                return "it is ignored: only user and managed settings can set it.", ""
            if rule.who is Who.UNLOCKED and self.lock and scope is not Scope.USER:
                fix = "" if item.source.is_profile else "It would count in the user's settings."
                return f"it is ignored, because of {self.lock}.", fix
            if rule.who is Who.USER and not scope.trusted:
                outcome = "denied, not masked" if key.endswith(":mask") else "ignored"
                return f"it is {outcome}: a repository's file cannot set it.", _accepting(item)
        if not scope.trusted and the_users and _undoes(key, item, the_users):
            return f"it is ignored: it would undo {the_users.origin}.", _accepting(item)
        return None

    def _limit(self, key: str, item: Item) -> Origin | None:
        """Return the lock or the profile that rules out this opening, if one does."""
        rule, value = KEYS[key], item.value
        if key.startswith("permissions.allow:") and (
            only := self.managed("allowManagedPermissionRulesOnly", True)
        ):
            return only
        by_profile = self.profile and rule.opens in self.profile.closes
        strictest = rule.order and value == rule.order[0]
        if by_profile and not item.source.is_profile and not strictest:
            return self.profile_origin
        if not rule.looser(value, rule.default):
            return None
        if rule.opens in MANAGED_ONLY and (only := self.managed(MANAGED_ONLY[rule.opens], True)):
            return only
        if rule.opens != "hosts":
            return None
        mine = item.origin.scope.trusted and key != "pinfold.networkMode"
        if self.value(STRICT_ALLOWLIST) and not mine:
            return self.origin(STRICT_ALLOWLIST)
        if key.endswith("ProxyPort") and not mine:  # its proxy could lead to a denied host
            denials = (self.items(f"sandbox.network.{name}") for name in ("deniedDomains", "deny"))
            return next((d.origin for ds in denials for d in ds if d.origin.scope.trusted), None)
        return None


def _leaving(profile: str, chosen: Origin) -> str:
    if chosen.scope is Scope.MANAGED:
        return f"Only the administrator can lift the {profile} profile."
    if not chosen.file:  # a ticket's, or the command line's
        return f"This session keeps the {profile} profile. Ask the user to do this outside it."
    return f"To leave the {profile} profile, ask the user to run: pinfold enable --profile default"


def _conflicts(key: str, item: Item, other: Item) -> bool:
    """Whether the two give one key different single values. Lists and objects are joined."""
    single = not (item.listed or isinstance(item.value, dict) or KEYS[key].lowest)
    # `sandbox.enabled` switches Claude Code's own sandbox, so it is not pinfold's to judge.
    return single and item.value != other.value and key != "sandbox.enabled"


def _undoes(key: str, item: Item, the_users: Item) -> bool:
    """Whether a repository's value would loosen or replace what the user chose."""
    rule = KEYS[key]
    if not _conflicts(key, item, the_users):
        return False
    if the_users.origin.scope is Scope.MANAGED:
        return False  # that outranks it anyway, and is reported as such
    if rule.order:
        return rule.looser(item.value, the_users.value)
    return bool(the_users.value != rule.default)


def _accepting(item: Item) -> str:
    if item.source.is_profile:
        return "To accept it, choose that profile in your own settings."
    if item.origin.key == "pinfold.enabled":
        return "To accept it, run: pinfold disable"
    file = shlex.quote(item.origin.file)
    return f"To accept it, run: pinfold import {file} --only {item.origin.key}"
