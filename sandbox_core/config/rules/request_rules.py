"""Reading an entry of `sandbox.network.allow`, `ask` or `deny` that has conditions."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Literal

from sandbox_core.policy.hosts import HostPattern
from sandbox_core.policy.network import MAX_REASON
from sandbox_core.policy.origin import Origin
from sandbox_core.policy.requests.paths import UrlPattern
from sandbox_core.policy.requests.rules import Match, RequestRule, check_condition

MAX_LISTED = 200
_MATCHED = ("domain", "access", "path", "when")
_KEYS = (*_MATCHED, "unless", "reason", "yesLasts", "yesCovers")


def request_rule(
    effect: Literal["allow", "ask", "deny"],
    entry: Mapping[str, Any],
    hosts: tuple[HostPattern, ...],
    origin: Origin,
    report: Callable[[str], None],
) -> RequestRule:
    """Read one entry. Raises ValueError, and calls `report` for a part that is safe to skip."""
    _refuse_other_keys(entry, _KEYS)
    lasts, covered = entry.get("yesLasts"), _paths(entry.get("yesCovers"))
    if lasts not in (None, "request", "session"):
        raise ValueError('yesLasts is "request" or "session"')
    if (lasts or covered) and effect != "ask":
        report("yesLasts and yesCovers have no effect outside sandbox.network.ask.")
    elif lasts == "request" and covered:
        report('yesCovers has no effect, since yesLasts is "request".')
    exceptions = []
    for item in _listed(entry.get("unless")):
        if isinstance(item, dict) and item.get("mutations") is not None and effect != "allow":
            report("pinfold reads no GraphQL, so the exception with `mutations` opens nothing.")
        else:
            exceptions.append(_exception(item))
    return RequestRule(
        effect,
        _match(entry, hosts),
        origin,
        tuple(exceptions),
        str(entry.get("reason", ""))[:MAX_REASON].rstrip(". "),
        yes_lasts=lasts == "session" or bool(covered and not lasts),
        yes_covers=covered,
    )


def _exception(item: object) -> Match:
    if not isinstance(item, dict):
        return Match(paths=(UrlPattern.parse(item),))
    _refuse_other_keys(item, _MATCHED)
    hosts = tuple(HostPattern.parse(str(text)) for text in _listed(item.get("domain")))
    if (match := _match(item, hosts)) == Match():
        raise ValueError("an exception under `unless` is empty")
    return match


def _match(entry: Mapping[str, Any], hosts: tuple[HostPattern, ...]) -> Match:
    access, when = entry.get("access"), entry.get("when")
    if access not in (None, "read", "write"):
        raise ValueError('access is "read" or "write"')
    if entry.get("path") == []:
        raise ValueError("its list of paths is empty")
    when = "" if when is None else check_condition(when)
    return Match(hosts, access or "", _paths(entry.get("path")), when)


def _paths(value: object) -> tuple[UrlPattern, ...]:
    return tuple(map(UrlPattern.parse, _listed(value)))


def _listed(value: object) -> list[Any]:
    items = value if isinstance(value, list) else [] if value is None else [value]
    if len(items) > MAX_LISTED:
        raise ValueError(f"a list in it has over {MAX_LISTED} entries")
    return items


def _refuse_other_keys(entry: Mapping[str, Any], known: tuple[str, ...]) -> None:
    """Refuse an unknown key, since a misspelt condition would leave an allow rule wide open."""
    if other := next((k for k, v in entry.items() if k not in known and v is not None), None):
        raise ValueError(f"`{other[:40]}` is not one of {', '.join(known)}")
