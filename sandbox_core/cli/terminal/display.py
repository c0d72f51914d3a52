"""Reports: coloured and fitted on a terminal, and otherwise plain. Only `screen` cuts lines."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import click
from rich.columns import Columns
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from sandbox_core.policy.decision import printable

Part = str | tuple[str, str]  # Text, or text and its style. Neither is read as markup.
_ENDLESS = 1 << 30
_USUAL_SIZE = (100, 24)
_MIN_WIDTH = 20
_INDENT = 2
_MAX_SHARE = 4


class Paragraph(NamedTuple):
    """A part of a `screen`. Where room is short, each gets lines in proportion to its weight."""

    parts: tuple[Part, ...]
    weight: int = 1


def screen(paragraphs: Sequence[Paragraph], height: int, ending: str) -> None:
    """Print at most `height` lines that fit the terminal. What is cut ends in an ellipsis."""
    width = max(shutil.get_terminal_size(_USUAL_SIZE).columns, _MIN_WIDTH) - _INDENT
    console = Console(width=width)

    def wrapped(parts: Iterable[Part]) -> list[Text]:
        text = Text.assemble(*map(_text, parts))[: width * height]
        return list(text.wrap(console, width, overflow="fold"))

    last = wrapped([ending])
    room = height - len(last)
    blocks = [(wrapped(each.parts), each.weight) for each in paragraphs[:room]]
    shares = range(_MAX_SHARE, 0, -1)
    fitting = (n for n in shares if sum(min(len(b), n * weight) for b, weight in blocks) <= room)
    share = next(fitting, 0)
    for lines, kept in (*((b, max(share * weight, 1)) for b, weight in blocks), (last, height)):
        for number, text in enumerate(lines[:kept]):
            text.rstrip()
            if number + 1 == kept < len(lines):
                text.truncate(width - 2, overflow="crop")
                text.append(" …")
            text.pad_left(_INDENT * bool(number))
            _print(text)


def line(*parts: Part) -> None:
    """Print a line that only the terminal wraps, so that a command in it can be copied."""
    _print(Text.assemble(*map(_text, parts)))


def _print(text: Text) -> None:
    if _is_plain():
        click.echo(text.plain.rstrip())
    else:
        Console().print(text, soft_wrap=True)


def heading(text: str) -> None:
    line()
    line((text, "bold"))


def table(rows: Iterable[Sequence[Part]]) -> None:
    grid = Table.grid(padding=(0, 2))
    for row in rows:
        grid.add_row(*map(_text, row))
    for column in grid.columns[:-1]:
        column.no_wrap = True
    if _is_plain():
        for segments in Console(width=_ENDLESS, height=1).render_lines(grid, pad=False):
            line("".join(segment.text for segment in segments))
    else:
        Console().print(grid)


def group(label: str, items: Iterable[str]) -> None:
    if _is_plain():
        line(f"  {label}: ", "; ".join(items))
    else:
        line((f"  {label}:", "cyan"))
        Console().print(Padding.indent(Columns(map(_text, items), padding=(0, 3)), 4))


def _text(part: Part) -> Text:
    text, style = (part, "") if isinstance(part, str) else part
    return Text(printable(text), style, overflow="fold")


def _is_plain() -> bool:
    unwanted = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return bool(unwanted) or not sys.stdout.isatty()
