"""The ways in which masking gives up. No message here may quote a secret."""

from __future__ import annotations

from sandbox_core.policy.decision import Decision, PinfoldError


class Unmaskable(Exception):
    """An entry that cannot be masked, and is therefore denied."""

    def __init__(self, reason: str, fix: str = "") -> None:
        super().__init__(reason)
        self.fix = fix


class NoMatch(Unmaskable):
    """`extract` or `decode` found nothing, so `onExtractNoMatch` decides."""


class Unsafe(Exception):
    """A message that cannot be passed on. The exchange adds the host, and makes it a `Refused`."""

    def __init__(self, reason: str, *fixes: str) -> None:
        super().__init__(reason)
        self.fixes = fixes


class Refused(PinfoldError):
    """The relay must report `decision` and close both connections."""

    def __init__(self, decision: Decision) -> None:
        super().__init__(decision.explain())
        self.decision = decision
