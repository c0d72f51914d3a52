"""Compares two texts line by line, in bounded time, for showing to the user."""

from __future__ import annotations

import difflib
from collections import Counter
from itertools import accumulate

from sandbox_core.policy.decision import printable

_MAX_STEPS = 5_000_000  # These take about a second. Without a limit, difflib can take minutes.


def diff_lines(data: bytes, is_text_file: bool = True) -> list[str]:
    """Splits content at line feeds alone. Any other break is shown, so that it hides nothing."""
    lines = data.decode(errors="backslashreplace").split("\n")
    if not lines[-1]:
        return lines[:-1]
    return [*lines, "\\ No newline at end of file"] if is_text_file else lines


def unified(old: list[str], new: list[str]) -> list[str]:
    """The body of a diff, in lines that are safe on a terminal."""
    body = []
    for hunk in _BoundedMatcher(old, new).get_grouped_opcodes():
        first, last = hunk[0], hunk[-1]
        body.append(f"@@ -{_range(first[1], last[2])} +{_range(first[3], last[4])} @@")
        for tag, old_start, old_end, new_start, new_end in hunk:
            if tag == "equal":
                body += (f" {line}" for line in old[old_start:old_end])
            else:
                body += (f"-{line}" for line in old[old_start:old_end])
                body += (f"+{line}" for line in new[new_start:new_end])
    return ["\t".join(map(printable, line.split("\t"))) for line in body]


class _BoundedMatcher(difflib.SequenceMatcher[str]):
    """Finds no more matches once its steps are used up, so the rest shows as replaced."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__(None, old, new)
        # A search visits each place in `new` of each line of `old`. difflib passes over the lines
        # that make up more than a hundredth of a long text.
        places, most = Counter(new), len(new) // 100 + 1
        costs = (1 + (places[line] if places[line] <= most else 0) for line in old)
        self._steps_before = [0, *accumulate(costs)]
        self._steps_left = _MAX_STEPS

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> difflib.Match:
        self._steps_left -= self._steps_before[-1 if ahi is None else ahi] - self._steps_before[alo]
        if self._steps_left < 0:
            return difflib.Match(alo, blo, 0)
        return super().find_longest_match(alo, ahi, blo, bhi)


def _range(start: int, end: int) -> str:
    """A hunk's lines as its header names them. An empty range names the line before it."""
    length = end - start
    return str(end) if length == 1 else f"{start + bool(length)},{length}"
