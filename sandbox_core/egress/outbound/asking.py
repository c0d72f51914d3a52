"""How the gateway has the user asked about a host, while a connection waits."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sandbox_core.policy.requests.rules import Request
    from sandbox_core.policy.requests.rulings import Ruling


class Asker:
    """This one has nobody to ask. A session under Claude Code brings one that has."""

    def would_ask(self, host: str) -> bool:
        """Quick: the gateway's own thread calls it."""
        return False

    def ask(self, host: str, subject: str) -> None:
        """Returns once the answer is in force."""

    def approves(self, request: Request, ruling: Ruling) -> bool:
        """It waits for the user, unless an earlier yes covers it."""
        return False

    def why_not(self, host: str) -> str:
        """What came of an earlier question, if it left the host shut."""
        return ""

    def why_not_sent(self, request: Request) -> str:
        """What came of a question about it, if that still holds."""
        return ""

    def command_starts(self) -> None:
        """It may be asked about afresh."""

    def revoked(self, host: str) -> None:
        """The user has ended its grant."""
