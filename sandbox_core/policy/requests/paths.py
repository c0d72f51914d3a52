"""A request's path as servers may read it, and the patterns that rules hold it to."""

from __future__ import annotations

import re
import unicodedata
from fnmatch import fnmatchcase
from typing import NamedTuple
from urllib.parse import unquote

MAX_PATH = 8192
MAX_SEGMENTS = 256
_MAX_ESCAPINGS = 3
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")

Segments = tuple[str, ...]


def readings(path: str) -> list[Segments]:
    """Return each way in which a server may split and decode the path, the plain one first.

    Servers differ, and a rule has to hold whichever is behind the host. No client sends `..` unless
    it is made to, so that is refused and not resolved. Raises ValueError.
    """
    if len(path) > MAX_PATH:
        raise ValueError(f"its path is over {MAX_PATH} characters")
    if not path.startswith("/") or "#" in path:
        raise ValueError("its target is not a plain path")
    texts = [_decoded(path)]
    while (again := unquote(texts[-1])) != texts[-1]:
        if len(texts) == _MAX_ESCAPINGS:
            raise ValueError("its path is escaped too many times")
        texts.append(again)
    texts.append(unicodedata.normalize("NFKC", texts[-1]))
    if any(map(_CONTROL.search, texts)):
        raise ValueError("its path holds a control character")
    split = [text.split("/") for text in texts] + [[*map(_decoded, path.split("/"))]]
    # Some servers take a backslash for a slash, and some end the path at a decoded `?` or `#`.
    split += [re.split(r"[/\\]", text) for text in texts]
    split += [re.split(r"[/\\]", re.split("[?#]", text)[0]) for text in texts]
    # Java drops `;parameters`, and Windows the dots and spaces that end a name.
    split += [[name.partition(";")[0] for name in names] for names in split]
    if any(re.fullmatch(r" *\.[. ]*", name) for names in split for name in names):
        raise ValueError("its path holds a `.` or `..` step")
    split += [[name.rstrip(". ") for name in names] for names in split]
    found = list(dict.fromkeys(tuple(filter(None, names)) for names in split))
    if max(map(len, found)) > MAX_SEGMENTS:
        raise ValueError(f"its path has over {MAX_SEGMENTS} steps")
    return found


def _decoded(text: str) -> str:
    try:
        return unquote(text, errors="strict")
    except UnicodeDecodeError:  # such as an overlong spelling of a dot
        raise ValueError("its path is not UTF-8") from None


def folded(text: str) -> str:
    """Fold case by way of upper case, as some servers do. There a dotless i equals an i."""
    return text.upper().casefold()


class UrlPattern(NamedTuple):
    """A rule's path, in which `*` is any part of one step and `**` is any number of steps."""

    text: str
    steps: Segments

    @classmethod
    def parse(cls, text: object) -> UrlPattern:
        """Read a path as the settings spell it. Raises ValueError."""
        if not isinstance(text, str) or not text.startswith("/"):
            raise ValueError("a path is text that starts with /")
        if "?" in text or ("{" in text and "}" in text):
            raise ValueError("a path has no query, and its only wildcards are * and **")
        steps = tuple(folded(step).replace("[", "[[]") for step in readings(text)[0])
        if any("**" in step and step != "**" for step in steps):
            raise ValueError("** is a whole step of a path")
        return cls(text, tuple(step.replace("?", "[?]") for step in steps))

    def takes_in(self, path: Segments) -> bool:
        """Whether `path`, or a path above it, matches. A denial covers that much."""
        return bool(self._ends(path))

    def opens(self, path: Segments) -> bool:
        """Whether an allow rule covers `path`. With a wildcard, it covers nothing below a match."""
        ends = self._ends(path)
        return len(path) in ends if "*" in "".join(self.steps) else bool(ends)

    def _ends(self, path: Segments) -> set[int]:
        """Return the length of each leading part of `path` that the whole pattern matches."""
        names, ends = [*map(folded, path)], {0}
        for step in self.steps:
            if step == "**":
                ends = set(range(min(ends), len(names) + 1))
            else:
                ends = {n + 1 for n in ends if n < len(names) and fnmatchcase(names[n], step)}
            if not ends:
                break
        return ends
