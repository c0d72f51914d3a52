"""ssh's ProxyCommand: joins its input and output to HOST PORT through the session's proxy.

The `nc` of macOS takes a proxy password only from a terminal. Run as a script, in the sandbox.
"""

from __future__ import annotations

import base64
import contextlib
import os
import socket
import sys
import threading
from urllib.parse import unquote, urlsplit

CHUNK = 65536


def main(host: str, port: str) -> int:
    proxy = urlsplit(os.environ["HTTPS_PROXY"])
    login = unquote(f"{proxy.username or ''}:{proxy.password or ''}").encode()
    target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    link = socket.create_connection((proxy.hostname, proxy.port or 80))
    link.sendall(
        f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\nConnection: close\r\n"
        f"Proxy-Authorization: Basic {base64.b64encode(login).decode()}\r\n\r\n".encode()
    )
    replies = link.makefile("rb")
    status = replies.readline()
    while replies.readline().strip():
        pass
    if status.split()[1:2] != [b"200"]:
        sys.stderr.buffer.write(replies.read() or status)  # the body says why
        return 1
    threading.Thread(target=_send, args=(link,), daemon=True).start()
    while data := replies.read1(CHUNK):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    return 0


def _send(link: socket.socket) -> None:
    with contextlib.suppress(OSError):  # the reader sees the same end
        while data := os.read(0, CHUNK):
            link.sendall(data)
        link.shutdown(socket.SHUT_WR)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
