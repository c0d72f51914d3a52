"""Copy bytes both ways until each side has finished."""

from __future__ import annotations

from collections.abc import Callable

from sandbox_core.egress.stream import Stream, wait


def pump(client: Stream, server: Stream, scrub: Callable[[bytes], bytes] | None = None) -> None:
    """A half-close passes through. `scrub` edits what the server sends."""
    streams = (client, server)
    flows = {client: server, server: client}
    while flows:
        moved = False
        for source, sink in list(flows.items()):
            if sink.wire.broken:
                del flows[source]
            elif not sink.wire.backlog and (data := source.read()) is not None:
                moved = True
                sink.write(scrub(data) if scrub and data and source is server else data)
                if not data:
                    sink.end()
                    del flows[source]
        if flows and not moved:
            wait(streams, [s for s, sink in flows.items() if not sink.wire.backlog], None)
    client.drain()
    server.drain()
