"""The upstream proxy that comes after pinfold's, if the settings or the environment name one."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass, field
from ipaddress import ip_network
from urllib.parse import unquote_to_bytes, urlsplit

from sandbox_core.egress import limits
from sandbox_core.egress.failures import ProxyError
from sandbox_core.egress.stream import Stream, after
from sandbox_core.log import logged
from sandbox_core.policy.hosts import as_address, authority, parse_host, split_port
from sandbox_core.policy.network import NetworkRules, is_loopback

_DEFAULT_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080, "socks": 1080}


@dataclass(frozen=True)
class Upstream:
    """An HTTP or SOCKS proxy of the user's."""

    scheme: str
    host: str
    port: int
    source: str  # the variable or key that names it
    login: tuple[bytes, bytes] | None = field(default=None, repr=False)

    @classmethod
    def parse(cls, source: str, url: str) -> Upstream:
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            port = parts.port or _DEFAULT_PORTS[parts.scheme]
            user, password = (unquote_to_bytes(x or "") for x in (parts.username, parts.password))
            if parts.scheme in _DEFAULT_PORTS:
                login = (user, password) if user or password else None
                return cls(parts.scheme, parse_host(parts.hostname or ""), port, source, login)
        except (KeyError, ValueError):
            pass  # their messages may quote the password
        raise ProxyError(502, f"{source} is not an http://, https:// or socks5:// proxy address")

    def __str__(self) -> str:
        return f"the proxy {authority(self.host, self.port)} ({self.source})"

    @property
    def speaks_http(self) -> bool:
        return self.scheme.startswith("http")

    @property
    def headers(self) -> list[tuple[bytes, bytes]]:
        if not self.login:
            return []
        return [(b"Proxy-Authorization", b"Basic " + b64encode(b":".join(self.login)))]


class Upstreams:
    """Chooses the upstream proxy for each connection."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        def first(*names: str) -> tuple[str, str] | None:
            spellings = (each for name in names for each in (name, name.upper()))
            return next(((s, environ[s].strip()) for s in spellings if environ.get(s)), None)

        self._secure = first("https_proxy", "all_proxy", "http_proxy")
        self._plain = first("http_proxy", "all_proxy", "https_proxy")
        self._exempt = (first("no_proxy") or ("", ""))[1].lower().replace(",", " ").split()

    def choose(
        self, rules: NetworkRules, host: str, port: int, *, plain: bool, socks: bool
    ) -> Upstream | None:
        """Return the proxy for this host, or None to connect directly. Raises ProxyError.

        `plain` says that the traffic is unencrypted HTTP, and `socks` that the client spoke SOCKS.
        """
        if is_loopback(host):
            return None
        if rules.socks_proxy_port and (socks or not rules.http_proxy_port):
            return Upstream("socks5", "localhost", rules.socks_proxy_port, "socksProxyPort")
        if rules.http_proxy_port:
            return Upstream("http", "localhost", rules.http_proxy_port, "httpProxyPort")
        setting = self._plain if plain else self._secure
        if not setting or any(_exempts(entry, host, port) for entry in self._exempt):
            return None
        return Upstream.parse(*setting)

    def local_ports(self, rules: NetworkRules) -> set[int]:
        """Return the ports of this machine on which an upstream proxy is expected."""
        ports = {port for port in (rules.http_proxy_port, rules.socks_proxy_port) if port}
        for setting in filter(None, (self._secure, self._plain)):
            with logged(ProxyError):
                if is_loopback((upstream := Upstream.parse(*setting)).host):
                    ports.add(upstream.port)
        return ports


def _exempts(entry: str, host: str, port: int) -> bool:
    """Whether an entry of NO_PROXY covers the host.

    An entry is `*`, a domain with its subdomains, an address or a CIDR range.
    """
    try:
        name, only_port = split_port(entry)
        if only_port not in (None, port):
            return False
        if name != "*" and (address := as_address(host)) is not None:
            return address in ip_network(name.strip("[]"), strict=False)
    except ValueError:
        return False
    return name == "*" or f".{host}".endswith("." + name.lstrip("*").strip("."))


def tunnel_through(upstream: Upstream, proxy: Stream, host: str, port: int) -> None:
    """Ask the upstream proxy to connect `proxy` to the host. Raises OSError or ValueError."""
    import h11  # Few users have a further proxy, so the others do not pay for these imports.

    from sandbox_core.egress import socks

    deadline = after(limits.DIAL_SECONDS)
    if not upstream.speaks_http:
        socks.connect(lambda n: proxy.take(n, deadline), proxy.write, host, port, upstream.login)
        return
    target = authority(host, port).encode()
    headers = [(b"Host", target), *upstream.headers]
    http = h11.Connection(h11.CLIENT, limits.HEAD_BYTES)
    proxy.write(http.send(h11.Request(method="CONNECT", target=target, headers=headers)))
    http.send(h11.EndOfMessage())
    try:
        while not isinstance(event := http.next_event(), h11.Response):
            if event is h11.NEED_DATA:
                http.receive_data(proxy.receive(deadline))
            elif not isinstance(event, h11.InformationalResponse):
                raise ValueError("it hung up")
    except h11.ProtocolError:
        raise ValueError("it did not answer in HTTP") from None
    # Only the status is passed on: the rest of the reply may quote the proxy's password.
    if http.their_state is not h11.SWITCHED_PROTOCOL:
        raise ValueError(f"it answered with status {event.status_code}")
    proxy.unread(http.trailing_data[0])
