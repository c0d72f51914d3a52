"""Which hosts may be reached."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, NamedTuple

from sandbox_core.policy.decision import ASKS_FIRST, Decision
from sandbox_core.policy.hosts import HostPattern, as_address, authority
from sandbox_core.policy.origin import Origin, Scope

if TYPE_CHECKING:
    from sandbox_core.policy.requests.rules import RequestRule

NetworkMode = Literal["custom", "blocked", "allowed"]
MAX_REASON = 300
WEB_PORTS = (80, 443)


class HostRule(NamedTuple):
    """One host in an allow, ask or deny list.

    `reach` matters for an allow rule. A "narrow" one opens only the requests that its conditions
    match. A "whole" one opens all, even beside a narrow rule, while a "listed" one gives way to it.
    """

    pattern: HostPattern
    origin: Origin
    reach: Literal["listed", "narrow", "whole"] = "listed"
    reason: str = ""  # The rule's author wrote it, to be shown in a refusal or a question.


def is_loopback(host: str) -> bool:
    if (address := as_address(host)) is not None:
        return address.is_loopback or address.is_unspecified
    return host == "localhost" or host.endswith(".localhost")


@dataclass(frozen=True)
class NetworkRules:
    allow: tuple[HostRule, ...] = ()
    deny: tuple[HostRule, ...] = ()
    ask: tuple[HostRule, ...] = ()  # shut until granted, whatever else allows them
    requests: tuple[RequestRule, ...] = ()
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
            return _refusal(subject, _because("it is denied", denial), denial.origin, fix)
        if self.mode == "blocked":
            fix = 'To allow it, ask the user to set pinfold.networkMode to "custom".'
            return _refusal(subject, "the network is blocked", self.mode_origin, fix)
        listed = self.listing(host, port)
        granted = listed and listed.origin.scope is Scope.GRANT
        ask = next((rule for rule in self.ask if rule.pattern.matches(host, port)), None)
        if ask and not granted:
            return self._unlisted(subject, _because("it needs the user's yes", ask), ask.origin)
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

    def about(self, host: str, port: int | None) -> list[RequestRule]:
        """Return the rules on the host's requests, less narrow ones if a rule opens it whole."""
        found = [rule for rule in self.requests if rule.match.names(host, port)]
        if found and any(r.reach == "whole" and covers(r.pattern, host, port) for r in self.allow):
            return [rule for rule in found if rule.effect != "allow"]
        return found

    def judged_hosts(self) -> tuple[HostPattern, ...]:
        return tuple(dict.fromkeys(host for rule in self.requests for host in rule.match.hosts))

    def narrowed_by(self, host: str, port: int | None) -> Origin | None:
        return next((r.origin for r in self.about(host, port) if r.effect == "allow"), None)

    def denial(self, host: str, port: int | None) -> HostRule | None:
        """Return the deny rule that covers a name, or an address that a name resolves to."""
        for rule in self.deny:
            if (port is not None or rule.pattern.port is None) and covers(rule.pattern, host, port):
                return rule
        return None

    def listing(self, host: str, port: int | None) -> HostRule | None:
        """Return the covering allow rule, a grant first. For this machine it must name a port."""
        rules = [rule for rule in self.allow if covers(rule.pattern, host, port)]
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


def _because(reason: str, rule: HostRule) -> str:
    return f"{reason}: {rule.reason}" if rule.reason else reason


def covers(pattern: HostPattern, host: str, port: int | None) -> bool:
    """Whether the pattern matches, given that all the names of this machine are one host."""
    same_machine = is_loopback(host) and is_loopback(pattern.host)
    return pattern.matches(pattern.host if same_machine else host, port)
