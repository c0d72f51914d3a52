"""The proxy's one port: HTTP, CONNECT and SOCKS5."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Callable
from hmac import compare_digest

import h11

from sandbox_core.egress import limits, socks
from sandbox_core.egress.failures import ProxyError, Refused
from sandbox_core.egress.outbound.dialler import Dialler
from sandbox_core.egress.proxy import heads
from sandbox_core.egress.proxy.http_requests import HttpRelay
from sandbox_core.egress.proxy.peer import Peer
from sandbox_core.egress.proxy.proxy_variables import USER
from sandbox_core.egress.proxy.tunnel import Tunnel
from sandbox_core.egress.stream import Link, after

_ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"


class Proxy:
    """Tells SOCKS5 from HTTP by a client's first byte, and serves it.

    `host_at` turns a stand-in address, which the client may have looked up, back into its name.
    """

    def __init__(
        self, dialler: Dialler, password: str | None, host_at: Callable[[str], str]
    ) -> None:
        self._dialler, self._password, self._host_at = dialler, password, host_at

    def serve(self, link: Link) -> None:
        deadline = after(limits.HEAD_SECONDS)
        link.client.unread(first := link.client.receive(deadline))
        if first.startswith(socks.VERSION):
            self._serve_socks(link, deadline)
        else:
            self._serve_http(link)

    def _serve_socks(self, link: Link, deadline: float) -> None:
        client = link.client
        link.prefers_socks = True
        try:
            host, port = socks.accept(
                lambda count: client.take(count, deadline), client.write, self._password
            )
            tunnel = Tunnel(self._dialler, link, self._host_at(host), port)
        except ValueError:
            return
        except ProxyError as failure:
            code = socks.NOT_ALLOWED if isinstance(failure, Refused) else socks.UNREACHABLE
            client.write(socks.reply(code))
            return
        client.write(socks.reply(socks.SUCCEEDED))
        tunnel.run()

    def _serve_http(self, link: Link) -> None:
        client = Peer(link.client, is_client=True)
        try:
            if not (request := client.request(None, limits.HEAD_SECONDS)):
                return
            self._check_password(request)
            tunnel = self._connect(link, request) if request.method == b"CONNECT" else None
        except ProxyError as failure:
            client.fail(failure)
            return
        if tunnel:
            client.switch().write(_ESTABLISHED)
            tunnel.run()
        else:
            HttpRelay(self._dialler, link, client).run(request)

    def _connect(self, link: Link, request: h11.Request) -> Tunnel:
        host, port = heads.read_authority(request.target)
        if port is None:
            raise ProxyError(400, "CONNECT needs a host and a port")
        return Tunnel(self._dialler, link, self._host_at(host), port)

    def _check_password(self, request: h11.Request) -> None:
        if self._password is None:
            return
        scheme, _, given = (heads.header(request, b"proxy-authorization") or b"").partition(b" ")
        expected = b64encode(f"{USER}:{self._password}".encode())
        if scheme.lower() != b"basic" or not compare_digest(given.strip(), expected):
            cause = "this proxy serves one sandbox, whose HTTPS_PROXY has the password"
            raise ProxyError(407, cause)
