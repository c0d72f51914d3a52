"""Both ends of network.py's traffic, each as cheap as Python allows.

    traffic.py serve
    traffic.py fetch tunnel|http BYTES COUNT CLIENTS      prints the seconds that it took

A tunnel opens with a real TLS hello and then carries plain bytes: a proxy sees no difference, and
the time goes to the proxy instead of to ciphers.
"""

from __future__ import annotations

import os
import socket
import ssl
import sys
import threading
import time
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import unquote, urlsplit

HOST, PORT = "registry.test", 8443
PIECE = memoryview(bytes(1 << 20))


def serve() -> None:
    def work() -> None:
        while True:
            with suppress(OSError), listener.accept()[0] as client:
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                request = read_head(client)
                left = int(request.partition(b"GET /")[2].split()[0])
                head = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\nConnection: close\r\n\r\n" % left
                client.sendall(head, socket.MSG_MORE)
                while left:
                    left -= client.send(PIECE[:left])

    listener = socket.create_server(("", PORT), backlog=socket.SOMAXCONN)
    for _ in range(8):
        threading.Thread(target=work, daemon=True).start()
    print("listening", flush=True)
    sys.stdin.read()


def read_head(sock: socket.socket) -> bytes:
    data = b""
    while not data.endswith(b"\r\n\r\n"):
        if not (more := sock.recv(65536)):
            raise ConnectionResetError(data)
        data += more
    return data


def client_hello() -> bytes:
    outgoing, context = ssl.MemoryBIO(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    with suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname=HOST).do_handshake()
    return outgoing.read()


def fetch(way: str, size: int, count: int, clients: int) -> float:
    proxy, hello, target = urlsplit(os.environ["HTTPS_PROXY"]), client_hello(), f"{HOST}:{PORT}"
    login = b64encode(unquote(f"{proxy.username}:{proxy.password}").encode()).decode()
    rest = f" HTTP/1.1\r\nHost: {target}\r\nProxy-Authorization: Basic {login}\r\n"

    def client(_: int) -> None:
        buffer = bytearray(len(PIECE))
        for _ in range(count // clients):
            with socket.socket() as sock:
                sock.connect(("127.0.0.1", proxy.port))
                if way == "tunnel":
                    sock.sendall(f"CONNECT {target}{rest}\r\n".encode())
                    read_head(sock)
                    sock.sendall(hello + b"GET /%d \r\n\r\n" % size)
                else:
                    sock.sendall(f"GET http://{target}/{size}{rest}\r\n".encode())
                first = b""
                while b"\r\n\r\n" not in first and (more := sock.recv(65536)):
                    first += more
                assert first.startswith(b"HTTP/1.1 200"), first
                left = size - len(first.partition(b"\r\n\r\n")[2])
                while left:
                    got = sock.recv_into(buffer)
                    assert got, "the download was cut short"
                    left -= got

    began = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(client, range(clients)))
    return time.perf_counter() - began


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve()
    else:
        print(fetch(sys.argv[2], *map(int, sys.argv[3:])))
