"""Lets a pull follow an allowed registry to its token service and to the store of its layers.

No list could name those hosts, so the engine has a proxy port of its own, on which the replies are
read. Only the very URLs that a registry names are opened, and only on that port.

Commands control the engine, so a reply counts only if the request could not have steered it.
"""

from __future__ import annotations

import re
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

from sandbox_core.egress.outbound.dialler import Dialler, Headers
from sandbox_core.egress.stream import Link
from sandbox_core.policy.decision import Decision
from sandbox_core.policy.hosts import HostPattern, as_address, parse_host
from sandbox_core.policy.network import HostRule, NetworkRules, is_loopback
from sandbox_core.policy.origin import Origin, Scope

if TYPE_CHECKING:
    import h11

Endpoint = tuple[str, int]
# See the OCI distribution specification. No query passes, so an open redirect cannot be used.
_REGISTRY_PATH = re.compile(r"/v2/([a-z0-9._/-]+/(manifests|blobs)/[\w.:-]+)?")
# These are what engines send. With another, such as X-Forwarded-Host, a client could choose where
# many a server redirects it to.
_PULL_HEADERS = frozenset(
    b"host user-agent accept accept-encoding authorization connection content-length range referer"
    b" if-none-match traceparent tracestate baggage".split()
)
_REALM = re.compile(r'(?i)bearer .*?\brealm="([^"]+)"')
_MAX_REFERRALS = 512


class Referral(NamedTuple):
    registry: Endpoint
    is_login: bool  # A token may be asked for with any query, and with a POST.


class PullDialler(Dialler):
    """Shares everything with the commands' dialler, and adds the referrals to its rules."""

    def __init__(self, shared: Dialler) -> None:
        vars(self).update(vars(shared))
        self._shared = shared
        # It is replaced and never changed, so that any thread may read it.
        self._referrals: dict[tuple[Endpoint, str], Referral] = {}
        self._noting = threading.Lock()
        self._private: set[Endpoint] = set()  # These allowed hosts have had a private address.

    @property
    def rules(self) -> NetworkRules:  # type: ignore[override]
        rules = self._shared.rules
        added = (
            HostRule(HostPattern(*endpoint), Origin(Scope.DEFAULT, f"a referral by {registry[0]}"))
            for endpoint, registry in self._referred(rules).items()
        )
        return replace(rules, allow=(*rules.allow, *added))

    def ends_tls(self, host: str, port: int) -> bool:
        return not self.vault.leaves_tls_alone(host, port)

    def note_reply(self, host: str, port: int, request: h11.Request, reply: h11.Response) -> None:
        sent = {name for name, _ in request.headers}
        if request.method not in (b"GET", b"HEAD") or not sent <= _PULL_HEADERS:
            return
        target = request.target.decode()
        headers = {name: value.decode("latin-1") for name, value in reply.headers}
        earlier = self._referrals.get(((host, port), target))
        is_registry = _REGISTRY_PATH.fullmatch(target)
        realm = _REALM.match(headers.get(b"www-authenticate", ""))
        if 300 < reply.status_code < 400 and (earlier or is_registry):
            registry = earlier.registry if earlier else (host, port)
            self._refer(headers.get(b"location", ""), Referral(registry, False))
        elif reply.status_code == 401 and is_registry and realm:
            self._refer(realm[1], Referral((host, port), True))

    def admit_request(
        self, link: Link, host: str, port: int, head: tuple[str, str, Headers] | None = None
    ) -> None:
        """Any other request to such a host is asked about or refused, as a command's would be."""
        method, target, _ = head or ("", "", ())
        at_path = self._referrals.get(((host, port), target.partition("?")[0]))
        if at_path and at_path.is_login:
            is_named = method in ("GET", "HEAD", "POST")
        else:
            is_named = method in ("GET", "HEAD") and ((host, port), target) in self._referrals
        if not (is_named and (host, port) in self._referred(self._shared.rules)):
            self._shared._await_answer(host, port)
            if not (decision := self._shared.decide(host, port)).allowed:
                raise self.refuse(decision)
        super().admit_request(link, host, port, head)

    def _admit(self, link: Link, host: str, port: int, addresses: Sequence[str]) -> Decision:
        registry = self._referred(self._shared.rules).get((host, port))
        is_private = any(not a.is_global for a in map(as_address, addresses) if a is not None)
        if registry and is_private and registry not in self._private:
            # A registry on the internet has no say about the user's own network.
            self._shared._await_answer(host, port)
            return self._shared._admit(link, host, port, addresses)
        decision = super()._admit(link, host, port, addresses)
        if registry:  # The gateway cuts a connection whose target is no longer allowed.
            link.target = (*registry, ())
        elif is_private:
            self._private.add((host, port))
        return decision

    def _refer(self, url: str, referral: Referral) -> None:
        with suppress(ValueError), self._noting:
            parts = urlsplit(url)
            if parts.scheme == "https" and not is_loopback(
                host := parse_host(parts.hostname or "")
            ):
                kept = [*self._referrals.items()][-_MAX_REFERRALS:]
                query = f"?{parts.query}" if parts.query and not referral.is_login else ""
                key = (host, parts.port or 443), (parts.path or "/") + query
                self._referrals = dict((*kept, (key, referral)))

    def _referred(self, rules: NetworkRules) -> dict[Endpoint, Endpoint]:
        """Each host that is open only by a referral, with its registry.

        It must be one that is merely unlisted, so a denial, an `ask` rule and a lock all hold.
        """
        pairs = {(endpoint, each.registry) for (endpoint, _), each in self._referrals.items()}
        return {
            endpoint: registry
            for endpoint, registry in pairs
            if (own := rules.decide(*endpoint)).grantable and not own.origin
            if rules.decide(*registry).allowed
        }
