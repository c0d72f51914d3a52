"""Replaces fixed byte strings, in a whole text or in a stream that may be cut anywhere."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property

Pair = tuple[bytes, bytes]
_ANCHOR = 8  # this many bytes of a needle are enough to make chance hits rare


class Replacer:
    """Replaces each of a set of byte strings, the needles, by its counterpart.

    The leftmost match wins, then the longest. Of two pairs with one needle, the first counts.
    """

    def __init__(self, pairs: Iterable[Pair]) -> None:
        self.pairs: dict[bytes, bytes] = {}
        for needle, replacement in pairs:
            self.pairs.setdefault(needle, replacement)
        self.longest = max(map(len, self.pairs), default=0)
        self.keeps_length = all(len(old) == len(new) for old, new in self.pairs.items())

    def preferring(self, pairs: list[Pair]) -> Replacer:
        """Return a replacer that also has `pairs`, which win over its own."""
        return Replacer([*pairs, *self.pairs.items()]) if pairs else self

    def fitted(self) -> Replacer:
        """Return a replacer whose replacements are cut or padded, so that no byte moves."""
        return Replacer(
            (old, new[: len(old)].ljust(len(old), b"x")) for old, new in self.pairs.items()
        )

    def replace(self, data: bytes) -> bytes:
        return self.split(data, final=True)[0]

    def split(self, data: bytes, *, final: bool) -> tuple[bytes, bytes]:
        """Return the replaced start of `data`, and the tail that more data could make a match."""
        openings = [] if final else sorted(self._openings(data), reverse=True)
        pieces, done = [], 0
        for start, needle in self._matches(data):
            if openings and openings[-1] <= start:
                break
            pieces += [data[done:start], self.pairs[needle]]
            done = start + len(needle)
            while openings and openings[-1] < done:
                openings.pop()
        held = openings[-1] if openings else len(data)
        return b"".join([*pieces, data[done:held]]), data[held:]

    def _matches(self, data: bytes) -> Iterator[tuple[int, bytes]]:
        # One `find` per needle is many times faster than one regular expression for all.
        ahead = {needle: at for needle in self.pairs if (at := data.find(needle)) >= 0}
        while ahead:
            needle = min(ahead, key=lambda n: (ahead[n], -len(n)))
            yield ahead[needle], needle
            end = ahead[needle] + len(needle)
            moved = ((n, at if at >= end else data.find(n, end)) for n, at in ahead.items())
            ahead = {n: at for n, at in moved if at >= 0}

    def _openings(self, data: bytes) -> Iterator[int]:
        """Yield each offset from which the rest of `data` is the unfinished start of a needle."""
        for at in range(max(0, len(data) - _ANCHOR + 1), len(data)):
            if data[at:] in self._short_openings:
                yield at
        for needle in self.pairs:
            at = max(0, len(data) - len(needle) + 1)
            while (at := data.find(needle[:_ANCHOR], at)) >= 0:
                if needle.startswith(data[at:]):
                    yield at
                at += 1

    @cached_property
    def _short_openings(self) -> frozenset[bytes]:
        return frozenset(n[:size] for n in self.pairs for size in range(1, min(len(n), _ANCHOR)))


class StreamReplacer:
    """Applies a Replacer to data that arrives in pieces.

    It holds back only what may be the start of a match, so that streamed replies keep flowing.
    """

    def __init__(self, replacer: Replacer) -> None:
        self._replacer = replacer
        self._held = b""

    def feed(self, data: bytes, *, final: bool = False) -> bytes:
        settled, self._held = self._replacer.split(self._held + data, final=final)
        return settled
