"""Path patterns as Seatbelt filters, which have to match each name as it is spelled on disk."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import combinations_with_replacement
from math import comb

from sandbox_core.confine.macos import name_regexes
from sandbox_core.confine.macos.sbpl import MAX_STRING_BYTES, Filter, TooComplex, any_of, where
from sandbox_core.policy.patterns import ANY_DEPTH, PathPattern, depth_of, fold, inside, join

MAX_VARIANTS = 200
_NAME = "/[^/]+"  # and never a dot, which may not match a newline

# It splits a path into its start, which can have only one spelling, and the names after that.
Locate = Callable[[str], tuple[str, tuple[str, ...]]]

_Listing = dict[str, list[os.DirEntry[str]]]


def least_depth(pattern: PathPattern) -> int:
    return depth_of(pattern.base) + sum(part != ANY_DEPTH for part in pattern.parts)


def floats(pattern: PathPattern) -> bool:
    """Whether it can match at more than one depth."""
    return ANY_DEPTH in pattern.parts


class PathFilters:
    """Writes filters that match every spelling in which Seatbelt could see a path.

    Seatbelt sees an existing name as it is on disk, and a new one as the command spelled it. Where
    a filter cannot be exact, `wide` makes it match too much and not too little.
    """

    def __init__(self, locate: Locate, folding: bool) -> None:
        self._locate = locate
        self._folding = folding

    def only(self, path: str) -> Filter:
        """Match the path itself, and nothing inside it."""
        if (plain := self._plain(path)) is not None:
            return where("literal", plain)
        return self._regex(PathPattern(path), False, "$")

    def several(self, paths: Iterable[str], *, with_contents: bool) -> Iterator[Filter]:
        """Match each path as `covering` or `only` does. New names in a folder share a filter."""
        unsettled: dict[str, list[str]] = defaultdict(list)
        for path in dict.fromkeys(paths):
            # Made in any case, since it names the rule that is too long.
            alone = self.covering(PathPattern(path), True) if with_contents else self.only(path)
            existing, absent = self._locate(path)
            if absent and self._folding:
                unsettled[existing].append("/".join(name_regexes.name(n, True) for n in absent))
            else:
                yield alone
        for folder, names in unsettled.items():
            start = f"^{name_regexes.exact(folder.rstrip('/'))}/"
            yield from _alternatives(start, names, "(/|$)" if with_contents else "$")

    def covering(self, pattern: PathPattern, wide: bool) -> Filter:
        """Match what the pattern names, and everything inside that."""
        if not pattern.parts and (plain := self._plain(pattern.base)) is not None:
            return where("subpath", plain)
        return self._regex(pattern, wide, "(/|$)")

    def together(self, patterns: Iterable[PathPattern], wide: bool) -> Iterator[Filter]:
        """Match as `covering` does. Patterns that differ only in their last part share a filter."""
        last_parts: dict[PathPattern, list[str]] = defaultdict(list)
        for pattern in patterns:
            if pattern.parts:
                name = name_regexes.glob(pattern.parts[-1], self._folding, wide)
                last_parts[PathPattern(pattern.base, pattern.parts[:-1])].append(name)
            else:
                yield self.covering(pattern, wide)
        for folders, names in last_parts.items():
            yield self._regex(folders, wide, f"/{name_regexes.either(names)}(/|$)")

    def at_any_depth(self, folder: str, names: Iterable[str], end: str) -> Iterator[Filter]:
        """Match the expressions `names` anywhere below `folder`, where `end` follows them."""
        existing, absent = self._locate(folder)
        start = name_regexes.exact(existing.rstrip("/"))
        start += "".join("/" + name_regexes.name(name, self._folding) for name in absent)
        return _alternatives(f"^{start}({_NAME})*/", list(names), end)

    def from_depth(self, pattern: PathPattern, depth: int, wide: bool) -> Filter:
        """Match as `covering` does, but only where the pattern ends at `depth` or deeper."""
        gaps = [at for at, part in enumerate(pattern.parts) if part == ANY_DEPTH]
        missing = max(depth - least_depth(pattern), 0)
        if comb(len(gaps) + missing - 1, missing) > MAX_VARIANTS:
            raise TooComplex(str(pattern))
        variants = []
        for filled in combinations_with_replacement(gaps, missing):
            parts: list[str] = []
            for at, part in enumerate(pattern.parts):
                parts += [*["*"] * filled.count(at), part]
            variants.append(self.covering(PathPattern(pattern.base, tuple(parts)), wide))
        return any_of(variants)

    def below(self, pattern: PathPattern, levels: int, wide: bool) -> Filter:
        """Match what lies exactly `levels` below something that the pattern names."""
        return self._regex(pattern, wide, _NAME * levels + "$")

    def followed_by(self, folder: str, expression: str) -> Filter:
        """The paths that go on from `folder` as a regular expression says."""
        return self._regex(PathPattern(folder), False, expression)

    def _plain(self, path: str) -> str | None:
        """`path` in the only spelling that Seatbelt can see, if there is just one."""
        existing, absent = self._locate(path)
        if absent and self._folding:
            return None
        return join(existing, "/".join(absent)) if absent else existing

    def _regex(self, pattern: PathPattern, wide: bool, end: str) -> Filter:
        existing, absent = self._locate(pattern.base)
        try:
            pieces = ["^", name_regexes.exact(existing.rstrip("/"))]
            pieces += ("/" + name_regexes.name(name, self._folding) for name in absent)
            pieces += (
                f"({_NAME})*"
                if part == ANY_DEPTH
                else "/" + name_regexes.glob(part, self._folding, wide)
                for part in pattern.parts
            )
            return where("regex", "".join(pieces) + end)
        except TooComplex:
            raise TooComplex(str(pattern)) from None


def _alternatives(start: str, names: list[str], end: str) -> Iterator[Filter]:
    """Match any of `names`, in as few expressions as the limit on a string allows."""

    def expression(some: list[str]) -> str:
        return start + name_regexes.either(some) + end

    batch: list[str] = []
    for name in dict.fromkeys(names):
        if batch and len(os.fsencode(expression([*batch, name]))) > MAX_STRING_BYTES:
            yield where("regex", expression(batch))
            batch = []
        batch.append(name)
    yield where("regex", expression(batch))


def as_written(path: str) -> tuple[str, tuple[str, ...]]:
    """Locate a path on a volume where each name has only one spelling."""
    return path, ()


class Volume:
    """Finds how the names in a path are spelled on a volume that ignores case.

    A name is settled if it can have only one spelling. Calling one unsettled is always safe, and
    only makes the profile longer. `writable` are the folders in which commands can make names.
    """

    def __init__(self, writable: Iterable[str] = ("/",)) -> None:
        self._writable = [fold(folder) for folder in writable]
        self._listings: dict[str, _Listing | None] = {}

    def locate(self, path: str) -> tuple[str, tuple[str, ...]]:
        """The part of `path` whose spelling is settled, and the names after it. Follows no link.

        An absent name is settled too, unless a command could make it. Should the user make it in
        another spelling, the plan changes, and the next command gets a new profile.
        """
        names = tuple(filter(None, path.split("/")))
        found = "/"
        for at, name in enumerate(names):
            listing = self._listing(found)
            entries = listing.get(fold(name), []) if listing else []
            if listing is not None and not entries and not self._may_be_made(join(found, name)):
                return join(found, "/".join(names[at:])), ()
            if len(entries) != 1:
                return found, names[at:]
            found = join(found, entries[0].name)
            if not entries[0].is_dir(follow_symlinks=False):
                return found, names[at + 1 :]
        return found, ()

    def _may_be_made(self, path: str) -> bool:
        path = fold(path)
        return any(inside(path, folder) or inside(folder, path) for folder in self._writable)

    def _listing(self, folder: str) -> _Listing | None:
        if folder not in self._listings:
            listing = self._listings[folder] = defaultdict(list)
            try:
                with os.scandir(folder) as entries:
                    for entry in entries:
                        listing[fold(entry.name)].append(entry)
            except OSError:
                self._listings[folder] = None
        return self._listings[folder]
