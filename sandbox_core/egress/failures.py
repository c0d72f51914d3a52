"""Why a connection went no further."""

from __future__ import annotations

from sandbox_core.policy.decision import Decision, printable


class Failure(Exception):
    """Not the policy's doing: a bad request, or a host that does not answer."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(printable(f"pinfold: {message}."))
        self.status = status


class Refused(Failure):
    """The policy's doing. It is reported, so that the command's result can explain it."""

    def __init__(self, decision: Decision) -> None:
        Exception.__init__(self, decision.explain())
        self.status = 403
        self.decision = decision


def cause(error: OSError) -> str:
    return error.strerror or str(error) or type(error).__name__
