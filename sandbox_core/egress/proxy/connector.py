"""ssh's ProxyCommand where the sandbox shares the host's network: connector.py HOST PORT.

A copy runs inside the sandbox, so it imports only the standard library.
"""

from __future__ import annotations

import os
import socket
import sys
import threading
from base64 import b64encode
from contextlib import suppress
from urllib.parse import urlsplit

_PIECE = 256 * 1024


def _upload(proxy: socket.socket) -> None:
    with suppress(OSError):  # either end has closed
        while data := os.read(0, _PIECE):
            proxy.sendall(data)
        proxy.shutdown(socket.SHUT_WR)


def main(host: str, port: str) -> str | None:
    """Carry standard input and output through the proxy. Return what went wrong, if anything."""
    url = urlsplit(os.environ.get("ALL_PROXY", ""))
    if not url.hostname or not url.port:
        return "pinfold: ALL_PROXY no longer names the sandbox's proxy."
    target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    login = b64encode(f"{url.username}:{url.password}".encode()).decode()
    head = f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\nProxy-Authorization: Basic {login}"
    with socket.create_connection((url.hostname, url.port)) as proxy, proxy.makefile("rb") as reply:
        proxy.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        proxy.sendall(f"{head}\r\n\r\n".encode())
        status = reply.readline()
        while reply.readline().strip():
            pass
        if not status.startswith(b"HTTP/1.1 200"):
            return reply.read().decode(errors="replace").rstrip() or "pinfold: the proxy hung up."
        threading.Thread(target=_upload, args=(proxy,), daemon=True).start()
        while data := reply.read1(_PIECE):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
    return None


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:3]))
    except OSError as error:
        sys.exit(f"pinfold: the connection through the proxy failed: {error.strerror}.")
