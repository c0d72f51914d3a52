"""Shell words that bash and zsh read alike, and that run nothing when they are expanded."""

from __future__ import annotations

import re
from collections.abc import Mapping

_VARIABLE = r"\$(?:[A-Za-z_][A-Za-z0-9_]*(?![A-Za-z0-9_])|\{[A-Za-z_][A-Za-z0-9_]*\})"
_BARE = r"[^\x00-\x20\x7f\"'`$&|;<>()\\]"
_QUOTED = rf'"(?:[^"\\$`]|\\[^\n]|{_VARIABLE})*"'
_PIECE = re.compile(rf"{_BARE}|\\[^\n]|'[^']*'|{_QUOTED}|{_VARIABLE}")
_WORD = re.compile(rf"(?!#)(?:{_PIECE.pattern})+")
_IN_QUOTES = re.compile(rf'\\[\\$`"]|{_VARIABLE}')
_ASSIGNMENT = re.compile(r"[A-Za-z_][A-Za-z0-9_]*=")

# Each takes options, perhaps a duration or a level, then the program to run.
WRAPPERS = frozenset(
    {"builtin", "command", "doas", "env", "exec", "nice", "noglob", "nohup", "stdbuf", "sudo"}
    | {"time", "timeout", "xargs"}
)


def is_plain(word: str) -> bool:
    """Whether `word` is made of text, quotes and bare `$NAME`s alone."""
    if not _WORD.fullmatch(word):
        return False
    # zsh reads $NAME[...] as arithmetic, which can assign to PATH.
    return not ("[" in word and variables_in(word))


def is_assignment(word: str) -> bool:
    return bool(_ASSIGNMENT.match(word))


def variables_in(word: str) -> set[str]:
    """The variables that a plain word expands."""
    pieces = (piece for piece in _PIECE.findall(word) if piece[0] in '"$')
    found = (text for piece in pieces for text in _IN_QUOTES.findall(piece))
    return {text.strip("${}") for text in found if text[0] == "$"}


def value_of(word: str, variables: Mapping[str, str]) -> str | None:
    """What a program receives for `word`, wildcards aside. None if that cannot be known."""
    if not is_plain(word) or not variables_in(word) <= variables.keys():
        return None

    def expanded(match: re.Match[str]) -> str:
        text = match[0]
        return text[1] if text[0] == "\\" else variables[text.strip("${}")]

    def unquoted(match: re.Match[str]) -> str:
        piece = match[0]
        if piece[0] == '"':
            return _IN_QUOTES.sub(expanded, piece[1:-1])
        if piece[0] in "\\$":
            return expanded(match)
        return piece[1:-1] if piece[0] == "'" else piece

    value = _PIECE.sub(unquoted, word)
    if word == "~" or word.startswith("~/"):
        return variables["HOME"] + value[1:] if "HOME" in variables else None
    return value


def program_of(word: str) -> str:
    """The name of the program that a command's first word starts, or ""."""
    return (value_of(word, {}) or "").rpartition("/")[2]


def unwrapped(words: tuple[str, ...]) -> tuple[str, ...]:
    """A guess at the command behind `sudo`, `timeout` and the like. Never loosen on it."""
    wrapped = False
    for index, word in enumerate(words):
        if program_of(word) in WRAPPERS:
            wrapped = True
        elif not (is_assignment(word) or (wrapped and re.match(r"[-0-9]", word))):
            return words[index:]
    return ()
