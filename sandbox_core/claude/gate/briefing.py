"""The few lines that the model gets when a session starts."""

from __future__ import annotations

from sandbox_core.host.place import Place
from sandbox_core.policy.decision import printable
from sandbox_core.policy.model import Policy
from sandbox_core.policy.patterns import inside, tilde

_MAX_LISTED = 8
_GIT = {
    "ticket": "Git can change only this ticket's own branches, and cannot push.",
    "none": "Git is read-only.",
}


def briefing(place: Place, policy: Policy, *, builtin: bool) -> str:
    cache, files = str(place.folders.cache), policy.files.for_commands()
    roots = (r for r in files.write_roots() if files.access(r) == "write" and not inside(r, cache))
    writable = [tilde(root, place.home) for root in roots] + ["/tmp"] * policy.private_tmp
    lines = [
        "pinfold holds commands and file tools to one sandbox policy.",
        f"Writable: {_listed(writable)}. Credentials are hidden, and settings are read-only.",
        f"Network: {_network(policy)}.",
        _GIT.get(policy.git_access, ""),
        "Commands run in Claude Code's own sandbox." if builtin else _asking(policy),
        "To see which rule applies: `pinfold why read|write|host|command X`.",
    ]
    return "\n".join(map(printable, filter(None, lines)))


def _network(policy: Policy) -> str:
    rules = policy.network
    if rules.mode == "allowed":
        denied = [str(rule.pattern) for rule in rules.deny]
        return f"open, but for {_listed(['this machine', *denied])}"
    return _listed([] if rules.mode == "blocked" else [str(rule.pattern) for rule in rules.allow])


def _asking(policy: Policy) -> str:
    hosts = not policy.network.lock and policy.network.mode != "blocked"
    kinds = [kind for kind in ("read", "write") if kind not in policy.grant_locks]
    forms = [*["`pinfold allow host NAME`"] * hosts, *(f"`pinfold allow {k} PATH`" for k in kinds)]
    if not forms:
        return "Nothing more can be opened in this session."
    return (
        f"For more, run {' or '.join(forms)} alone as a command: the user is asked. "
        "Do not work around a refusal."
    )


def _listed(items: list[str]) -> str:
    items = list(dict.fromkeys(items))
    more = f" and {len(items) - _MAX_LISTED} more" if len(items) > _MAX_LISTED else ""
    return ", ".join(items[:_MAX_LISTED]) + more or "none"
