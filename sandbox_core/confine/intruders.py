"""Protected names that came into being while commands ran. No mount can cover an absent name."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable

from sandbox_core.confine.survey import Findings
from sandbox_core.policy.files import Effect, FileRules, PathRule
from sandbox_core.policy.origin import Scope
from sandbox_core.policy.patterns import depth_of, inside

# No command can remove a protected file. One that is back this soon was saved by the user's editor.
_SAVING_SECONDS = 2.0


class Intruders:
    """One that is `harmless` stays, and is looked at again for as long as a job could change it."""

    def __init__(self, harmless: Callable[[str], bool]) -> None:
        self._harmless = harmless
        self._spared: set[str] = set()
        self._before: Findings | None = None
        self._pending: dict[str, PathRule] = {}
        self._left: dict[str, float] = {}

    def find(self, now: Findings, commands_ran: bool) -> dict[str, PathRule]:
        """Each one with the rule that it breaks. It is reported until it is gone."""
        before, self._before = self._before, now
        settled = set() if commands_ran else self._spared
        found = {
            p: rule for p, rule in self._pending.items() if p in now.places and p not in settled
        }
        if before and now is not before and now.places.keys() != before.places.keys():
            clock = time.monotonic()
            gone = before.places.keys() - now.places.keys() - self._pending.keys()
            self._left = {p: at for p, at in self._left.items() if clock - at < _SAVING_SECONDS}
            self._left.update(dict.fromkeys(gone, clock))
            # With the same stamp, it is a file whose folder the user has renamed.
            moved = {before.places[path] for path in gone}
            new = now.places.keys() - before.places.keys() - self._left.keys()
            for path in new if commands_ran else ():
                rules = _broken(path, before.files, path in now.links)
                rule = next((rule for rule in rules if rule in now.files.rules), None)
                if rule and now.places[path] not in moved and _denied(path, rule, now.files):
                    found[path] = rule
        self._pending = found
        self._spared = set(filter(self._harmless, found))
        return {path: rule for path, rule in found.items() if path not in self._spared}


def _broken(path: str, files: FileRules, is_link: bool) -> Iterable[PathRule]:
    """The evicting rules that named `path`, or that a link there would lead elsewhere."""
    if files.access(os.path.dirname(path)) != "write":
        return []
    named = [rule for rule, depth in files.matches(path) if depth == depth_of(path)]
    led = [rule for rule in files.rules if inside(rule.pattern.base, path)] if is_link else []
    return filter(_evicts, (*named, *led))


def _evicts(rule: PathRule) -> bool:
    # A secret that the user adds is only hidden. But a key store can also make ssh run a program.
    store = rule.effect is Effect.DENY_READ and rule.origin.scope in (Scope.BUILTIN, Scope.DEFAULT)
    return rule.evicts and (store or rule.effect is Effect.DENY_WRITE)


def _denied(path: str, rule: PathRule, files: FileRules) -> bool:
    return files.access(rule.pattern.base if inside(rule.pattern.base, path) else path) != "write"
