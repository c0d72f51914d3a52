"""Compares the rules with the disk: which of the paths they name exist, and where links lead."""

from __future__ import annotations

import errno
import os
import stat
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from sandbox_core.fs.faults import DiskFault, raise_if_fault
from sandbox_core.fs.lookup import Lookup
from sandbox_core.fs.nearest import NearestSearch
from sandbox_core.fs.remote_mounts import MountInfo, mounts
from sandbox_core.fs.stamps import Stamp
from sandbox_core.fs.tree import Forest
from sandbox_core.fs.watcher import Watcher
from sandbox_core.host.home_entries import SYSTEM
from sandbox_core.policy.decision import Problem
from sandbox_core.policy.files import Effect, FileRules, PathRule
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.patterns import ANY_DEPTH, PathPattern, depth_of, inside, join, lineage

_CLOSED = Origin(Scope.DEFAULT, "folders that cannot be listed, until `chmod u+rx` opens them")
_EVERYWHERE = "is matched in the home and the writable folders, not on the whole disk."


@dataclass(frozen=True)
class Findings:
    """What a survey found.

    `files` has the given rules, and more for the target of each denied link and for each folder
    that cannot be read. `places`, `links` and `restamped` are as in `Plan`.
    """

    files: FileRules
    places: dict[str, Stamp]
    links: frozenset[str]
    problems: tuple[Problem, ...]
    restamped: Mapping[str, Stamp]


class RuleSurvey:
    """Surveys the disk for one session, and repeats only what a change calls for."""

    def __init__(self, watcher: Watcher, near: str = "/", index: str = "") -> None:
        """A search of the home begins in the folder `near`, and `index` is as for NearestSearch."""
        self._watcher, self._near = watcher, near
        self._nearest = NearestSearch(watcher, index)
        self.forest = Forest(watcher)
        self._lookup = Lookup()
        self._watched: set[str] = set()
        self._noticed = False
        self._inputs: object = None
        self._findings: Findings | None = None

    @property
    def stale(self) -> bool:
        """Whether the watcher has reported something that the next `take` must see."""
        return self._noticed or self.forest.stale or self._nearest.stale

    def has_news(self) -> bool:
        """Whether the next `take` would differ, by what the watcher has reported."""
        if self._nearest.stale and self._nearest.refresh():
            self._noticed, self._inputs = True, None
        return self._noticed or self.forest.has_news()

    def notice(self, folder: str, name: str, is_folder: bool) -> None:
        self._noticed |= not name or join(folder, name) in self._lookup.seen

    def take(
        self,
        files: FileRules,
        also: tuple[PathPattern, ...] = (),
        faults: Mapping[str, str] | None = None,
    ) -> Findings:
        """Return the findings, as the same object while nothing changes. Drain the watcher first.

        `also` has more patterns whose matches are wanted. `faults` has the folders that another
        walk could not read, with the cause.
        """
        self._noticed = False
        # The inputs are forgotten until the end, so that an error is followed by a whole new look.
        inputs, before, self._inputs = (files, also, faults), self._inputs, None
        grown = self.forest.refresh() | self._nearest.refresh()
        changes = None if grown or before != inputs else self._lookup.changes()
        if self._findings is None or changes is None:
            self._findings = self._look(files, also, faults or {})
            self._watch()
        elif news := {p: stamp for p, stamp in changes.items() if p in self._findings.places}:
            self._findings = replace(self._findings, restamped={**self._findings.restamped, **news})
        self._inputs = inputs
        return self._findings

    def _look(
        self, files: FileRules, also: tuple[PathPattern, ...], faults: Mapping[str, str]
    ) -> Findings:
        self._lookup = lookup = Lookup()
        aliases = Aliases()
        links: set[str] = set()
        derived: list[PathRule] = []
        for rule in files.rules:
            if not rule.effect.allows:
                target, way, *_ = lookup.resolve(rule.pattern.base)
                links.update(() if _hides_from_tools_only(rule) else way)
                derived += [_moved(rule, rule.pattern.base, target)] if way else []
                elsewhere = (_moved(rule, rule.pattern.base, name) for name in aliases.of(target))
                derived += (replace(moved, binds_absent=False, holds=False) for moved in elsewhere)
        rules = [
            rule
            for rule in (*files.rules, *derived)
            if not rule.tools_only or _hides_from_tools_only(rule)  # Grep has to skip those.
        ]
        patterns = {pattern for rule in rules for pattern in _to_match(rule)} | {*also}
        places = self._match(patterns, files) | self._search(files)
        for link in [path for path, stamp in places.items() if stamp.kind == stat.S_IFLNK]:
            for rule in _wildcards_naming(link, files.extended(derived) if derived else files):
                target, way, *_ = lookup.resolve(link)
                # Any command can make such a link, and must not hide the project with it.
                if not inside(link, target) and _follows(rule, target, files):
                    spared = rule.tools_only or bool(rule.spared_as(link, files.folding))
                    links.update(() if spared else way)
                    followed = replace(rule, pattern=PathPattern(target), binds_absent=False)
                    if rule.catch_all:
                        below = (p for p in _opened(files) if inside(p.base, target))
                        followed = replace(followed, unless=tuple(dict.fromkeys(below)))
                    derived.append(replace(followed, sparing=None, tools_only=spared))
        literals = {p.base for p in (*patterns, *(r.pattern for r in derived)) if not p.parts}
        places.update((path, stamp) for path in literals | links if (stamp := lookup.stamp(path)))
        problems = [Problem(_EVERYWHERE, r.origin) for r in rules if _everywhere(r.pattern)]
        shut = [
            *_closed_rules(lookup.closed | self.forest.closed, problems),
            *_fault_rules({**faults, **self.forest.faults, **lookup.faults}, rules, problems),
        ]
        folders = (rule.pattern.base for rule in shut)
        places.update((path, stamp) for path in folders if (stamp := lookup.stamp(path)))
        files = self._with(files, derived + shut)
        return Findings(files, places, frozenset(links), tuple(problems), {})

    def _with(self, files: FileRules, derived: list[PathRule]) -> FileRules:
        """Extend `files`. An equal earlier object is reused, since others cache by its identity."""
        extended = files.extended(derived)
        earlier = self._findings.files if self._findings else extended
        return earlier if earlier.rules == extended.rules else extended

    def _match(self, patterns: Iterable[PathPattern], files: FileRules) -> dict[str, Stamp]:
        """The existing paths that the patterns with wildcards match."""
        wanted: dict[str, set[tuple[str, ...]]] = defaultdict(set)
        for pattern in patterns:
            bases = {files.home, *files.write_roots()} if _everywhere(pattern) else {pattern.base}
            for base in bases if pattern.parts else ():
                if (stamp := self._lookup.stamp(base)) and stamp.kind == stat.S_IFDIR:
                    wanted[base].add((pattern.folded() if files.folding else pattern).parts)
        self.forest.follow(
            {base: frozenset(parts) for base, parts in wanted.items()}, files.folding
        )
        return self.forest.matches()

    def _search(self, files: FileRules) -> dict[str, Stamp]:
        """The existing paths, as far as they are known, that a denial too wide to walk matches."""
        rules = [*filter(_is_too_wide, files.rules)]
        bases = [rule.pattern.base for rule in rules]
        near = [self._near for rule in rules if rule.pattern.base in lineage(self._near)]
        starts = [*dict.fromkeys((*near, *bases))]
        if sys.platform == "darwin":  # Seatbelt needs no matches, and macOS asks before a listing.
            starts = [start for start in starts if start != files.home]
        skipped = frozenset(p.base for rule in rules for p in rule.unless if not p.parts)
        name = rules[0].pattern.parts[-1] if rules else ""
        self._nearest.follow(tuple(starts), name, skipped, files.home)
        return self._nearest.matches

    def _watch(self) -> None:
        folders = {os.path.dirname(path) for path in self._lookup.examined}
        for folder in self._watched - folders:
            self._watcher.unwatch(folder, self)
        for folder in folders:  # This only brings news sooner, since `take` looks at them anyway.
            self._watcher.watch(folder, self)
        # Something may have appeared in a new folder before its watch began.
        self._noticed |= bool(folders - self._watched)
        self._watched = folders


def _hides_from_tools_only(rule: PathRule) -> bool:
    return rule.tools_only and rule.effect is Effect.DENY_READ


def _is_too_wide(rule: PathRule) -> bool:
    return rule.catch_all and ANY_DEPTH in rule.pattern.parts


def _to_match(rule: PathRule) -> Iterator[PathPattern]:
    """The patterns of a rule whose matches a walk or a single look has to find."""
    if _is_too_wide(rule):  # Its exceptions only keep a match from being hidden.
        return
    yield rule.pattern
    # An exception that the rule's own wildcard matches is found with the others.
    yield from (p for p in rule.unless if p.parts or not rule.pattern.names(p.base))


def _opened(files: FileRules) -> Iterator[PathPattern]:
    """The places that a rule opens, or that a catch-all denial leaves open or judges by entry."""
    for rule in files.rules:
        if rule.effect.allows:
            yield rule.pattern
        elif rule.catch_all:
            yield from (pattern for pattern in rule.unless if not pattern.parts)


def _follows(rule: PathRule, target: str, files: FileRules) -> bool:
    """Whether a denial that names a link binds its target too.

    A default one for the home does not where that is needed: ~/.bash_history is often a link to
    /dev/null, and ~/.config/nvim one into the project.
    """
    of_the_home = rule.catch_all or rule.pattern.base == files.home
    if not (of_the_home and rule.origin.scope is Scope.DEFAULT):
        return True
    needed = (*SYSTEM, *(p.base for p in _opened(files) if not inside(files.home, p.base)))
    holds_a_project = any(inside(root, target) for root in files.write_roots())
    return not (holds_a_project or any(inside(target, folder) for folder in needed))


def _everywhere(pattern: PathPattern) -> bool:
    return pattern.base == "/" and pattern.parts[:1] == (ANY_DEPTH,)


def _moved(rule: PathRule, old: str, new: str) -> PathRule:
    """`rule`, with what it says of the folder `old` said of `new` instead."""

    def move(pattern: PathPattern) -> PathPattern:
        below = os.path.normpath(join(new, pattern.base[len(old) + 1 :]))
        return replace(pattern, base=below) if inside(pattern.base, old) else pattern

    return replace(rule, pattern=move(rule.pattern), unless=tuple(map(move, rule.unless)))


def _wildcards_naming(path: str, files: FileRules) -> Iterator[PathRule]:
    """The denials with a wildcard that match `path` itself, and that nothing overrides."""
    matches = files.matches(path)
    holding = files.hiders(matches) + files.lockers(matches)
    for rule, depth in matches:
        if rule.pattern.parts and depth == depth_of(path) and rule in holding:
            yield rule


def _closed_rules(folders: set[str], problems: list[Problem]) -> Iterator[PathRule]:
    """Hide each folder that cannot be listed. It may hold a match, and a command could open it."""
    for folder in sorted(folders):
        try:
            if os.lstat(folder).st_uid == os.geteuid() or os.access(folder, os.X_OK):
                yield PathRule(Effect.DENY_READ, PathPattern(folder), _CLOSED, binds_absent=False)
        except OSError as error:
            raise_if_fault(error, folder)
            if error.errno == errno.ENAMETOOLONG:
                message = f"{folder[:200]}... lies too deep to be searched or covered."
                problems.append(Problem(message, fix="Rules with wildcards do not hold in it."))


def _fault_rules(
    faults: Mapping[str, str], rules: list[PathRule], problems: list[Problem]
) -> Iterator[PathRule]:
    """Hide each folder that gave an error. Nothing is known of it, so no setting opens it."""
    needed = [
        rule.pattern.base
        for rule in rules
        if rule.effect.allows and rule.origin.scope in (Scope.BUILTIN, Scope.DEFAULT)
    ]
    for folder, cause in sorted(faults.items()):
        if any(inside(path, folder) for path in needed):  # That path would stay open, unchecked.
            raise DiskFault(folder, cause)
        way_out = "It opens again when it can be read."
        origin = Origin(Scope.BUILTIN, f"a folder that cannot be read ({cause})", way_out=way_out)
        problems.append(Problem(f"{folder} is shut: it cannot be read ({cause}).", fix=way_out))
        yield PathRule(Effect.DENY_READ, PathPattern(folder), origin, binds_absent=False)


class Aliases:
    """Finds a folder's other names: a bind mount, a mounted btrfs root, WSL's /mnt/wslg/distro."""

    def __init__(self) -> None:
        self._at = mounts()
        self._of: dict[str, list[MountInfo]] = defaultdict(list)
        for mount in self._at.values():
            self._of[mount.device].append(mount)

    def of(self, path: str) -> list[str]:
        """The other paths that lead to all of `path`, which holds no link."""
        own = self._holding(path)
        if own is None or len(self._of[own.device]) == 1:
            return []
        inner = _rebased(path, own.point, own.root)
        showing = (mount for mount in self._of[own.device] if inside(inner, mount.root))
        names = ((mount, _rebased(inner, mount.root, mount.point)) for mount in showing)
        return [name for mount, name in names if name != path and self._holding(name) is mount]

    def _holding(self, path: str) -> MountInfo | None:
        return next((self._at[name] for name in lineage(path) if name in self._at), None)


def _rebased(path: str, old: str, new: str) -> str:
    rest = path[len(old) :].strip("/")
    return join(new, rest) if rest else new
