"""The errors with which masking gives up. No message here may quote a secret."""

from __future__ import annotations


class Unmaskable(Exception):
    """An entry of the settings cannot be masked, so its variable or file is hidden instead."""

    def __init__(self, reason: str, fix: str = "") -> None:
        super().__init__(reason)
        self.fix = fix


class NoMatch(Unmaskable):
    """`extract` or `decode` found nothing, so `onExtractNoMatch` decides."""


class Withheld(Exception):
    """An HTTP message cannot be rewritten safely. The proxy reports it, and ends the connection."""

    def __init__(self, reason: str, *fixes: str) -> None:
        super().__init__(reason)
        self.fixes = fixes
