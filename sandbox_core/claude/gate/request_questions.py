"""Asking about one request while it waits, and remembering the yeses that last."""

from __future__ import annotations

from sandbox_core.claude.dialog.dialogs import ANSWER_SECONDS
from sandbox_core.claude.dialog.forms import Form
from sandbox_core.policy.requests.rules import Match, Request, RequestRule
from sandbox_core.policy.requests.rulings import Ruling

_MAX_KEPT = 1000


class Yeses:
    """Each holds for one rule on one host, so that another rule still asks."""

    def __init__(self) -> None:
        self._given: set[tuple[RequestRule, str, int, str]] = set()

    def cover(self, request: Request, ruling: Ruling) -> bool:
        keys = (_key(rule, request) for rule in ruling.asking)
        return not ruling.decision.grantable and all(key in self._given for key in keys)

    def add(self, request: Request, ruling: Ruling) -> None:
        if len(self._given) < _MAX_KEPT and not request.is_opaque:
            self._given |= {_key(rule, request) for rule in ruling.asking if rule.yes_lasts}


def form(request: Request, ruling: Ruling, command: str) -> Form:
    if request.is_opaque:
        subject = f"pinfold: allow one connection to {request.subject}, which it cannot read?"
        return Form(subject, (command, f"No answer in {ANSWER_SECONDS} s is a no."))
    rule = next((rule for rule in ruling.asking if rule.yes_lasts), None)
    span = "this once" if rule is None else "for this session"
    if rule and _is_covered(rule, request):
        span = f"and all that it asks about in {', '.join(p.text for p in rule.yes_covers)}, {span}"
    why = next((each.reason for each in ruling.asking if each.reason), ruling.decision.reason)
    return Form(
        f"pinfold: send {request.subject}, {span}?",
        (f"Why you are asked: {why}.", command),
        [request.path] if request.subject.endswith("…") else [],
    )


def _key(rule: RequestRule, request: Request) -> tuple[RequestRule, str, int, str]:
    what = "" if _is_covered(rule, request) else f"{request.method} {request.target}"
    return rule, request.host, request.port, "opaque" if request.is_opaque else what


def _is_covered(rule: RequestRule, request: Request) -> bool:
    if not rule.yes_covers or request.is_opaque:
        return False
    return all(map(Match(paths=rule.yes_covers).opens, request.readings(with_path=True)))
