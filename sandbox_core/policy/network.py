"""Which hosts may be reached."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from sandbox_core.policy.decision import ASKS_FIRST, Decision
from sandbox_core.policy.hosts import HostPattern, as_address, authority
from sandbox_core.policy.origin import Origin, Scope

NetworkMode = Literal["custom", "blocked", "allowed"]
WEB_PORTS = (80, 443)


class HostRule(NamedTuple):
    pattern: HostPattern
    origin: Origin


def is_loopback(host: str) -> bool:
    if (address := as_address(host)) is not None:
        return address.is_loopback or address.is_unspecified
    return host == "localhost" or host.endswith(".localhost")


@dataclass(frozen=True)
class NetworkRules:
    allow: tuple[HostRule, ...] = ()
    deny: tuple[HostRule, ...] = ()
    ask: tuple[HostRule, ...] = ()  # shut until granted, whatever else allows them
    mode: NetworkMode = "custom"
    mode_origin: Origin | None = None
    lock: Origin | None = None  # the setting that forbids asking for more hosts
    names_only: Origin | None = None  # the profile under which an address must be listed
    local_binding: bool = False
    http_proxy_port: int | None = None
    socks_proxy_port: int | None = None

    def decide(self, host: str, port: int | None) -> Decision:
        """Judge a canonical host by name. Without `port`, say whether any port of it is open."""
        subject = authority(host, None if port in WEB_PORTS and not is_loopback(host) else port)
        if denial := self.denial(host, port):
            fix = "No grant opens it. To allow it, ask the user to remove that rule."
            return _refusal(subject, "it is denied", denial.origin, fix)
        if self.mode == "blocked":
            fix = 'To allow it, ask the user to set pinfold.networkMode to "custom".'
            return _refusal(subject, "the network is blocked", self.mode_origin, fix)
        listed = self.listing(host, port)
        granted = listed and listed.origin.scope is Scope.GRANT
        ask = next((rule for rule in self.ask if rule.pattern.matches(host, port)), None)
        if ask and not granted:
            return self._unlisted(subject, "it needs the user's yes", ask.origin)
        if self.names_only and as_address(host) is not None and not is_loopback(host):
            named = (rule for rule in self.allow if not rule.pattern.wild)
            if not any(rule.pattern.matches(host, port) for rule in named):
                reason = "an address that is not listed could be the code host's"
                return replace(self._unlisted(subject, reason), origin=self.lock or self.names_only)
        if listed:
            return Decision(True, "reach", subject, "it is on the allow list", listed.origin)
        if is_loopback(host):
            return self._unlisted(subject, "a service on this machine opens only by its port")
        if self.mode == "allowed":
            return Decision(True, "reach", subject, "the network is open", self.mode_origin)
        return self._unlisted(subject, "it is not on the allow list")

    def denial(self, host: str, port: int | None) -> HostRule | None:
        """The deny rule that covers it. Ask this of each address that a name resolves to, too."""
        for rule in self.deny:
            if (port is not None or rule.pattern.port is None) and _covers(rule, host, port):
                return rule
        return None

    def listing(self, host: str, port: int | None) -> HostRule | None:
        """The allow rule that covers it, a grant first. This machine opens only port by port."""
        rules = [rule for rule in self.allow if _covers(rule, host, port)]
        if is_loopback(host):
            rules = [r for r in rules if r.pattern.port and not r.pattern.wild]
        return max(rules, key=lambda rule: rule.origin.scope is Scope.GRANT, default=None)

    def _unlisted(self, subject: str, reason: str, origin: Origin | None = None) -> Decision:
        if self.lock:
            fix = "That setting rules out a grant. Its owner can add the host to allowedDomains."
            return _refusal(subject, reason, self.lock, fix)
        word = f"'{subject}'" if "[" in subject else subject
        fixes = (
            f"To allow it, run: pinfold allow host {word}{ASKS_FIRST}",
            f'To keep it, add "{subject}" to sandbox.network.allowedDomains.',
        )
        return Decision(False, "reach", subject, reason, origin, fixes, True, origin is not None)


def _refusal(subject: str, reason: str, origin: Origin | None, fix: str) -> Decision:
    way_out = origin.way_out if origin else ""
    return Decision(False, "reach", subject, reason, origin, (way_out or fix,))


def _covers(rule: HostRule, host: str, port: int | None) -> bool:
    """All the spellings of this machine are one host."""
    same_machine = is_loopback(host) and is_loopback(rule.pattern.host)
    return rule.pattern.matches(rule.pattern.host if same_machine else host, port)
