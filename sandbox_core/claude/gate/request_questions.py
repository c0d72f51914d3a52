"""Asking about one request while it waits, and remembering the yeses that last."""

from __future__ import annotations

from sandbox_core.claude.dialog.forms import Form
from sandbox_core.policy.requests.rules import Match, Request, RequestRule
from sandbox_core.policy.requests.rulings import Ruling

_MAX_KEPT = 1000
_Key = tuple[RequestRule, str, int, tuple[str, ...]]


class RequestApprovals:
    """The yeses that last. Each holds for one rule on one host, so another rule still asks."""

    def __init__(self) -> None:
        self._given: set[_Key] = set()

    def cover(self, request: Request, ruling: Ruling) -> bool:
        keys = (_key(rule, request) for rule in ruling.asking)
        return not ruling.decision.grantable and all(key in self._given for key in keys)

    def add(self, request: Request, ruling: Ruling) -> None:
        if len(self._given) < _MAX_KEPT and not request.is_opaque:
            self._given |= {_key(rule, request) for rule in ruling.asking if rule.yes_lasts}


def form(request: Request, ruling: Ruling, command: str, seconds: int) -> Form:
    """Return the question about `request`, which says how long a yes will last."""
    if request.is_opaque:
        subject = f"pinfold: allow one connection to {request.subject}, which it cannot read?"
        return Form(subject, (command, f"No answer in {seconds} s is a no."))
    lasting = [rule for rule in ruling.asking if rule.yes_lasts]
    span = "for this session" if lasting else "this once"
    if covered := [
        p.text for rule in lasting if _is_covered(rule, request) for p in rule.yes_covers
    ]:
        span = f"and all that it asks about in {', '.join(dict.fromkeys(covered))}, {span}"
    why = next((each.reason for each in ruling.asking if each.reason), ruling.decision.reason)
    return Form(
        f"pinfold: send {_named(request)}, {span}?",
        (f"Why you are asked: {why}.", command),
        [request.path] if request.subject.endswith("…") else [],
    )


def _named(request: Request) -> str:
    others = [*request.methods[1:], *request.paths[1:]]
    return f"{request.subject} (overridden to {', '.join(others)})" if others else request.subject


def _key(rule: RequestRule, request: Request) -> _Key:
    what = () if _is_covered(rule, request) else (request.target, *request.methods, *request.paths)
    return rule, request.host, request.port, ("opaque",) if request.is_opaque else what


def _is_covered(rule: RequestRule, request: Request) -> bool:
    if not rule.yes_covers or request.is_opaque:
        return False
    return all(map(Match(paths=rule.yes_covers).opens, request.readings(with_path=True)))
