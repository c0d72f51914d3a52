"""What the model and the user are told when a session starts."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sandbox_core.claude.dialog.dialogs import Dialogs
from sandbox_core.confine.backend import Unavailable
from sandbox_core.host.place import Place
from sandbox_core.log import logged
from sandbox_core.policy.decision import PinfoldError, printable
from sandbox_core.policy.model import Policy
from sandbox_core.policy.patterns import inside, tilde
from sandbox_core.report.waiting import WaitingList
from sandbox_core.undo.recording import why_unavailable
from sandbox_core.writes.held import listing, news

if TYPE_CHECKING:
    from sandbox_core.session.session import Session

_MAX_LISTED = 8
_UNDO_SECONDS = 0.5  # The start line waits this long for undo's first copy.
_UNDO = "If you destroy work by mistake, `pinfold undo` asks the user to reverse it."
_GIT = {
    "ticket": "Git can change only this ticket's own branches, and cannot push.",
    "none": "Git is read-only.",
}


def briefing(place: Place, policy: Policy, *, builtin: bool) -> str:
    """Return the model's summary of the policy."""
    cache, files = str(place.folders.cache), policy.files.for_commands()
    roots = (r for r in files.write_roots() if files.access(r) == "write" and not inside(r, cache))
    writable = [tilde(root, place.home) for root in roots] + ["/tmp"] * policy.private_tmp
    lines = [
        "pinfold holds commands and file tools to one sandbox policy.",
        f"Writable: {_listed(writable)}. Credentials are hidden, and settings are read-only.",
        f"Network: {_network(policy)}.",
        _GIT.get(policy.git_access, ""),
        "Commands run in Claude Code's own sandbox." if builtin else _asking(policy),
        "" if why_unavailable(policy) else _UNDO,
        "To see which rule applies: `pinfold why read|write|host|command X`.",
        "A call that Claude Code's permission settings deny may have met one of these rules:"
        " `pinfold why` then gives the cause and the fix.",
    ]
    return "\n".join(map(printable, filter(None, lines)))


def start_line(session: Session, dialogs: Dialogs, *, builtin: bool, try_out: bool) -> str:
    """Return the user's line. With `try_out`, start the sandbox to see whether it works."""
    policy = session.settings()
    parts = [f"pinfold is on: {policy.profile} profile, {_host_count(policy)}."]
    if builtin:
        parts.append("Commands run in Claude Code's own sandbox, with pinfold's policy.")
    elif try_out:
        try:
            session.ready()
        except PinfoldError as error:
            is_unconfined = isinstance(error, Unavailable) and not policy.fail_if_unavailable
            fate = "run UNCONFINED" if is_unconfined else "are refused"
            cause = str(error).partition("\n")[0].removeprefix("pinfold: ").rstrip(".")
            parts.append(f"Commands {fate}: {cause}. See `pinfold doctor`.")
    if cause := session.why_no_undo():
        parts.append(f"There is no undo: {cause}.")
    parts += filter(None, [session.prepare_undo(_UNDO_SECONDS)])
    with logged(OSError, PinfoldError):  # The first command reports a damaged store.
        parts += filter(None, [listing.reminder(news.waiting(session.place))])
    if dialogs.answering_hook:
        parts.append(f"It opens no dialog, since a hook in {dialogs.answering_hook} could answer.")
    return printable(" ".join(parts))


def waiting_line(session: Session) -> str:
    """Return the line that tells the user how many requests wait. It is empty if none does."""
    count = len(WaitingList(session.place).requests(session.settings()))
    counted = "1 request waits" if count == 1 else f"{count} requests wait"
    return f"pinfold: {counted} for you. See /pinfold:review." if count else ""


def _host_count(policy: Policy) -> str:
    rules = policy.network
    if rules.mode != "custom":
        return "network open" if rules.mode == "allowed" else "network blocked, 0 hosts"
    count = len({rule.pattern for rule in rules.allow})
    return f"{count} host{'s' * (count != 1)} allowed"


def _network(policy: Policy) -> str:
    rules = policy.network
    if rules.mode == "allowed":
        denied = [str(rule.pattern) for rule in rules.deny]
        return f"open, but for {_listed(['this machine', *denied])}"
    hosts = [f"{r.pattern}{' (some requests)' * (r.reach == 'narrow')}" for r in rules.allow]
    return _listed([] if rules.mode == "blocked" else hosts)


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
