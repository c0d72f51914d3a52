"""Ask the next proxy for a connection."""

from __future__ import annotations

import h11

from sandbox_core.egress import limits, socks
from sandbox_core.egress.outbound.routes import Upstream
from sandbox_core.egress.stream import Stream, after
from sandbox_core.policy.hosts import authority


def tunnel_through(upstream: Upstream, proxy: Stream, host: str, port: int) -> None:
    """Afterwards `proxy` carries the host's bytes. Raises OSError or ValueError."""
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
    # Only the number goes back: the rest of a proxy's reply may quote our password.
    if http.their_state is not h11.SWITCHED_PROTOCOL:
        raise ValueError(f"it answered with status {event.status_code}")
    proxy.unread(http.trailing_data[0])
