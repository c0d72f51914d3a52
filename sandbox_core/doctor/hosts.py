"""The third gate: commands reach few hosts, and none that a stranger controls."""

from __future__ import annotations

from collections.abc import Iterator

from sandbox_core.config.rules.code_hosts import remote_hosts
from sandbox_core.doctor.finding import REPORT, Finding
from sandbox_core.doctor.probing import Probed
from sandbox_core.host.place import Place
from sandbox_core.policy.hosts import HostPattern
from sandbox_core.policy.network import HostRule, NetworkRules, is_loopback

_CODE_HOSTS = ("github.com", "gitlab.com", "bitbucket.org", "dev.azure.com", "codeberg.org")
_UPLOADS = ("", "api.", "gist.", "ssh.", "altssh.", "uploads.")
# Anyone can run a server under these.
_RENTED = (
    "amazonaws.com", "appspot.com", "azurewebsites.net", "cloudfront.net", "fly.dev",
    "googleapis.com", "herokuapp.com", "netlify.app", "ngrok-free.app", "ngrok.io", "pages.dev",
    "run.app", "trycloudflare.com", "vercel.app", "windows.net", "workers.dev", "co.uk", "com.au",
)  # fmt: skip
_NAME_THEM = "List the hosts that you use instead. `pinfold log --kind connection` shows them."


def probes(probed: Probed) -> Iterator[Finding]:
    if probed.host_refused:
        yield Finding("ok", "An unlisted host was refused.")
    elif probed.host_refused is not None:
        yield Finding("fail", "The proxy did not refuse an unlisted host.", REPORT)


def breadth(place: Place, rules: NetworkRules) -> Iterator[Finding]:
    if rules.mode == "blocked":
        yield Finding("ok", "The network is blocked.")
        return
    if rules.mode == "allowed":
        fix = f'Set pinfold.networkMode to "custom". {_NAME_THEM}'
        yield Finding(
            "fail", "Commands reach every host that is not denied.", fix, rules.mode_origin
        )
        return
    known = (*_CODE_HOSTS, *remote_hosts(place))
    uploads = [prefix + host for host in known if not is_loopback(host) for prefix in _UPLOADS]
    flagged = [found for rule in rules.allow if (found := _too_wide(rule, rules, uploads))]
    yield from flagged
    if not flagged:
        count = len({rule.pattern for rule in rules.allow})
        yield Finding("ok", f"Hosts on the allow list: {count}, with no wildcard or code host.")


def _too_wide(rule: HostRule, rules: NetworkRules, uploads: list[str]) -> Finding | None:
    pattern = rule.pattern
    if pattern.wild and _open_to_strangers(pattern):
        message = f"The wildcard {pattern} takes in hosts that anyone can set up."
        return Finding("fail", message, _NAME_THEM, rule.origin)
    if pattern.wild:
        message = f"The wildcard {pattern} allows every host under it, now and later."
        return Finding("warn", message, _NAME_THEM, rule.origin)
    is_whole = not rules.narrowed_by(pattern.host, pattern.port or 443)
    if pattern.host in uploads and is_whole and rules.decide(pattern.host, pattern.port).allowed:
        return Finding(
            "warn",
            f"{pattern} is a whole code host: a command can upload to any account there.",
            "Remove it, and allow it for one session when asked, or push from your own terminal.",
            rule.origin,
        )
    return None


def _open_to_strangers(pattern: HostPattern) -> bool:
    """Return whether the labels after the last star fall short of one owner's domain."""
    fixed = pattern.host.rpartition("*")[2].partition(".")[2]
    return "." not in fixed or any(f".{fixed}".endswith(f".{domain}") for domain in _RENTED)
