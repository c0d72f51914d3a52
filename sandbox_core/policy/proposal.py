"""One of pinfold's own commands, worked out and ready to be done."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from sandbox_core.policy.decision import PinfoldError

_MAX_IN_A_PROMPT = 4000  # characters that a prompt can be expected to show


@dataclass(frozen=True)
class Proposal:
    """`carry_out` gives the exit status and the output. With a `question`, only after a yes.

    It does exactly what the question and the details say, however long the user takes.
    """

    carry_out: Callable[[], tuple[int, str]]
    question: str = ""
    details: str = ""
    remarks: tuple[str, ...] = ()  # a dialog shows as much of them as it has room for

    def for_a_prompt(self, verb: str) -> str:
        if len(self.details) > _MAX_IN_A_PROMPT:
            raise PinfoldError(
                "these changes are too long for a prompt. Name fewer paths, or ask the user to"
                f" type `! pinfold {verb}`, or to run it in their own terminal."
            )
        return "\n".join(filter(None, (" ".join((self.question, *self.remarks)), self.details)))
