"""Splits a dotenv file into statements.

Loaders differ, so only what most of them read alike counts as readable. A dotenv library would not
do here: masking has to know where each value lies, and to give back every other byte unchanged.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

_NAME = r"(?:export[ \t]+)?(?P<name>[A-Za-z_][\w.-]*)[ \t]*=[ \t]*(?![ \t])"
_QUOTED = r"""(?P<value>"(?:[^"\\]|\\[\s\S])*"|'[^']*'|`[^`]*`)[ \t]*(?:#[^\r\n]*)?"""
_BARE = r"""(?P<value>(?!["'`]|(?<=[ \t])#)(?:[^ \t\r\n]|[ \t]+(?=[^\s#]))*|(?=#))[^\r\n]*"""
_END = r"(?=\r?\n|\Z)"
_ASSIGNMENTS = [
    re.compile(rf"[ \t]*(?:#[# \t]*)?{_NAME}{value}{_END}", re.ASCII) for value in (_QUOTED, _BARE)
]
_LINE = re.compile(r"[^\n]*?" + _END)
_BREAK = re.compile(r"\r?\n|\Z")
_STRAY = re.compile(r"\r(?!\n)|\0")
# A piece of a pasted key looks like a name without a value.
_BASE64 = re.compile(r"[ \t]*(?=\w*[a-z])(?=\w*\d)[A-Za-z0-9]{14,}==?")
_BYTE_ORDER_MARK = "\ufeff"


class Statement(NamedTuple):
    """An assignment, which may be commented out or span lines, or else any other line."""

    text: str
    end: str = ""  # This is the line break that follows it.
    name: str = ""
    span: tuple[int, int] = (0, 0)  # This is where the value lies in `text`, with its quotes.
    is_readable: bool = True

    @property
    def value(self) -> str:
        return self.text[slice(*self.span)]

    @property
    def unquoted(self) -> tuple[int, int]:
        is_quoted = self.value.startswith(('"', "'", "`"))
        return self.span[0] + is_quoted, self.span[1] - is_quoted

    @property
    def is_comment(self) -> bool:
        return self.text.lstrip(" \t").startswith("#")


def decoded(content: bytes) -> str:
    """Return the text, in a form that `encoded` turns into the same bytes, UTF-8 or not."""
    return content.decode(errors="surrogateescape")


def encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def statements(text: str) -> Iterator[Statement]:
    """Yield statements whose `text` and `end` add up to the whole file."""
    at = int(text.startswith(_BYTE_ORDER_MARK))
    if at:
        yield Statement("", _BYTE_ORDER_MARK)
    while at < len(text):
        statement = _statement_at(text, at)
        end = _BREAK.match(text, at + len(statement.text))
        assert end, "a statement stops at a line break or at the end"
        yield statement._replace(end=end[0])
        at = end.end()


def _statement_at(text: str, at: int) -> Statement:
    line = _LINE.match(text, at)
    assert line, "the pattern matches any line"
    other = Statement(line[0])
    limit = line.end() if other.is_comment else len(text)
    found = next(filter(None, (each.match(text, at, limit) for each in _ASSIGNMENTS)), None)
    if _STRAY.search((found or line)[0]) or _BASE64.fullmatch(line[0]):
        return other._replace(is_readable=False)
    if found:
        span = found.start("value") - at, found.end("value") - at
        return Statement(found[0], name=found["name"], span=span)
    return other._replace(is_readable=other.is_comment or not other.text.strip())
