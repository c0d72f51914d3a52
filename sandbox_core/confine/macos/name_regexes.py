"""One file name or glob component, as a Seatbelt regular expression.

The dialect has no flags, counts or look-around, so each spelling of a letter is written out. Apple
does not say whether it reads bytes or characters; what is written here holds either way.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, lru_cache
from itertools import groupby

from sandbox_core.confine.macos.sbpl import MAX_STRING_BYTES, TooComplex
from sandbox_core.policy.patterns import fold, name_regex

_PRINTABLE = [chr(code) for code in range(0x20, 0x7F) if chr(code) != "/"]
_OTHERS = "[^ -~]+"  # whatever is not printable ASCII
# These fold to ASCII. APFS opens `.mcp.json` even when its `s` is written as a long s.
FOLDS_TO_ASCII = (
    "\u00df\u017f\u037e\u1e9e\u1fef\u212a\ufb00\ufb01\ufb02\ufb03\ufb04\ufb05\ufb06"
    "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
)
_LAST_FOLDED = 0x2FA1D
_LONGEST_FOLD = 4
_TOKEN = re.compile(r"(\*+|\?|\[[!^]?(?:\]|(?![]!^])|(?<=[!^])(?!\]))[^]]*\])|\\?(.)", re.DOTALL)


def exact(text: str) -> str:
    return re.sub(r"[\\.^$*+?()\[\]{}|]", r"\\\g<0>", text)


@lru_cache(maxsize=4096)
def name(text: str, folding: bool) -> str:
    """Return an expression for `text`, and with `folding` for every other spelling of it."""
    return _spelled(fold(text)) if folding else exact(text)


@lru_cache(maxsize=4096)
def glob(part: str, folding: bool, wide: bool) -> str:
    """Return an expression that matches what the glob component `part` does.

    `?` and `[...]` are exact for printable ASCII. Other characters have no fixed length, so they
    all match if `wide` (for a denial) and none does otherwise (for an opening). A wildcard
    never takes part of a character: `cafe*` misses an accented e that is stored as one.
    """
    tokens = _TOKEN.findall(fold(part) if folding else part)
    pieces: list[str] = []
    for wild, run in groupby(tokens, key=lambda token: bool(token[0])):
        if wild:
            pieces += (_wildcard(token, folding, wide) for token, _ in run)
        else:
            pieces.append(name("".join(char for _, char in run), folding))
    return "[^/]+" if pieces == ["[^/]*"] else "".join(pieces)


def _wildcard(token: str, folding: bool, wide: bool) -> str:
    if token.startswith("*"):
        return "[^/]*"
    members = [c for c in _PRINTABLE if name_regex(token).match(c.lower() if folding else c)]
    options = _ranges(members)
    open_ended = token[:2] in ("?", "[!", "[^") or not (token.isascii() and token.isprintable())
    if wide and (open_ended or (folding and any(c.isalpha() or c in ";`" for c in members))):
        options.append(_OTHERS)
    return either(options or ["//"])  # no path holds two slashes in a row


def _ranges(members: list[str]) -> list[str]:
    """Return expressions for `members`.

    Engines differ on `-[\\]^` in brackets, so those stay out.
    """
    special = [c for c in members if c in "-[\\]^"]
    plain = [c for c in members if c not in special]
    runs = groupby(enumerate(plain), key=lambda pair: ord(pair[1]) - pair[0])
    spans = ["".join(c for _, c in run) for _, run in runs]
    listed = "".join(f"{span[0]}-{span[-1]}" if len(span) > 2 else span for span in spans)
    return [f"[{listed}]"] * bool(listed) + [exact(c) for c in special]


def _spelled(folded: str) -> str:
    """Cut `folded` where no single character could stand for both sides, and spell each piece."""
    table = _spellings(folded.isascii())
    pieces, start, reach = [], 0, 0
    for at in range(len(folded)):
        ends = range(at + 1, min(at + _LONGEST_FOLD, len(folded)) + 1)
        reach = max(reach, at + 1, *(end for end in ends if folded[at:end] in table))
        if reach == at + 1:
            pieces.append(_piece(folded[start:reach], table))
            start = reach
    return "".join(pieces)


def _piece(folded: str, table: dict[str, list[str]]) -> str:
    """Return an expression for each way in which characters can fold to `folded`."""
    tails = {len(folded): ""}
    for at in reversed(range(len(folded))):
        options = [_one_of([folded[at], *table.get(folded[at], ())]) + tails[at + 1]]
        for end in range(at + 2, min(at + _LONGEST_FOLD, len(folded)) + 1):
            if folded[at:end] in table:
                options.append(_one_of(table[folded[at:end]]) + tails[end])
        tails[at] = either(options)
        if len(tails[at]) > MAX_STRING_BYTES:
            raise TooComplex(folded)
    return tails[0]


def _one_of(chars: list[str]) -> str:
    letters = "".join(c for c in chars if c.isascii() and c.isalpha())
    return either([f"[{letters}]"] * bool(letters) + [exact(c) for c in chars if c not in letters])


def either(options: list[str]) -> str:
    return options[0] if len(options) == 1 else f"({'|'.join(options)})"


@cache
def _spellings(ascii_only: bool) -> dict[str, list[str]]:
    """Return the characters that fold to each text. All of Unicode takes 0.1 s to read."""
    chars: Iterable[str] = FOLDS_TO_ASCII if ascii_only else map(chr, range(_LAST_FOLDED + 1))
    table = defaultdict(list)
    for char in chars:
        if (folded := fold(char)) != char:
            table[folded].append(char)
    return dict(table)
