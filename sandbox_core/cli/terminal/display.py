"""Reports: coloured and fitted on a terminal, and otherwise plain lines that are never wrapped."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Sequence

import click
from rich.columns import Columns
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from sandbox_core.policy.decision import printable

Part = str | tuple[str, str]  # Text, or text and its style. Neither is read as markup.
_ENDLESS = 1 << 30


def line(*parts: Part) -> None:
    """Print a line that only the terminal wraps, so that a command in it can be copied."""
    text = Text.assemble(*map(_text, parts))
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
