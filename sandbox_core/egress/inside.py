"""What the gateway needs from a sandbox that has a network namespace of its own."""

from __future__ import annotations

import socket
from typing import Protocol


class Inside(Protocol):
    """127.0.0.0/8, ::1 and all of 198.18.0.0/15 are local there. Called from any thread."""

    def socket(self, family: int, kind: int, protocol: int = 0) -> socket.socket:
        """A socket made in the sandbox's network namespace. It may bind a low port."""

    def add_address(self, address: str) -> None:
        """Make an IPv4 address local there."""
