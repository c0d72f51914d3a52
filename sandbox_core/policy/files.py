"""Which paths may be read and written."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from typing import Literal

from sandbox_core.policy.decision import Decision
from sandbox_core.policy.grants import how_to_ask
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.patterns import PathPattern, depth_of, escape, fold, inside, lineage, tilde
from sandbox_core.policy.sparing import METADATA, Sparing, is_metadata
from sandbox_core.policy.tool_names import ToolNames


class Effect(str, Enum):
    ALLOW_READ = "allowRead"
    ALLOW_WRITE = "allowWrite"  # opens for reading too
    DENY_READ = "denyRead"  # shuts for writing too
    DENY_WRITE = "denyWrite"

    @property
    def allows(self) -> bool:
        return self in (Effect.ALLOW_READ, Effect.ALLOW_WRITE)


@dataclass(frozen=True)
class PathRule:
    """One rule on paths. A DENY_WRITE rule of BUILTIN scope is a protected path."""

    effect: Effect
    pattern: PathPattern
    origin: Origin
    unless: tuple[PathPattern, ...] = ()  # places inside a denial that it leaves alone
    asks: bool = False  # a denial that only waits for the user's yes
    binds_absent: bool = True  # also shuts a name that does not exist, even where no broker runs
    holds: bool = False  # a command's write goes to a copy, until the user accepts it
    tools_only: bool = False  # opens or shuts a place for the file tools, never for commands
    unless_tool: tuple[PathPattern, ...] = ()  # as `unless`, for the file tools alone
    # A Read() or an Edit() rule has this, to say where it does not bind commands.
    sparing: Sparing | None = None
    spares: bool = False  # `for_commands` sets this, which puts `sparing` in force.
    git_dir: str = ""  # the project's git folder, if that has a name other than `.git`
    # A denial of all that no list opens. It has many exceptions, and may name much that is absent.
    catch_all: bool = False

    def __hash__(self) -> int:
        """Hash only a few fields, since each joining of two lists of rules hashes them all."""
        return hash((self.pattern.base, self.pattern.parts, self.origin.text))

    @cached_property
    def skips_metadata(self) -> bool:
        """Whether this is a denial whose wildcards do not reach into a repository's own data.

        `logs` and `build` are also the names of git's reflogs and of branches, and git takes a
        branch that it cannot read for one that does not exist.
        """
        parts = self.pattern.parts
        is_own = self.origin.scope is Scope.BUILTIN or self.catch_all
        is_written = not (self.effect.allows or is_own)
        return is_written and len(parts) > 1 and not any(p.rstrip("*") in METADATA for p in parts)

    def touches(self, folder: str) -> bool:
        """Whether the rule could apply to `folder`, or to something below it."""
        pattern = self.pattern
        is_near = pattern.depth(folder) is not None or pattern.reaches_into(folder)
        return is_near and not any(inside(folder, p.base) for p in self.unless if not p.parts)

    def spared_as(self, path: str, folding: bool) -> str | None:
        """Say as what `path` is left to commands, if it is. Nothing in a hidden folder is."""
        if self.sparing is None:
            return None
        if self.tools_only:
            return self.sparing.kind_of_all(self.pattern)
        pattern = self.pattern.folded() if folding else self.pattern
        named = pattern.outermost(fold(path) if folding else path)
        return named and self.sparing.kind_of("/".join(path.split("/")[: depth_of(named) + 1]))


@dataclass(frozen=True)
class NamedPaths(PathPattern):
    """The paths below `base` that `tool_names` finds. Its `parts` are only for people to read.

    It is for a rule that binds only the file tools, since no backend could match it.
    """

    tool_names: ToolNames = field(default_factory=ToolNames)

    @cached_property
    def needle(self) -> str:
        return ""

    def folded(self) -> PathPattern:
        names, *places, _ = self.tool_names.fields
        projects, spared, ruled = (map(fold, paths) for paths in places)
        folding = ToolNames(names, projects, spared, ruled, folding=True)
        return NamedPaths(fold(self.base), self.parts, folding)

    def depth(self, path: str) -> int | None:
        root = self.tool_names.root_of(path)
        return depth_of(root) if root else None


Match = tuple[PathRule, int]  # The number is the depth of the path at which the rule matched.


def overrides(allow: Match, deny: Match) -> bool:
    """Whether an opening beats a read denial, given the depth at which each one matched."""
    (opening, opening_depth), (denial, denial_depth) = allow, deny
    by, of = opening.origin.scope, denial.origin.scope
    # Scopes decide first. A grant answers an `ask` rule, and a default opens only what is deeper.
    if denial.asks and by is Scope.GRANT:
        return opening_depth >= denial_depth
    if by in (Scope.BUILTIN, Scope.DEFAULT):
        return opening_depth > denial_depth
    # Nothing opens a built-in denial, and a repository cannot open the user's.
    if of is Scope.BUILTIN or (of.trusted and not by.trusted):
        return False
    if of is Scope.MANAGED and by not in (Scope.USER, Scope.MANAGED):
        return False
    # Then the deeper match wins, and at the same depth the more precise pattern.
    if opening_depth != denial_depth:
        return opening_depth > denial_depth
    if of is Scope.MANAGED and by is not Scope.MANAGED:
        return False
    if of is Scope.DEFAULT:
        return not opening.pattern.parts  # a store opens by name, not by `~/*`
    if opening.pattern.precision != denial.pattern.precision:
        return opening.pattern.precision > denial.pattern.precision
    return by is Scope.GRANT or (by is Scope.LOCAL and of is not Scope.LOCAL)


class FileRules:
    """Judges absolute paths that hold no link. `folding` is for volumes that ignore case."""

    def __init__(self, rules: Iterable[PathRule], home: str, folding: bool = False) -> None:
        self.rules = tuple(dict.fromkeys(rules))
        self.home = home
        self.folding = folding
        self._by_base: dict[str, list[tuple[str, PathPattern, PathRule]]] = defaultdict(list)
        for rule in self.rules:
            pattern = self._spelled(rule.pattern)
            needle = pattern.needle if pattern.parts else ""
            self._by_base[pattern.base].append((needle, pattern, rule))
        self._for_commands: FileRules | None = None

    def extended(self, rules: Iterable[PathRule]) -> FileRules:
        more = tuple(rules)
        return FileRules((*self.rules, *more), self.home, self.folding) if more else self

    def for_commands(self) -> FileRules:
        """Return the rules as they bind commands, without what is only for the file tools."""
        if self._for_commands:
            return self._for_commands
        rules = (
            replace(rule, unless_tool=(), spares=bool(rule.sparing))
            if rule.unless_tool or rule.sparing
            else rule
            for rule in self.rules
            if not rule.tools_only
        )
        self._for_commands = FileRules(rules, self.home, self.folding)
        return self._for_commands

    def tool_names(self) -> ToolNames:
        """The names at which the file tools have to ask, and at which a broker holds writes."""
        patterns = (rule.pattern for rule in self.rules)
        return next((p.tool_names for p in patterns if isinstance(p, NamedPaths)), ToolNames())

    def write_roots(self) -> list[str]:
        """The outermost folders and files in which commands may write."""
        opening = (r for r in self.rules if r.effect is Effect.ALLOW_WRITE and not r.tools_only)
        bases = {rule.pattern.base for rule in opening}
        return sorted(base for base in bases if len(bases.intersection(lineage(base))) == 1)

    def matches(self, path: str) -> list[Match]:
        """Every rule that covers `path`, with the depth at which it does."""
        given, path = path, fold(path) if self.folding else path
        found = []
        for base in lineage(path):
            for needle, pattern, rule in self._by_base.get(base, ()):
                if needle not in path:
                    continue
                depth = pattern.depth(path) if pattern.parts else depth_of(base)
                if depth is not None and rule.skips_metadata:
                    depth = self._depth_outside_metadata(rule, path, depth)
                if depth is None or self._excepted(rule, path):
                    continue
                if not (rule.spares and rule.spared_as(given, self.folding)):
                    found.append((rule, depth))
        return found

    def hiders(self, matches: list[Match]) -> list[PathRule]:
        """Return the read denials among `matches` that no opening beats."""
        openings = [match for match in matches if match[0].effect.allows]
        return [
            match[0]
            for match in matches
            if match[0].effect is Effect.DENY_READ
            and not any(overrides(opening, match) for opening in openings)
        ]

    def lockers(self, matches: list[Match]) -> list[PathRule]:
        """Return the write denials among `matches`, less the `ask` rules that a grant answers."""
        grants = [
            match
            for match in matches
            if match[0].effect is Effect.ALLOW_WRITE and match[0].origin.scope is Scope.GRANT
        ]
        return [
            rule
            for rule, depth in matches
            if rule.effect is Effect.DENY_WRITE
            and not (rule.asks and any(granted >= depth for _, granted in grants))
        ]

    def access(self, path: str) -> Literal["hide", "read", "write"]:
        """Answer as `read` and `write` do, without the cost of wording a Decision."""
        matches = self.matches(path)
        if self.hiders(matches):
            return "hide"
        opened = any(rule.effect is Effect.ALLOW_WRITE for rule, _ in matches)
        return "write" if opened and not self.lockers(matches) else "read"

    def lists_as_empty(self, folder: str) -> bool:
        """Whether a hidden `folder` should look empty, since an error would stop a tool's walk.

        That is so where a setting hides it in a writable place. Listing any other gives an error.
        """
        matches = self.matches(folder)
        opened = any(rule.effect is Effect.ALLOW_WRITE for rule, _ in matches)
        origins = (rule.origin for rule in self.hiders(matches))
        return opened and any(each.key and each.scope is not Scope.BUILTIN for each in origins)

    def held_root(self, path: str) -> str | None:
        """The outermost path around `path` whose writes are held, if nothing else denies them.

        A masked file's are held only in a copy of its own, which has stand-ins.
        """
        matches = self.matches(path)
        hiders = self.hiders(matches)
        denials = self.lockers(matches) + hiders
        opened = any(rule.effect is Effect.ALLOW_WRITE for rule, _ in matches)
        if not (opened and denials and all(rule.holds for rule in denials)):
            return None
        depth = min(depth for rule, depth in matches if rule in denials)
        root = "/".join(path.split("/")[: depth + 1])
        return None if hiders and root != path else root

    def is_only_masked(self, path: str) -> bool:
        """Whether `path` is a masked file that commands could write, were it not for its mask."""
        matches = self.matches(path)
        is_unlocked = self.hiders(matches) and not self.lockers(matches)
        return bool(is_unlocked) and self.held_root(path) == path

    def read(self, path: str) -> Decision:
        if hiders := self.hiders(self.matches(path)):
            return self._denied("read", path, hiders)
        return Decision(True, "read", tilde(path, self.home), "no rule hides it")

    def write(self, path: str) -> Decision:
        matches = self.matches(path)
        opening = next((rule for rule, _ in matches if rule.effect is Effect.ALLOW_WRITE), None)
        denials = self.lockers(matches) + self.hiders(matches)
        # Where nothing is writable anyway, a catch-all denial is not the reason to give.
        if denials and (opening or not all(rule.catch_all for rule in denials)):
            return self._denied("write", path, denials)
        subject = tilde(path, self.home)
        if opening:
            return Decision(True, "write", subject, "it is in a writable place", opening.origin)
        reason = "it is outside the writable folders"
        fixes = self.grant_fixes("write", path)
        return Decision(False, "write", subject, reason, fixes=fixes, grantable=True)

    def grant_fixes(self, action: str, path: str, makes: str = "") -> tuple[str, ...]:
        """Return the lines that say how to open `path`, for the session and for good."""
        shown = tilde(path, self.home)
        entry = json.dumps(escape(shown), ensure_ascii=False)
        return (
            f"To allow it, run: {how_to_ask(action, path, self.home, makes)}",
            f"To keep it, add {entry} to sandbox.filesystem.allow{action.title()}.",
        )

    def _denied(self, action: str, path: str, denials: list[PathRule]) -> Decision:
        firm = [rule for rule in denials if not _yields_to_a_grant(rule)]
        rule = min(firm or denials, key=_rank)
        hidden = rule.effect is Effect.DENY_READ
        reason = "it is hidden" if hidden else "it is write-protected"
        decision = Decision(False, action, tilde(path, self.home), reason, rule.origin)
        if not firm:
            fixes = self.grant_fixes(action, path)
            return replace(decision, fixes=fixes, grantable=True, asks=rule.asks)
        return replace(decision, fixes=(rule.origin.how_to_lift,))

    def _depth_outside_metadata(self, rule: PathRule, path: str, depth: int | None) -> int | None:
        """The deepest match, from `depth` upwards, that is not itself a repository's data."""
        pattern, names = self._spelled(rule.pattern), path.split("/")
        git_dir = fold(rule.git_dir) if self.folding else rule.git_dir
        while depth is not None:
            if not is_metadata("/".join(names[: depth + 1]), pattern.base, git_dir):
                break
            depth = pattern.depth("/".join(names[:depth]))
        return depth

    def _spelled(self, pattern: PathPattern) -> PathPattern:
        return pattern.folded() if self.folding else pattern

    def _excepted(self, rule: PathRule, path: str) -> bool:
        places = rule.unless + rule.unless_tool
        return bool(places) and any(self._spelled(p).depth(path) is not None for p in places)


def _rank(rule: PathRule) -> tuple[bool, bool, bool]:
    """Sorts first the denial that best explains a refusal."""
    return rule.origin.scope is not Scope.BUILTIN, rule.asks, rule.catch_all


def _yields_to_a_grant(rule: PathRule) -> bool:
    locked = rule.origin.scope in (Scope.BUILTIN, Scope.MANAGED)
    return rule.asks or (rule.effect is Effect.DENY_READ and not locked)
