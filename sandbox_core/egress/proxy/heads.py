"""Read where a request is going, and fit heads for the next hop (RFC 9110, section 7.6)."""

from __future__ import annotations

import re
from dataclasses import dataclass
from http import HTTPStatus

import h11

from sandbox_core.egress.failures import ProxyError
from sandbox_core.egress.outbound.routes import Upstream
from sandbox_core.policy.hosts import authority, parse_authority

_ABSOLUTE = re.compile(rb"(?i)(https?)://([^/?#]*)([/?].*|)")
_FOR_THE_PROXY = (b"proxy-authorization", b"proxy-connection", b"proxy-authenticate")


@dataclass(frozen=True)
class Destination:
    host: str
    port: int
    tls: bool

    def __str__(self) -> str:
        return authority(self.host, None if self.port == (443 if self.tls else 80) else self.port)


def read_authority(text: bytes) -> tuple[str, int | None]:
    try:
        return parse_authority(text.decode("latin-1"))
    except ValueError as error:
        raise ProxyError(400, f"cannot read the host: {error}") from None


def split_target(request: h11.Request) -> tuple[Destination | None, bytes]:
    """Return where an absolute URL points, and the target as the server should get it."""
    if request.method == b"CONNECT":
        raise ProxyError(400, "CONNECT goes to the proxy, not through it")
    if request.target.startswith(b"/") or request.target == b"*":
        return None, request.target
    if not (match := _ABSOLUTE.fullmatch(request.target)):
        raise ProxyError(400, "the target is neither a path nor an http:// or https:// URL")
    scheme, where, rest = match.groups()
    host, port = read_authority(where)
    tls = scheme.lower() == b"https"
    path = rest if rest.startswith(b"/") else b"/" + rest
    return Destination(host, port or (443 if tls else 80), tls), path


def header(head: h11.Request | h11.Response, name: bytes) -> bytes | None:
    return next((value for key, value in head.headers if key == name), None)


def as_text(request: h11.Request) -> tuple[str, str, tuple[tuple[str, str], ...]]:
    """Return the method, target and headers as text. h11 lets only ASCII into the first two."""
    headers = tuple((name.decode(), value.decode("latin-1")) for name, value in request.headers)
    return request.method.decode(), request.target.decode(), headers


def for_server(request: h11.Request, path: bytes, destination: Destination) -> h11.Request:
    """Return the request without the headers meant for a proxy. Refuse an ambiguous one."""
    if header(request, b"transfer-encoding") and header(request, b"content-length"):
        # RFC 9112, section 6.3: a server could find a second, unchecked request in the body.
        raise ProxyError(400, "a request cannot have both Content-Length and Transfer-Encoding")
    dropped: tuple[bytes, ...] = _FOR_THE_PROXY
    if b"h2" in b",".join(value for key, value in request.headers if key == b"upgrade").lower():
        # After an upgrade to HTTP/2, requests could name other hosts without the proxy seeing it.
        dropped += (b"upgrade", b"http2-settings", b"connection")
    headers = [pair for pair in request.headers.raw_items() if pair[0].lower() not in dropped]
    if header(request, b"host") is None:  # HTTP/1.0
        headers.insert(0, (b"Host", str(destination).encode()))
    return h11.Request(method=request.method, target=path, headers=headers)


def for_proxy(request: h11.Request, destination: Destination, proxy: Upstream) -> h11.Request:
    """Return the request as an upstream proxy takes it: with a whole URL, and the login."""
    if proxy.login and request.method.upper() in (b"TRACE", b"TRACK"):
        raise ProxyError(405, f"the reply to TRACE would show the password of {proxy}")
    path = request.target if request.target.startswith(b"/") else b""
    target = f"http://{destination}".encode() + path
    headers = [*request.headers.raw_items(), *proxy.headers]
    return h11.Request(method=request.method, target=target, headers=headers)


def for_client(response: h11.Response) -> h11.Response:
    """Return the reply without the headers meant for a proxy, and with one way of framing."""
    dropped: tuple[bytes, ...] = _FOR_THE_PROXY
    if header(response, b"transfer-encoding"):
        dropped += (b"content-length",)
    headers = [pair for pair in response.headers.raw_items() if pair[0].lower() not in dropped]
    if response.http_version < b"1.1":
        headers = [pair for pair in headers if pair[0].lower() != b"connection"]
        headers.append((b"Connection", b"close"))
    return h11.Response(status_code=response.status_code, headers=headers, reason=response.reason)


def for_failure(failure: ProxyError) -> tuple[h11.Response, h11.Data]:
    """Return the reply that tells a client why its request went no further."""
    body = f"{failure}\n".encode()
    headers = [
        ("Content-Type", "text/plain; charset=utf-8"),
        ("Content-Length", str(len(body))),
        ("Connection", "close"),  # h2 leaves this out, and its connection goes on.
    ]
    if failure.status == 407:
        headers.append(("Proxy-Authenticate", 'Basic realm="pinfold"'))
    reason = HTTPStatus(failure.status).phrase
    head = h11.Response(status_code=failure.status, headers=headers, reason=reason)
    return head, h11.Data(data=body)
