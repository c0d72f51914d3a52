"""Puts the real values back into a masked dotenv file that a command has edited.

A value returns only under its own name. Anywhere else the next masking might not know it for a key,
and the edit would have uncovered it.
"""

from __future__ import annotations

from sandbox_core.credentials.envfiles.syntax import Statement, decoded, encoded, statements
from sandbox_core.credentials.masking import Unmaskable

_LEAST_STAND_IN = 8  # A shorter piece of a stand-in could turn up by chance.


def restored(edited: bytes, shown: bytes, real: bytes) -> bytes:
    """Return `edited` with what `shown` hides of `real`. Raises Unmaskable."""
    before, after = ([*statements(decoded(each))] for each in (real, shown))
    if [each.name for each in before] != [each.name for each in after]:
        raise Unmaskable("its masked version does not match it line for line")
    pairs = [(new, old) for new, old in zip(after, before, strict=True) if new.text != old.text]
    texts = {new.text: old.text for new, old in pairs}
    values = {(new.name, new.value): old.value for new, old in pairs if new.name}
    stand_ins = {_difference(new.text, old.text): new.name for new, old in pairs}

    def text_of(statement: Statement) -> str:
        text, (start, end) = statement.text, statement.span
        if text in texts:
            return texts[text]
        if (value := values.get((statement.name, statement.value))) is not None:
            text = text[:start] + value + text[end:]
        for stand_in, name in stand_ins.items():
            if len(stand_in) >= _LEAST_STAND_IN and stand_in in text:
                raise Unmaskable(f"it moves or alters the masked {name or 'text of a line'}")
        return text

    pieces = [(text_of(each), each.end) for each in statements(decoded(edited))]
    result = "".join(text + end for text, end in pieces)
    # A hidden line may hold a lone quote, which would join it to the lines that follow.
    if [(each.text, each.end) for each in statements(result)] != pieces:
        raise Unmaskable("it changes how a hidden line is read")
    return encoded(result)


def _difference(shown: str, real: str) -> str:
    """Return `shown` without the start and the end that it shares with `real`."""
    return shown[_shared(shown, real) : len(shown) - _shared(shown[::-1], real[::-1])]


def _shared(one: str, other: str) -> int:
    differing = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))
