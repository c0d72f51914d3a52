"""The file rules of a plan, as Seatbelt rules.

Which opening beats which denial is never restated here. Each pair is put to `FileRules`, and the
answer becomes an exception inside that denial's filter, so the order of the rules decides nothing.
"""

from __future__ import annotations

import stat
from collections.abc import Iterator

from sandbox_core.confine.macos.path_filters import Locate, PathFilters, floats, least_depth
from sandbox_core.confine.macos.sbpl import Filter, all_of, any_of, but, rule
from sandbox_core.confine.plan import Plan
from sandbox_core.policy.files import Effect, Match, PathRule
from sandbox_core.policy.patterns import PathPattern, fold, inside, lineage
from sandbox_core.policy.sparing import ANY_METADATA, OWN_DATA

# Seatbelt cannot compare the depths of two `**` matches, so each level below an opening is written
# out. Past this many, the denial holds.
LEVELS_COMPARED = 8
DIRECTORY = Filter("(vnode-type DIRECTORY)")
SYMLINK = Filter("(vnode-type SYMLINK)")
# Names and sizes stay visible, as on Linux: `ls -l` and `git status` look at every entry.
_READ = "file-read-data file-read-xattr file-clone process-exec*"
_WRITE = "file-write* file-link"


class FileProfile:
    def __init__(self, plan: Plan, locate: Locate) -> None:
        self._plan = plan
        self._files = plan.files
        self._paths = PathFilters(locate, plan.files.folding)
        self._openings = [one for one in plan.files.rules if one.effect.allows]
        self._roots = [one for one in self._openings if one.effect is Effect.ALLOW_WRITE]

    def rules(self) -> list[str]:
        hidden = [one for one in self._files.rules if one.effect is Effect.DENY_READ]
        locked = [
            one
            for one in self._files.rules
            if one.effect is Effect.DENY_WRITE and any(self._meet(one, r) for r in self._roots)
        ]
        links = sorted(self._plan.links)
        return [
            "(allow file-read* file-clone process-exec*)",
            "(deny file-link)",
            *rule(f"allow {_WRITE}", (self._covered(one, wide=False) for one in self._roots)),
            *rule(f"deny {_WRITE}", [*self._denied(locked), *map(self._paths.only, links)]),
            *rule(f"deny {_READ} {_WRITE}", self._denied(hidden)),
            '(allow file-read-data (literal "/"))',  # no program starts without it
            *rule("deny file-clone", [but(DIRECTORY, self._without_hidden_files(hidden))]),
            *self._pins(hidden, locked),
        ]

    def _denied(self, denials: list[PathRule]) -> list[Filter]:
        """Return filters for `denials`, writing those of one plain path together to save space."""
        plain, others = [], []
        for denial in denials:
            holding, pattern = self._holding(denial), denial.pattern
            if not pattern.parts and holding == self._paths.covering(pattern, True):
                plain.append(pattern.base)
            else:
                others.append(holding)
        return [*self._paths.several(plain, with_contents=True), *others]

    def _without_hidden_files(self, hidden: list[PathRule]) -> list[Filter]:
        """Return the writable folders whose subfolders may be cloned, as bun does from its cache.

        Seatbelt is asked about the folder alone, so a clone would bring a hidden file along.
        """
        clear = (r for r in self._roots if not any(self._meet(r, one) for one in hidden))
        return [self._paths.covering(root.pattern, False) for root in clear]

    def _pins(self, hidden: list[PathRule], locked: list[PathRule]) -> list[str]:
        """Keep the folders above a denied path from moving, since Seatbelt matches by name."""
        denied = [path for path in self._plan.places if not self._files.write(path).allowed]
        kept = {*denied, *self._plan.links, *(one.pattern.base for one in hidden + locked)}
        # A folder renamed into place would bring a protected name with it.
        unmade = {one.pattern.base for one in locked if one.binds_absent}
        # A link in place of a writable folder would open its target to the next session.
        roots = [self._paths.only(one.pattern.base) for one in self._roots if not one.pattern.parts]
        globbed = {one.pattern.base for one in hidden + locked if one.pattern.parts}
        return [
            *rule(
                "deny file-write-unlink",
                [*self._writable(_above(kept) | globbed), *(all_of(r, DIRECTORY) for r in roots)],
            ),
            *rule(
                "deny file-write-create",
                [*self._writable(_above(unmade)), *(all_of(r, SYMLINK) for r in roots)],
            ),
        ]

    def _writable(self, paths: set[str]) -> list[Filter]:
        writable = (path for path in sorted(paths) if self._files.write(path).allowed)
        return list(self._paths.several(writable, with_contents=False))

    def _covered(self, one: PathRule, wide: bool) -> Filter:
        return but(self._paths.covering(one.pattern, wide), self._exempt(one, not wide))

    def _exempt(self, one: PathRule, wide: bool) -> list[Filter]:
        """Return filters for the places inside a rule's pattern that the rule leaves alone."""
        if one.catch_all:
            return [*self._paths.together(one.unless, wide)]
        exempt = [self._paths.covering(place, wide) for place in one.unless]
        spared: list[Filter] = []
        if one.sparing and one.spares:
            spared += (self._paths.covering(p, wide) for p in one.sparing.patterns())
        if one.skips_metadata:
            spared.append(self._paths.followed_by(one.pattern.base, f"(/[^/]+)*{ANY_METADATA}"))
            spared += [self._paths.followed_by(one.git_dir, OWN_DATA)] if one.git_dir else []
        if spared:
            # A folder that the rule hides has no exceptions inside it.
            folders = (p for p, stamp in self._plan.places.items() if stamp.kind == stat.S_IFDIR)
            shut = (p for p in folders if any(rule == one for rule, _ in self._files.matches(p)))
            covered = [self._paths.covering(PathPattern(p), True) for p in shut]
            exempt.append(but(any_of(spared), covered))
        return exempt

    def _holding(self, denial: PathRule) -> Filter:
        """Return a filter for where `denial` applies and no opening beats it."""
        beaten = [
            but(winning, self._exempt(opening, wide=True))
            for opening in self._openings
            if self._meet(opening, denial)
            for winning in self._winning(opening, denial)
        ]
        return but(self._covered(denial, wide=True), beaten)

    def _winning(self, opening: PathRule, denial: PathRule) -> Iterator[Filter]:
        """Yield a filter for where `opening` matches deep enough to beat a matching `denial`."""
        # The margin is 0 if the opening wins a tie, and 1 if it has to match deeper.
        margins = [margin for margin in (0, 1) if self._beats((opening, 1 + margin), (denial, 1))]
        if not margins:
            return
        margin, paths = margins[0], self._paths
        opens, denies = opening.pattern, denial.pattern
        if not floats(opens):
            if least_depth(opens) >= least_depth(denies) + margin:
                too_deep = least_depth(opens) - margin + 1
                deeper = [paths.from_depth(denies, too_deep, True)] if floats(denies) else []
                yield but(paths.covering(opens, False), deeper)
        elif not floats(denies):
            yield paths.from_depth(opens, least_depth(denies) + margin, False)
        else:
            # From the file upwards: the first of the two patterns to match decides.
            winning = None
            for level in reversed(range(LEVELS_COMPARED + 1)):
                here, denied = paths.below(opens, level, False), paths.below(denies, level, True)
                if margin:
                    winning = but(any_of([here, winning]) if winning else here, [denied])
                else:
                    winning = any_of([here, but(winning, [denied])]) if winning else here
            assert winning
            yield winning

    def _beats(self, opening: Match, denial: Match) -> bool:
        pair = [opening, denial]
        return not self._files.hiders(pair) and not self._files.lockers(pair)

    def _meet(self, one: PathRule, other: PathRule) -> bool:
        """Whether the two rules can cover a common path, judging by their base folders."""
        first, second = one.pattern.base, other.pattern.base
        if other.catch_all and not other.touches(first):
            return False
        if self._files.folding:
            first, second = fold(first), fold(second)
        return inside(first, second) or inside(second, first)


def _above(paths: set[str]) -> set[str]:
    return {folder for path in paths for folder in lineage(path) if folder != path}
