"""The one way out: judge the name, resolve it once, judge each address, and dial those."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from sandbox_core.egress import limits
from sandbox_core.egress.failures import ProxyError, Refused, cause
from sandbox_core.egress.outbound.addresses import objection
from sandbox_core.egress.outbound.asking import Asker
from sandbox_core.egress.outbound.connecting import Resolver, connect
from sandbox_core.egress.outbound.routes import Upstream, Upstreams, tunnel_through
from sandbox_core.egress.stream import Link, Stream, after
from sandbox_core.egress.traffic import TrafficMeter
from sandbox_core.host.symptoms import LEAVE_TLS_ALONE
from sandbox_core.host.ways_out import without_open_port
from sandbox_core.log import logged
from sandbox_core.policy.background_hosts import is_background
from sandbox_core.policy.decision import Decision
from sandbox_core.policy.hosts import as_address, authority
from sandbox_core.policy.network import NetworkRules, is_loopback

if TYPE_CHECKING:
    import ssl

    import h11

    from sandbox_core.credentials.keyring import UnboundKey
    from sandbox_core.credentials.vault import Vault
    from sandbox_core.egress.tls import TlsStream

Headers = tuple[tuple[str, str], ...]
LOOPBACK = ("127.0.0.1", "::1")
_LOOKUP_SECONDS = 1.0
_ASKED_AGAIN = "They are not asked about it again before their next message."


class Dialler:
    """Makes every connection that leaves the sandbox. The gateway replaces its `rules`."""

    def __init__(
        self,
        environ: Mapping[str, str],
        vault: Vault,
        report: Callable[[Decision], None],
        resolver: Resolver,
        asker: Asker,
    ) -> None:
        self.rules = NetworkRules()
        self.upstreams = Upstreams(environ)
        self.vault = vault
        self.report = report
        self.meter = TrafficMeter()
        self._resolver = resolver
        self._asker = asker
        self._ca_file = environ.get("SSL_CERT_FILE")
        self._lookups = threading.BoundedSemaphore(32)

    def refuse(self, decision: Decision) -> Refused:
        """Report a refusal, and return the exception to raise.

        The report comes before the client hears of it, so that its command's result has it.
        """
        self.report(decision)
        return Refused(decision)

    def decide(self, host: str, port: int | None) -> Decision:
        """Judge a host by its name alone, without looking it up."""
        decision = without_open_port(self.rules.decide(host, port))
        why_not = decision.grantable and self._asker.why_not(host)
        return replace(decision, reason=why_not) if why_not else decision

    def would_ask(self, host: str, port: int | None) -> bool:
        """Whether a connection may come as far as `dial`, to wait there for the user's answer."""
        rules = self.rules
        if not self._asker.would_ask(host) or is_loopback(host):
            return False
        if is_background(host) and not self._asker.is_named(host):
            return False
        if as_address(host) is not None and (
            rules.names_only or objection(rules, host, host, port or 80)
        ):
            return False
        return rules.decide(host, port).grantable

    def verdict(self, host: str, port: int, addresses: Sequence[str]) -> Decision:
        """Judge a host by its name, and then by each of its addresses."""
        rules = self.rules
        decision = self.decide(host, port)
        if not decision.allowed:
            return decision
        objections = (objection(rules, host, address, port) for address in addresses)
        return next(filter(None, objections), decision)

    def ends_tls(self, host: str, port: int) -> bool:
        """Whether the proxy has to read the host's HTTPS, if only to look for a key's stand-in."""
        return self.vault.ends_tls(host, port) or bool(self._keys_to_offer(host, port))

    def ways_around_tls(self, host: str, port: int) -> tuple[str, ...]:
        """The fix for a client or a host that cannot work while the proxy ends its TLS."""
        if not self.ends_tls(host, port):
            return ()
        if self.rules.about(host, port):
            return LEAVE_TLS_ALONE, "Its rules on requests could not be checked, and must go too."
        return LEAVE_TLS_ALONE, "It then gets no masked secret."

    def offer_keys(self, host: str, port: int, request: h11.Request) -> None:
        """Ask the user about each key without a host whose stand-in `request` carries."""
        for key in self._keys_to_offer(host, port):
            from sandbox_core.credentials.keyring import Permit
            from sandbox_core.credentials.traffic.request import RequestRewriter

            if RequestRewriter(Permit((key.secret,))).finds_a_stand_in(request):
                self._asker.offer(key, host, port)

    def _keys_to_offer(self, host: str, port: int) -> list[UnboundKey]:
        unbound = self.vault.unbound(host, port)
        return [key for key in unbound if self._asker.would_offer(key, host, port)]

    def require_same_host(self, host: str, port: int, claimed: str, where: str) -> None:
        """Refuse a connection to `host` in which the client names another, `claimed`.

        One address can serve many hosts, and the server picks one by that second name. `where` says
        where the client put it, for the message.
        """
        if claimed == host or (is_loopback(host) and is_loopback(claimed)):
            return
        # A client that dialled an address may name any host that is open to it without conditions.
        by_address = as_address(host) is not None and not self.vault.ends_tls(host, port)
        rules = self.rules
        if by_address and rules.decide(claimed, port).allowed and not rules.about(claimed, port):
            return
        reason = f"{where} names another host, {claimed}"
        fix = "Connect to that host by its own name."
        raise self.refuse(Decision(False, "reach", authority(host, port), reason, None, (fix,)))

    def admit_request(
        self, link: Link, host: str, port: int, head: tuple[str, str, Headers] | None = None
    ) -> None:
        """Judge one request by its host's rules on requests, and ask the user if they say so.

        `head` is the method, the target and the headers, or None for traffic that is not HTTP.
        Raises Refused.
        """
        # This is set before the rules are read, so a change of rules cannot miss this link.
        link.is_opaque = head is None or any(name == "upgrade" for name, _ in head[2])
        self._await_answer(host, port)
        if not self.rules.about(host, port):
            return
        from sandbox_core.policy.requests.rules import Request
        from sandbox_core.policy.requests.rulings import judge

        request = Request(host, port, *head) if head else Request(host, port)
        decision = (ruling := judge(self.rules, request)).decision
        if decision.asks and decision.subject == request.subject:
            was_opaque, link.is_opaque = link.is_opaque, False  # nothing passes while it waits
            is_approved, link.is_opaque = self._asker.approves(request, ruling), was_opaque
            if not is_approved and (why_not := self._asker.why_not_sent(request)):
                fixes = (_ASKED_AGAIN, *(decision.fixes if decision.grantable else ()))
                decision = replace(decision, reason=why_not, fixes=fixes)
            elif (now := judge(self.rules, request)) != ruling:  # the rules changed meanwhile
                decision = now.decision
            elif is_approved:
                decision = replace(decision, allowed=True, reason="the user said yes", fixes=())
        if not decision.allowed:
            raise self.refuse(decision)
        self.report(decision)

    def note_reply(self, host: str, port: int, request: h11.Request, reply: h11.Response) -> None:
        """Hear the head of a reply before its client does. Only a subclass has a use for it."""

    def url_proxy(self, link: Link, host: str, port: int) -> Upstream | None:
        """Return the upstream proxy for unencrypted HTTP, if it is one that takes whole URLs."""
        self._await_answer(host, port)
        if not self.rules.decide(host, port).allowed:
            return None  # `dial` refuses it, which matters more than a fault in the proxy's URL.
        socks = link.prefers_socks
        upstream = self.upstreams.choose(self.rules, host, port, plain=True, socks=socks)
        return upstream if upstream and upstream.speaks_http else None

    def dial(self, link: Link, host: str, port: int, *, forward: Upstream | None = None) -> Stream:
        """Connect to the host or, with `forward`, to that HTTP proxy itself. Raises ProxyError."""
        link.attach(None)
        self._await_answer(host, port)
        self._admit(link, host, port, ())
        upstream = forward or self.upstreams.choose(
            self.rules, host, port, plain=port == 80, socks=link.prefers_socks
        )
        try:
            addresses = self._resolve_briefly(host) if upstream else self._resolve(host)
            self.report(self._admit(link, host, port, addresses))
            if upstream is None:
                link.attach(server := Stream(connect(addresses, port)))
                return self.meter.watch(host, server)
            server = self._reach(link, upstream)
            self.meter.watch(host, server.wire)
            if not forward:
                tunnel_through(upstream, server, host, port)
            return server
        except (OSError, ValueError) as error:
            why = cause(error) if isinstance(error, OSError) else error
            way = f" through {upstream}" if upstream else ""
            raise ProxyError(502, f"could not reach {authority(host, port)}{way}: {why}") from None

    def secure(self, server: Stream, host: str, port: int, *, http2: bool = False) -> TlsStream:
        """Start TLS with the host, and verify it. Raises ProxyError."""
        from sandbox_core.egress.tls import TlsStream

        try:
            ours = self.ends_tls(host, port)
            context = self.vault.client_context(http2=http2) if ours else self._usual_trust
            secured = TlsStream(server, context, host)
            secured.handshake(after(limits.HEAD_SECONDS))
        except OSError as error:
            why = getattr(error, "verify_message", None) or cause(error)
            if ours and "ALERT" in why.upper():  # It may have wanted a client's certificate.
                why = " ".join((f"{why}.", *self.ways_around_tls(host, port))).rstrip(".")
            raise ProxyError(502, f"TLS with {authority(host, port)} failed: {why}") from None
        return secured

    def _await_answer(self, host: str, port: int) -> None:
        """Ask the user about the host, if they can open it, and wait for the answer.

        This comes before the name is looked up, since a lookup can carry data out too.
        """
        if self.would_ask(host, port):
            self._asker.ask(host, self.rules.decide(host, port).subject)

    def _admit(self, link: Link, host: str, port: int, addresses: Sequence[str]) -> Decision:
        # The target is set before the rules are read, so a change of rules cannot miss this link.
        link.target = (host, port, tuple(addresses))
        if not (decision := self.verdict(host, port, addresses)).allowed:
            link.target = None
            raise self.refuse(decision)
        return decision

    def _resolve(self, host: str) -> Sequence[str]:
        if is_loopback(host):
            # A server may listen on IPv4 or on IPv6, and a client in the sandbox cannot tell which.
            address = as_address(host)
            first = [host] if address and address.is_loopback else []
            return list(dict.fromkeys([*first, *LOOPBACK]))
        return [host] if as_address(host) is not None else self._resolver(host)

    def _resolve_briefly(self, host: str) -> Sequence[str]:
        """Return the addresses that a short lookup finds for a host behind an upstream proxy.

        That proxy resolves names itself, and they may not resolve here at all. But it may run on
        this machine, so the addresses that are known here within a second are still judged.
        """
        if as_address(host) is not None:
            return [host]
        found: list[str] = []

        def look() -> None:
            try:
                with logged(OSError):
                    found.extend(self._resolver(host))
            finally:
                self._lookups.release()

        if self._lookups.acquire(timeout=_LOOKUP_SECONDS):
            thread = threading.Thread(target=look, daemon=True)
            thread.start()
            thread.join(_LOOKUP_SECONDS)
        return tuple(found)

    def _reach(self, link: Link, upstream: Upstream) -> Stream:
        """Connect to the upstream proxy. The user named it, so its address is not judged."""
        link.attach(proxy := Stream(connect(self._resolve(upstream.host), upstream.port)))
        if upstream.scheme != "https":
            return proxy
        from sandbox_core.egress.tls import TlsStream

        secured = TlsStream(proxy, self._usual_trust, upstream.host)
        secured.handshake(after(limits.HEAD_SECONDS))
        return secured

    @cached_property
    def _usual_trust(self) -> ssl.SSLContext:
        import ssl

        return ssl.create_default_context(cafile=self._ca_file)
