"""A review as one HTML page that loads nothing.

The template escapes every value, and nothing here marks a command's text as safe. The page's
policy lets only its own style sheet and script apply, should that ever fail.
"""

from __future__ import annotations

import base64
import hashlib
import os
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

import jinja2
from pygments import token
from pygments.lexer import Lexer
from pygments.lexers import find_lexer_class_for_filename

from sandbox_core.policy.decision import printable
from sandbox_core.review import screen
from sandbox_core.review.file_history import PathChange
from sandbox_core.review.overview import Overview, seconds_of

_FOLDER = Path(__file__).parent
MAX_EVENTS, MAX_LISTED = 5000, 500
_MAX_LINES, _MAX_LINE = 400, 400  # A longer diff is cut, and so is a longer line.
_MAX_FILES_OF_A_CALL = 20
_CLASSES = (
    (token.Comment, "c"),
    (token.String, "s"),
    (token.Number, "n"),
    (token.Keyword, "k"),
    (token.Name.Tag, "k"),
    (token.Name.Function, "f"),
    (token.Name.Class, "f"),
)
_SIGNS = {"+": "add", "-": "del", "@": "hunk"}

Span = tuple[str, str]  # This is a style's class, or "", and the text that has it.


class ShownFile(NamedTuple):
    name: str
    change: str
    notes: list[str]
    lines: list[tuple[str, list[Span]]]  # Each has the line's own class, and its spans.


class _Allowance:
    """Hands out diffs until a part of the page has as many as it can take and stay quick."""

    def __init__(self, overview: Overview, files: int, lines: int, highlighted: int) -> None:
        self._overview = overview
        self._files, self._lines, self._highlighted = files, lines, highlighted

    def show(self, change: PathChange) -> ShownFile:
        name = self._overview.name_of(change)
        self._files -= 1
        if self._files < 0 or self._lines <= 0:
            return ShownFile(
                name, change.change, ["This diff is left out, to keep the page small."], []
            )
        lines, notes = self._overview.differ.diff(change)
        if (more := len(lines) - _MAX_LINES) > 0:
            notes.append(
                f"{more:,} more lines are cut. `pinfold review --diff` has the whole change."
            )
        lines = [n if len(n) <= _MAX_LINE else f"{n[:_MAX_LINE]}…" for n in lines[:_MAX_LINES]]
        self._lines -= len(lines)
        self._highlighted -= sum(map(len, lines))
        lexer = _lexer(os.path.splitext(name)[1]) if lines and self._highlighted > 0 else None
        return ShownFile(name, change.change, notes, [_spans(line, lexer) for line in lines])


def render(overview: Overview) -> str:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"clock": _clock, "both_ways": screen.both_ways, "size": screen.size}
    environment.filters["counted"] = screen.counted
    style, script, template = (
        (_FOLDER / f"page.{each}").read_text(encoding="utf-8") for each in ("css", "js", "html")
    )
    net = _Allowance(overview, MAX_LISTED, 8000, 100_000)
    of_calls = _Allowance(overview, 2500, 16_000, 100_000)
    changes, events = overview.history.by_call(), overview.activity.events[-MAX_EVENTS:]
    timeline = [
        (event, its, [*map(of_calls.show, its[:_MAX_FILES_OF_A_CALL])])
        for event in events
        for its in [changes.get(event.call, [])]
    ]
    return environment.from_string(template).render(
        review=overview,
        project=os.path.basename(overview.place.root),
        headline=screen.headline(overview),
        zone=time.strftime("%Z"),
        titles=screen.TITLES,
        file_totals=screen.file_totals(overview.files),
        files=[(each.lines, net.show(each.change)) for each in overview.files[:MAX_LISTED]],
        timeline=timeline,
        limit=MAX_LISTED,
        style=_Own(style),
        script=_Own(script),
    )


class _Own(str):
    """The page's own style sheet or script, which is the only text that is not escaped."""

    def __html__(self) -> str:
        return self

    @property
    def digest(self) -> str:
        return f"sha256-{base64.b64encode(hashlib.sha256(self.encode()).digest()).decode()}"


def _visible(value: object) -> object:
    """Spell out the characters that could hide or reorder text, such as a right-to-left mark."""
    if type(value) is not str or value.isprintable():
        return value
    return "".join(c if c in "\t\n" else printable(c) for c in value)


def _clock(logged_time: str) -> str:
    return time.strftime("%H:%M:%S", time.localtime(seconds_of(logged_time)))


@cache
def _lexer(suffix: str) -> Lexer | None:
    found = find_lexer_class_for_filename(f"file{suffix}") if suffix else None
    return found(ensurenl=False, stripnl=False) if found else None


def _spans(line: str, lexer: Lexer | None) -> tuple[str, list[Span]]:
    """Highlight one line by itself, since a hunk can begin in the middle of anything."""
    kind = _SIGNS.get(line[:1], "")
    if lexer is None or kind == "hunk":
        return kind, [("", line)]
    spans = [("", line[:1])]
    for its_type, text in lexer.get_tokens(line[1:]):
        name = next(
            (name for parent, name in _CLASSES if token.is_token_subtype(its_type, parent)), ""
        )
        if name == spans[-1][0]:
            text = spans.pop()[1] + text
        spans.append((name, text))
    # A lexer may drop or add text, and a diff has to show exactly what is in the file.
    return kind, spans if "".join(text for _, text in spans) == line else [("", line)]
