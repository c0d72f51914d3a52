"""How the gateway has the user asked about a host, while a connection waits."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sandbox_core.credentials.keyring import UnboundKey
    from sandbox_core.policy.decision import Decision
    from sandbox_core.policy.requests.rules import Request
    from sandbox_core.policy.requests.rulings import Ruling


class Asker:
    """Asks the user about hosts and requests. This base class has nobody to ask.

    A session under Claude Code uses a subclass that opens dialogs.
    """

    def would_ask(self, host: str) -> bool:
        """Whether `ask` would put a question. It must not wait: the gateway's thread calls it."""
        return False

    def is_named(self, host: str) -> bool:
        """Whether the text of a running command has the host. It must not wait."""
        return False

    def ask(self, host: str, subject: str) -> None:
        """Ask whether the host may be reached, and return once the answer is in force."""

    def approves(self, request: Request, ruling: Ruling) -> bool:
        """Whether the user allows the request. It waits, unless an earlier yes covers it."""
        return False

    def would_offer(self, key: UnboundKey, host: str, port: int) -> bool:
        """Whether `offer` would put a question. It must not wait."""
        return False

    def offer(self, key: UnboundKey, host: str, port: int) -> None:
        """Ask whether the key may go to the host, and return once the answer is in force."""

    def why_not(self, host: str) -> str:
        """Return the reason, if an earlier question left the host shut."""
        return ""

    def why_not_sent(self, request: Request) -> str:
        """Return the reason, if an earlier question left the request refused and still counts."""
        return ""

    def refused(self, decision: Decision) -> Decision:
        """Take note of a refusal that a yes could have spared, and return it with any advice."""
        return decision

    def declined(self, host: str) -> None:
        """Note that the user said no to the host when a tool call asked for it."""

    def command_starts(self) -> None:
        """Note that a new command starts, which gets a new allowance of questions."""

    def revoked(self, host: str) -> None:
        """Note that the user has ended the host's grant."""
