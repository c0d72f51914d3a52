"""One of pinfold's own commands, worked out and ready to be carried out."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from sandbox_core.policy.decision import PinfoldError
from sandbox_core.policy.grants import Grant

_MAX_IN_A_PROMPT = 4000  # The number of characters that a prompt can be expected to show.


@dataclass(frozen=True)
class Proposal:
    """What a verb would do, with the question that the user has to answer first, if any.

    `carry_out` returns the exit status and the output. It does exactly what the question and the
    details say, however long the user takes. Whoever ran the verb puts the question: the terminal,
    Claude Code's prompt, or a dialog.
    """

    carry_out: Callable[[], tuple[int, str]]
    question: str = ""
    details: str = ""  # A diff or a list, which the user must be able to read in full.
    remarks: tuple[str, ...] = ()  # A dialog shows as much of these as it has room for.
    # The command line says all that the question would, or has --yes. That counts only where the
    # user is known to have typed it: in their terminal, or as a slash command.
    spelled_out: bool = False
    grants: tuple[Grant, ...] = ()  # These are what a yes would open, if anything.
    # Text that follows the output. A terminal gets it on stderr, so that JSON stays whole.
    warning: str = ""
    # What a slash command puts to the user instead, if a dialog can be shown.
    offer: Callable[[], Proposal | None] = lambda: None
    # For the audit log: what carrying it out does to held changes, and their names.
    decides: tuple[Literal["accept", "reject"], tuple[str, ...]] | None = None

    @classmethod
    def saying(cls, text: str, status: int = 0, warning: str = "") -> Proposal:
        """Return a proposal that changes nothing, and so needs no question."""
        return cls(lambda: (status, text), warning=warning)

    def for_a_prompt(self, verb: str) -> str:
        """Return the text for Claude Code's prompt, or refuse if it would be cut short there."""
        if len(self.details) > _MAX_IN_A_PROMPT:
            raise PinfoldError(
                "these changes are too long for a prompt. Name fewer paths, or ask the user to"
                f" type `! pinfold {verb}`, or to run it in their own terminal."
            )
        return "\n".join(filter(None, (" ".join((self.question, *self.remarks)), self.details)))
