"""The one strict reading of a host or a URL, which the settings and every protocol share."""

from __future__ import annotations

import ipaddress
import re
from dataclasses import dataclass

MAX_NAME = 253  # RFC 1035, section 2.3.4
MAX_PORTS = 100  # in one range. The sandbox holds listeners for each open port of this machine.
_LABEL = re.compile(r"[a-z0-9_]([a-z0-9_-]{0,61}[a-z0-9_])?")
# Resolvers read 2130706433, 0x7f.1 and 127.1 as addresses, so they cannot be names.
_NUMERIC = re.compile(r"[0-9]+|0x[0-9a-f]*")

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443, "ssh": 22, "git": 9418}
# Clients disagree on where a backslash, a space or a second `@` ends the host, so none may occur.
_URL = re.compile(r"([a-zA-Z]+)://(?:[\w.~%:+!$&'()*,;=-]*@)?([^/?#@\\\s]+)(?:[/?#].*)?", re.DOTALL)


def as_address(host: str) -> Address | None:
    """Return the IP address that `host` spells, if any. IPv4 inside IPv6 counts as IPv4."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def parse_host(text: str) -> str:
    """Return the canonical spelling of a name or an address. Raises ValueError otherwise."""
    if len(text) > MAX_NAME + 1 or not text.isascii() or "%" in text:
        raise ValueError("a host is an ASCII name of at most 253 characters, or an address")
    bracketed = text.startswith("[") and text.endswith("]") and ":" in text
    if (address := as_address(text[1:-1] if bracketed else text)) is not None:
        return str(address)
    name = text.lower().removesuffix(".")
    labels = name.split(".")
    valid = len(name) <= MAX_NAME and all(map(_LABEL.fullmatch, labels))
    if not valid or _NUMERIC.fullmatch(labels[-1]):
        raise ValueError("it is neither a host name nor an address")
    return name


def split_port(text: str) -> tuple[str, int | None]:
    """Split `host`, `host:port` or `[v6]:port`. A bare IPv6 address has no port."""
    host, colon, port = text.rpartition(":")
    if not colon or text.endswith("]") or (":" in host and not host.endswith("]")):
        return text, None
    if not re.fullmatch(r"[0-9]{1,5}", port) or not 0 < int(port) < 65536:
        raise ValueError("a port is a number from 1 to 65535")
    return host, int(port)


def parse_authority(text: str) -> tuple[str, int | None]:
    host, port = split_port(text)
    return parse_host(host), port


def authority(host: str, port: int | None) -> str:
    host = f"[{host}]" if ":" in host else host
    return host if port is None else f"{host}:{port}"


@dataclass(frozen=True)
class HostPattern:
    """A host, `*.domain` or `*`, with an optional port.

    `*.domain` matches subdomains at any depth, but not the domain itself. A star anywhere else
    matches within one label.
    """

    host: str
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> HostPattern:
        """Read a host as the settings spell it. Raises ValueError."""
        if "/" in text:
            raise ValueError("write the host alone, without a scheme or a path")
        host, port = split_port(text)
        if "*" not in host:
            return cls(parse_host(host), port)
        if ":" in host or (host.strip("*.") and not host.strip("*.0123456789")):
            raise ValueError("a star matches names only, so write each address in full")
        parse_host(host.replace("*", "a"))
        if host.count("*") > 3:
            raise ValueError("a host may hold at most 3 stars")
        return cls(host.lower().removesuffix("."), port)

    def __str__(self) -> str:
        return authority(self.host, self.port)

    @property
    def wild(self) -> bool:
        return "*" in self.host

    def matches(self, host: str, port: int | None = None) -> bool:
        """Whether it matches a canonical host at `port`, or at any port if none is given."""
        if None not in (port, self.port) and port != self.port:
            return False
        if self.host in ("*", host):
            return True
        if not self.wild or as_address(host) is not None:
            return False
        deep, rest = (r".+\.", self.host[2:]) if self.host.startswith("*.") else ("", self.host)
        return bool(re.fullmatch(deep + re.escape(rest).replace(r"\*", "[^.]*"), host))


def for_each_port(text: str) -> tuple[HostPattern, ...]:
    """Read a host whose port may be a range, as in `localhost:8000-8010`. Raises ValueError."""
    if not (ranged := re.fullmatch(r"(.*):([0-9]+)-([0-9]+)", text)):
        return (HostPattern.parse(text),)
    first, last = (HostPattern.parse(f"{ranged[1]}:{port}") for port in ranged.groups()[1:])
    if not (first.port and last.port and 0 <= last.port - first.port < MAX_PORTS):
        raise ValueError(f"a range starts at the lower port, and has up to {MAX_PORTS} ports")
    return tuple(HostPattern(first.host, port) for port in range(first.port, last.port + 1))


def canonical_entry(text: str) -> str:
    """Return the one spelling of what `for_each_port` reads."""
    first, *rest = for_each_port(text)
    return f"{first}-{rest[-1].port}" if rest else str(first)


def url_target(url: str) -> tuple[str, int]:
    """Return the canonical host and the port that a URL leads to. Raises ValueError."""
    match = _URL.fullmatch(url)
    if not match or match[1].lower() not in _PORTS:
        raise ValueError("it is not a plain URL such as https://example.com/page")
    host, port = parse_authority(match[2])
    if match[2].count(":") > 1 and not match[2].startswith("["):
        raise ValueError("in a URL, an IPv6 address goes between brackets")
    return host, port or _PORTS[match[1].lower()]
