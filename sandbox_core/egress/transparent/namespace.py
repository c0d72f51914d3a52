"""What the gateway needs from a sandbox that has a network namespace of its own."""

from __future__ import annotations

import socket
from typing import Protocol


class NetworkNamespace(Protocol):
    """It has `lo` and nothing else. Called from any thread."""

    def socket(self, family: int, kind: int, protocol: int = 0) -> socket.socket:
        """A socket made in the sandbox's network namespace. Its holder has all rights there."""
