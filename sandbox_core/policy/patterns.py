"""Path patterns: a literal folder, then gitignore-style components."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

ANY_DEPTH = "**"
# Each further star in one name multiplies what a crafted file name can cost a plain matcher.
MAX_STARS = 4
MAX_LINKS = 40  # that the kernel follows in one path
_WILDCARD = re.compile(r"[*?\[\\]")
_NOT_ONLY_STARS = re.compile(r"[?\[\\]")
_STAR = "[^/]*"
_ESCAPE_OR_CLASS = re.compile(r"\\.|\[[!^]?\]?[^]]*\]?", re.DOTALL)


def inside(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies under it, by whole components."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def lineage(path: str) -> Iterator[str]:
    """Yield `path`, and then each folder above it, up to `/`."""
    while path and path != "/":
        yield path
        path = path.rpartition("/")[0]
    yield "/"


def depth_of(path: str) -> int:
    return 0 if path == "/" else path.count("/")


def join(folder: str, name: str) -> str:
    return f"{folder.rstrip('/')}/{name}"


def tilde(path: str, home: str) -> str:
    """Return `path` with `~` in place of the home folder, as people write it."""
    return "~" + path[len(home) :] if home != "/" and inside(path, home) else path


def escape(name: str) -> str:
    """Return a pattern that matches `name` and nothing else."""
    return _WILDCARD.sub(r"\\\g<0>", name)


def fold(text: str) -> str:
    """Return one spelling for all the names that a case-insensitive volume takes as the same."""
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", text).casefold())


def is_literal(part: str) -> bool:
    """Whether a component of a pattern matches only the name that is spelled the same."""
    return not _WILDCARD.search(part)


@lru_cache(maxsize=4096)
def name_regex(part: str) -> re.Pattern[str]:
    """Compile one component of a pattern. Raises ValueError if it is not valid."""
    part = re.sub(r"(?<!\\)\*\*+", "*", part)  # within one name, `**` is `*`
    if part.count("*") > MAX_STARS:
        raise ValueError(f"one name may hold at most {MAX_STARS} stars")
    if "[:" in part:
        raise ValueError("named classes such as [:alpha:] are not supported")
    if not _NOT_ONLY_STARS.search(part):  # the usual case, which need not pay for the import
        return _joined_by_stars([re.escape(piece) for piece in part.split("*")])
    if any(token[0] == "[" and "\\" in token for token in _ESCAPE_OR_CLASS.findall(part)):
        raise ValueError("a backslash is not supported after `[`")  # git and pathspec differ
    from pathspec.patterns.gitignore.basic import GitIgnoreBasicPattern

    # A following component keeps pathspec from trimming spaces, and from matching before "\n".
    regex = GitIgnoreBasicPattern.pattern_to_regex(f"/{part}/x")[0] or ""
    try:
        return _joined_by_stars(regex[: regex.rindex("/x")].split(_STAR))
    except re.error as error:
        raise ValueError(error.msg) from None


def _joined_by_stars(pieces: list[str]) -> re.Pattern[str]:
    """Compile pieces with a star between each two, in a way that cannot backtrack far.

    A piece between two stars is tried at its first occurrence only: no later one can do better.
    """
    first, *rest = pieces
    middle = "".join(f"(?:(?!{piece})[^/])*{piece}" for piece in rest[:-1])
    return re.compile(first + middle + (_STAR + rest[-1] if rest else "") + r"\Z")


@dataclass(frozen=True)
class PathPattern:
    """Names `base`, or what `parts` match below it, along with everything inside."""

    base: str
    parts: tuple[str, ...] = ()

    @classmethod
    def parse(cls, anchor: str, text: str) -> PathPattern:
        """Read `text` relative to `anchor`, which is never a pattern. Raises ValueError."""
        if "\0" in text:
            raise ValueError("a path cannot hold a NUL character")
        # Python uses the other surrogates for a file name's raw bytes.
        if re.search("[\ud800-\udc7f\udd00-\udfff]", text):
            raise ValueError("a path cannot hold half of a surrogate pair")
        base = anchor
        parts: list[str] = []
        for part in text.split("/"):
            if part in ("", "."):
                continue
            if parts and part == "..":
                raise ValueError("`..` cannot follow a wildcard")
            if part == "..":
                base = base.rpartition("/")[0] or "/"
            elif parts or _WILDCARD.search(re.sub(r"\\.", "", part)):
                if not (part == ANY_DEPTH or is_literal(part)):
                    name_regex(part)
                    name_regex(fold(part))  # `[Z-a]` is no range on a volume that ignores case
                parts.append(part)
            else:
                base = join(base, re.sub(r"\\(.)", r"\1", part))
        while parts and parts[-1] == ANY_DEPTH:
            parts.pop()
        return cls(base, tuple(parts))

    def __str__(self) -> str:
        return join(self.base, "/".join(self.parts)) if self.parts else self.base

    @property
    def precision(self) -> float:
        """Ranks two patterns that match the same name: a literal beats any wildcard."""
        return len(_WILDCARD.sub("", self.parts[-1])) if self.parts else float("inf")

    @cached_property
    def needle(self) -> str:
        """Some text that is in every path that matches, by which most are ruled out at once."""
        plain = (p for p in self.parts if p != ANY_DEPTH and not _NOT_ONLY_STARS.search(p))
        return max((piece for p in plain for piece in f"/{p}".split("*")), key=len, default="")

    def folded(self) -> PathPattern:
        return PathPattern(fold(self.base), tuple(map(fold, self.parts)))

    def depth(self, path: str) -> int | None:
        """Return the depth of the deepest match among `path` and its parents, if there is one."""
        if self.needle not in path or not inside(path, self.base):
            return None
        if not self.parts:
            return depth_of(self.base)
        if len(self.parts) == 2 and self.parts[0] == ANY_DEPTH != self.parts[1]:
            # `**/NAME` has a shortcut, since it is asked about each of thousands of hidden files.
            match, names = name_regex(self.parts[1]).match, path.split("/")
            for depth in range(len(names) - 1, depth_of(self.base), -1):
                if names[depth] and match(names[depth]):
                    return depth
            return None
        done = len(self.parts)
        matches = (n for n, states in enumerate(self._walk(path)) if done in states)
        deepest = max(matches, default=None)
        return None if deepest is None else depth_of(self.base) + deepest

    def outermost(self, path: str) -> str | None:
        """The shallowest match among `path` and its parents, if there is one."""
        if not inside(path, self.base):
            return None
        matches = (n for n, states in enumerate(self._walk(path)) if len(self.parts) in states)
        if (first := next(matches, None)) is None:
            return None
        return "/".join(path.split("/")[: depth_of(self.base) + first + 1]) or "/"

    def names(self, path: str) -> bool:
        """Whether `path` itself matches, rather than lying inside a match."""
        return self.depth(path) == depth_of(path)

    def reaches_into(self, folder: str) -> bool:
        """Whether something below `folder` could match."""
        if not inside(folder, self.base):
            return inside(self.base, folder)
        *_, states = self._walk(folder)
        return any(state < len(self.parts) for state in states)

    def _walk(self, path: str) -> Iterator[set[int]]:
        """Match `path` as a state machine does, yielding the states at `base` and at each name.

        A state is a number of parts that can have been matched so far. `**` makes several possible.
        """
        states = self._skipping({0})
        yield states
        for name in filter(None, path[len(self.base) :].split("/")):
            following = set()
            for state in states - {len(self.parts)}:
                if self.parts[state] == ANY_DEPTH:
                    following.add(state)
                elif name_regex(self.parts[state]).match(name):
                    following.add(state + 1)
            states = self._skipping(following)
            yield states
            if not states:
                return

    def _skipping(self, states: set[int]) -> set[int]:
        """Add the states in which a `**` matches no name at all."""
        for state, part in enumerate(self.parts):
            if part == ANY_DEPTH and state in states:
                states.add(state + 1)
        return states
