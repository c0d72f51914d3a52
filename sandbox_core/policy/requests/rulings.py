"""The verdict on one request: `deny`, then `ask`, then `allow`."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from sandbox_core.policy.decision import ASKS_FIRST, Decision
from sandbox_core.policy.network import NetworkRules
from sandbox_core.policy.requests.rules import Reading, Request, RequestRule

_NO_GRANT = "No grant opens it. To allow it, ask the user to change that rule."
_NOT_READABLE = "pinfold cannot read it, and its host has rules on requests"


class Ruling(NamedTuple):
    """The decision on a request, and the `ask` rules that a yes from the user would satisfy."""

    decision: Decision
    asking: tuple[RequestRule, ...] = ()


def judge(rules: NetworkRules, request: Request) -> Ruling:
    """Judge a request under every reading of it, so that no server's parsing gets past a rule."""
    host = rules.decide(request.host, request.port)
    action = "send" if request.method else "reach"
    if not host.allowed:
        return Ruling(host)
    passes = Ruling(replace(host, action=action, subject=request.subject))
    if not (about := rules.about(request.host, request.port)):
        return passes

    def refusal(reason: str, rule: RequestRule, fix: str = _NO_GRANT) -> Decision:
        said = f"{reason}: {rule.reason}" if rule.reason else reason
        fixes = (rule.origin.way_out or fix,)
        return Decision(False, action, request.subject, said, rule.origin, fixes)

    readings: list[Reading] = []
    if not request.is_opaque:
        try:
            readings = request.readings(any(rule.reads_the_path for rule in about))
        except ValueError as error:
            fix = "Send it in its plain spelling."
            return Ruling(refusal(str(error), about[0]._replace(reason=""), fix))

    def catching(effect: str) -> tuple[RequestRule, ...]:
        found = (rule for rule in about if rule.effect == effect)
        return tuple(r for r in found if request.is_opaque or any(map(r.applies, readings)))

    if denying := catching("deny"):
        return Ruling(refusal(_NOT_READABLE if request.is_opaque else "it is denied", denying[0]))
    asking = catching("ask")
    opening = [rule for rule in about if rule.effect == "allow"]
    if opening and (request.is_opaque or not _is_opened(opening, readings)):
        reason = _NOT_READABLE if request.is_opaque else "its host is open only for other requests"
        fix = f"To open the whole host, run: pinfold allow host {host.subject}{ASKS_FIRST}"
        decision = replace(refusal(reason, opening[0], fix), grantable=True, asks=True)
    elif asking:
        fix = "The user is asked in an interactive session. Otherwise they can change that rule."
        decision = replace(refusal("it needs the user's yes", asking[0], fix), asks=True)
    else:
        return passes
    if rules.lock and decision.grantable:
        fixes = (rules.lock.way_out or f"No grant opens it, because of {rules.lock}.",)
        return Ruling(replace(decision, fixes=fixes, grantable=False, asks=False))
    return Ruling(decision, asking)


def _is_opened(opening: list[RequestRule], readings: list[Reading]) -> bool:
    """Whether an allow rule opens each reading.

    npm fetches `/@scope%2fname`. So for a GET or HEAD, an escaped slash counts only as a slash.
    """
    return all(
        any(rule.applies(reading) for rule in opening)
        for reading in readings
        if not (reading.is_read and any("/" in step for step in reading.path))
    )
