"""Why a connection went no further."""

from __future__ import annotations

from sandbox_core.policy.decision import Decision, printable


class ProxyError(Exception):
    """A connection failed for a reason other than a rule, such as a host that is down.

    `status` is the HTTP status with which the client is told.
    """

    def __init__(self, status: int, message: str) -> None:
        super().__init__(printable(f"pinfold: {message}."))
        self.status = status


class Refused(ProxyError):
    """A rule refused a connection. It is reported, so that the command's result can explain it."""

    def __init__(self, decision: Decision) -> None:
        Exception.__init__(self, decision.explain())
        self.status = 403
        self.decision = decision


def cause(error: OSError) -> str:
    return error.strerror or str(error) or type(error).__name__
