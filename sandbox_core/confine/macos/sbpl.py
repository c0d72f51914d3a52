"""Writes the Seatbelt profile language (SBPL), a dialect of Scheme."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from typing import NewType

from sandbox_core.policy.decision import PinfoldError, printable

# sandbox-exec rejects the whole profile over one longer string.
MAX_STRING_BYTES = 1023
_ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t"}

Filter = NewType("Filter", str)


class TooComplex(PinfoldError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"macOS cannot enforce the rule for {printable(what[:200])}: it is too long or has "
            "too many wildcards for a Seatbelt profile. Name a folder above it instead."
        )


def string(text: str) -> str:
    if "\0" in text or len(os.fsencode(text)) > MAX_STRING_BYTES:
        raise TooComplex(text)
    return '"' + re.sub(r'["\\\x01-\x1f\x7f]', _escaped, text) + '"'


def _escaped(found: re.Match[str]) -> str:
    return _ESCAPES.get(found[0], f"\\x{ord(found[0]):02x}")


def where(name: str, text: str) -> Filter:
    """A filter with one string, such as `(subpath "/a")`."""
    return Filter(f"({name} {string(text)})")


def all_of(first: Filter, *more: Filter) -> Filter:
    return Filter(f"(require-all {first} {' '.join(more)})") if more else first


def any_of(filters: Iterable[Filter]) -> Filter:
    first, *more = dict.fromkeys(filters)
    return Filter(f"(require-any {first} {' '.join(more)})") if more else first


def but(wanted: Filter, unwanted: Iterable[Filter]) -> Filter:
    return all_of(wanted, *(Filter(f"(require-not {one})") for one in dict.fromkeys(unwanted)))


def rule(head: str, filters: Iterable[Filter]) -> list[str]:
    """Return a rule for what any filter matches, or none: a rule with no filter matches all."""
    lines = "".join(f"\n  {one}" for one in dict.fromkeys(filters))
    return [f"({head}{lines})"] if lines else []
