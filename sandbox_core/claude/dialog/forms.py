"""A question as Claude Code's dialog can show it.

Its message has four rows, and a longer one is cut after three. So the subject comes first and
whole, each later row is cut to fit, and what is longer goes in a list that the user can open.
"""

from __future__ import annotations

import json
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from sandbox_core.policy.decision import PinfoldError, printable

ROWS = 4
COLUMNS = 74  # A terminal of 80 columns leaves this many.
MAX_LISTED = 2000
CHOICE = "answer"
_LIST_COLUMNS = 46  # This includes the quotes that Claude Code puts around an item.


class TooLong(PinfoldError):
    """The user could not see all of what they would agree to."""


@dataclass(frozen=True)
class Form:
    """The content of one dialog."""

    subject: str
    notes: Sequence[str] = ()  # Each gets a row, as far as there is room.
    details: Sequence[str] = ()  # These lines are shown whole.
    choices: Sequence[str] = ()  # These are the kinds of yes, and the first is preset.

    def parameters(self) -> dict[str, Any]:
        """Return the parameters of MCP's `elicitation/create`. Raises TooLong."""
        # Wrapping drops the spaces that end a row, so few rows do not prove a short text.
        if len(self.subject) > ROWS * COLUMNS or len(subject := _wrapped(self.subject)) > ROWS:
            raise TooLong("it is too long to name in a dialog.")
        message = "\n".join([*subject, *map(_fitted, self.notes[:ROWS])][:ROWS])
        fields: dict[str, Any] = {}
        if self.choices:
            fields[CHOICE] = {
                "type": "string",
                "title": "For how long",
                "description": f"→ to choose: {' / '.join(self.choices[1:])}",
                "enum": list(self.choices),
                "default": self.choices[0],
            }
        if self.details:
            items = (f"Press → to read all {len(self.details)} lines", *self._listed())
            fields["details"] = {
                "type": "string",
                "title": "In full",
                "oneOf": [{"const": str(n), "title": item} for n, item in enumerate(items)],
                "default": "0",
            }
        return {"message": message, "requestedSchema": {"type": "object", "properties": fields}}

    def _listed(self) -> Iterator[str]:
        items = (piece for line in self.details for piece in _pieces(printable(line.expandtabs(2))))
        for number, item in enumerate(items):
            if number == MAX_LISTED:
                raise TooLong("it is too long to show in a dialog.")
            yield item


def _wrapped(text: str) -> list[str]:
    from rich.cells import cell_len

    text = printable(text)
    width = COLUMNS if cell_len(text) == len(text) else COLUMNS // 2
    return textwrap.wrap(text, width, break_on_hyphens=False)


def _fitted(text: str) -> str:
    from rich.cells import cell_len, set_cell_size

    row = printable(" ".join(text[: 20 * COLUMNS].split()))
    return row if cell_len(row) <= COLUMNS else f"{set_cell_size(row, COLUMNS - 1)}…"


def _pieces(line: str) -> Iterator[str]:
    """Split a line into list items. Claude Code would cut a longer one, and hide the rest."""
    from rich.cells import cell_len

    piece = ""
    for character in line:
        if cell_len(json.dumps(piece + character, ensure_ascii=False)) > _LIST_COLUMNS:
            yield piece
            piece = "↳ "
        piece += character
    yield piece or " "
