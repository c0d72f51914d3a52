"""The answers that the rules give, and the words for them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from sandbox_core.policy.origin import Origin

ASKS_FIRST = "   (the user is asked first)"  # follows a `pinfold allow` line
_SHOWN = 10


class PinfoldError(Exception):
    """A failure whose message is meant for the user: what went wrong, and the fix."""


@dataclass(frozen=True)
class Decision:
    """Whether `action` (read, write, reach, run) on `subject` is allowed, and by which rule."""

    allowed: bool
    action: str
    subject: str
    reason: str
    origin: Origin | None = None
    fixes: tuple[str, ...] = ()
    grantable: bool = False  # The user's yes would open it.
    asks: bool = False  # An `ask` rule refused it, so a tool may prompt instead.

    def explain(self) -> str:
        verdict = "may" if self.allowed else "refused to"
        lines = [f"pinfold: {verdict} {self.action} {self.subject}: {self.reason}."]
        if self.origin:
            lines.append(f"  Rule: {self.origin}")
        lines += (f"  {fix}" for fix in self.fixes)
        return "\n".join(map(printable, lines))


@dataclass(frozen=True)
class Problem:
    """A setting that is not in force as written."""

    message: str
    origin: Origin | None = None
    fix: str = ""

    def __str__(self) -> str:
        text = f"{self.origin}: {self.message}" if self.origin else self.message
        return printable(f"{text} {self.fix}".strip())


def printable(text: str) -> str:
    """Escape what could drive a terminal or forge a line, since a command can choose names."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def some(names: Sequence[str]) -> str:
    """List names for a message. A command may have chosen them, so it is kept short and inert."""
    shown = ", ".join(printable(name[:200]) for name in names[:_SHOWN])
    return shown if len(names) <= _SHOWN else f"{shown} and {len(names) - _SHOWN} more"
