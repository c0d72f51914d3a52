"""Finds the secrets in a file of NAME=value lines."""

from __future__ import annotations

import re
from collections.abc import Iterable

from sandbox_core.policy.variables import SECRET_NAME, VariableRules

_ASSIGNMENT = re.compile(r"""^[ \t]*(?:export +)?(\w+) *= *["']?([^\s"'#].*)""", re.MULTILINE)
_SECRET_NAME = r"\w*?(?:" + re.sub(r"[$^]", r"\\b", SECRET_NAME) + ")"
# A value is in double quotes, in single quotes, or bare up to a comment. One of under six
# characters cannot be masked.
_VALUE = (
    r"""["']?((?<=")(?:[^"\\]|\\.){6,}|(?<=')[^']{6,}"""
    r"""|(?<!["'])[^\s"'#](?:\S|[ \t]+(?=[^\s#])){5,})"""
)
_LINE_START = r"(?:^\ufeff?|\n)"
_BEFORE_NAME = r"[ \t#]*(?:export +)?(?="
_URL_LOGIN = r"""["']?[\w+.:-]+://(?:[^/\s:@]*:[^\s@]+@|\S*[?&;]password=)"""
_SET = re.compile(
    r"""^\ufeff?[ \t]*(?:export +)?(\w+)[ \t]*=[ \t]*"""
    r"""("(?:[^"\\]|\\.)*"|'[^']*'|.*?(?=\s+#|\s*$))""",
    re.MULTILINE,
)


def secret_names(text: str) -> list[str]:
    """Return the names in the file that would be hidden if they were environment variables."""
    pairs = _ASSIGNMENT.findall(text.removeprefix("\ufeff"))
    return [*dict.fromkeys(name for name, value in pairs if VariableRules().hidden_by(name, value))]


def values(text: str) -> dict[str, str]:
    return {name: value.strip("\"'") for name, value in _SET.findall(text)}


def is_default(extract: str) -> bool:
    """Whether `default_extract` made this pattern, and not the user."""
    return extract.startswith(_LINE_START) and _BEFORE_NAME in extract


def leaving_real(extract: str, names: Iterable[str]) -> str | None:
    """Return `extract` changed to skip `names`, or None if `default_extract` did not make it."""
    if not is_default(extract):
        return None
    new = "".join(each for each in map(_exception, names) if each not in extract)
    return _LINE_START + new + extract.removeprefix(_LINE_START)


def left_real(extract: str, text: str) -> list[tuple[int, int]]:
    """Return the spans of the values that `leaving_real` has made `extract` skip."""
    if not extract.startswith(_LINE_START + "(?!"):
        return []
    return [found.span(2) for found in _SET.finditer(text) if _exception(found[1]) in extract]


def names_left_real(extract: str, text: str) -> list[str]:
    return [name for name in values(text) if _exception(name) in extract]


def _exception(name: str) -> str:
    return rf"(?![ \t]*(?:export +)?{name}[ \t]*=)"


def default_extract(text: str) -> str:
    """Return an `extract` pattern for the secrets in `text`.

    It also finds those that are added later, in a URL or under a secret's name in capitals.
    """
    others = (rf"{name}\b" for name in secret_names(text) if not re.match(_SECRET_NAME, name))
    names = "|".join((_SECRET_NAME, rf"\w+[ \t]*=[ \t]*{_URL_LOGIN}", *others))
    return rf"{_LINE_START}{_BEFORE_NAME}{names})\w+[ \t]*=[ \t]*{_VALUE}"
