"""Vetting allow rules: where their links lead, and whether they open what they name."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from sandbox_core.fs.links import Route, link_target, resolve
from sandbox_core.fs.observations import Observations
from sandbox_core.policy.decision import Problem
from sandbox_core.policy.files import Effect, FileRules, PathRule
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.patterns import PathPattern, inside, lineage, tilde


class Links:
    """Resolves links, but none that lies where the sandbox or the repository can put one."""

    def __init__(
        self, observations: Observations, writable: Iterable[PathRule], blank: FileRules
    ) -> None:
        self._observations = observations
        rules = (rule for rule in writable if rule.effect is Effect.ALLOW_WRITE)
        self._writable = blank.extended(self._followed(rule)[0] for rule in rules)

    def planted(self, path: str) -> str | None:
        """Return the first link on the way to `path` that a command could have made."""
        return next(filter(self._writable.matches, self._route(path).links), None)

    def real(self, path: str) -> str:
        return self._route(path).path

    def exists(self, real: str) -> bool:
        """Whether it exists. This looks from the top down, and so never inside an absent folder."""
        steps = reversed([*lineage(real)][:-1])
        return all(self._observations.see(link_target, step) is not None for step in steps)

    def is_writable(self, real: str) -> bool:
        """Whether some rule opens it for writing, whatever denies that."""
        return bool(self._writable.matches(real))

    def _route(self, path: str) -> Route:
        """Resolve `path` one observed step at a time, so that paths share their parents' steps."""
        return resolve(path, partial(self._observations.see, link_target))

    def resolved(
        self, rules: Iterable[PathRule], denials: FileRules, problems: list[Problem]
    ) -> Iterator[PathRule]:
        """Move each allow rule to its link's target, and report those behind a planted link."""
        for rule in rules:
            if link := self.planted(rule.pattern.base):
                problems.append(through_a_link(link, rule.origin))
                continue
            followed, links = self._followed(rule)
            yield followed
            # A link in a hidden folder has to show too, or the name leads nowhere.
            for link in links:
                if not denials.read(link).allowed:
                    yield replace(rule, effect=Effect.ALLOW_READ, pattern=PathPattern(link))

    def _followed(self, rule: PathRule) -> tuple[PathRule, tuple[str, ...]]:
        real, links, *_ = self._route(rule.pattern.base)
        return replace(rule, pattern=replace(rule.pattern, base=real)) if links else rule, links


def through_a_link(link: str, origin: Origin) -> Problem:
    message = f"it is ignored: {link} is a link that a command could have made."
    return Problem(message, origin, "Name the link's target instead.")


def held_back(
    rules: Iterable[PathRule], firm: FileRules, read_lock: Origin | None, problems: list[Problem]
) -> Iterator[PathRule]:
    """Keep an opening for writes from uncovering what it does not name outright.

    Nor may a permission rule uncover anything: among those, deny beats allow.
    """
    hidden = [rule.pattern for rule in firm.rules if rule.effect is Effect.DENY_READ]
    for rule in rules:
        base = rule.pattern.base
        locked = read_lock if rule.origin.scope is not Scope.MANAGED else None
        if locked or rule.origin.key == "permissions.allow":
            decision = firm.read(base)
            if not decision.allowed:
                why = f"it is hidden by {decision.origin}"
                why += f", and {locked} holds" if locked else ""
                problems.append(Problem(f"it is ignored: {why}.", rule.origin))
                continue
        if rule.effect is Effect.ALLOW_WRITE and rule.pattern.parts:
            near = (p for p in hidden if inside(p.base, base) or (p.parts and inside(base, p.base)))
            rule = replace(rule, unless=tuple(near))
        yield rule


def idle(rules: Sequence[PathRule], files: FileRules) -> Iterator[Problem]:
    """Report the allow rules that a denial beats at the very place that they name."""
    for rule in rules:
        if rule.pattern.parts:
            continue
        path, action = rule.pattern.base, "write" if rule.effect is Effect.ALLOW_WRITE else "read"
        decision = files.write(path) if action == "write" else files.read(path)
        if decision.allowed or decision.asks:
            continue
        fix = ""
        if rule.origin.scope is Scope.PROJECT and decision.grantable:
            shown = tilde(path, files.home)
            word = "~/" + shlex.quote(shown[2:]) if shown.startswith("~/") else shlex.quote(path)
            fix = f"To accept it, run: pinfold allow {action} --save {word}"
        yield Problem(f"it opens nothing, because of {decision.origin}.", rule.origin, fix)
