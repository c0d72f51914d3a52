"""The two servers that the tasks talk to, on loopback, so that none contacts a real host."""

from __future__ import annotations

import io
import socket
import socketserver
import ssl
import tarfile
import threading
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

from sandbox_core.credentials.certificates.authority import Authority
from sandbox_core.credentials.certificates.trust import as_pem


def _wheel() -> bytes:
    files = {
        "sample.py": "",
        "sample-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: sample\nVersion: 1\n",
        "sample-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
        "sample-1.dist-info/RECORD": "",
    }
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return content.getvalue()


def _npm_package() -> bytes:
    text = b'{"name": "sample", "version": "1.0.0"}'
    entry = tarfile.TarInfo("package/package.json")
    entry.size = len(text)
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(entry, io.BytesIO(text))
    return content.getvalue()


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Print nothing, since the task at the other end reports the error."""


class _Site(_Server):
    def __init__(self, context: ssl.SSLContext, token: str) -> None:
        super().__init__(("127.0.0.1", 0), _Page)
        self.context, self.token = context, token
        self.pages = {
            "/sample-1-py3-none-any.whl": _wheel(),
            "/sample.tgz": _npm_package(),
            "/repo/info/refs": b"1" * 40 + b"\trefs/heads/main\n",
            "/repo/HEAD": b"ref: refs/heads/main\n",
        }

    def finish_request(self, request: Any, client_address: Any) -> None:
        with self.context.wrap_socket(request, server_side=True) as secured:
            super().finish_request(secured, client_address)


class _Page(BaseHTTPRequestHandler):
    server: _Site

    def do_GET(self) -> None:
        is_known = self.headers["Authorization"] == f"Bearer {self.server.token}"
        usual = b"signed in\n" if is_known else b"reached\n"
        body = self.server.pages.get(self.path.partition("?")[0], usual)
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body * (self.command != "HEAD"))

    do_HEAD = do_DELETE = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Print nothing, so that the report stands alone."""


class _Echo(socketserver.BaseRequestHandler):
    """Answers only once the client has half-closed."""

    request: socket.socket

    def handle(self) -> None:
        with self.request.makefile("rb") as stream:
            self.request.sendall(stream.read())


@contextmanager
def site(authority_file: Path, token: str) -> Iterator[int]:
    """Serve HTTPS, and yield the port. `authority_file` gets the certificate to trust."""
    authority = Authority.generate()
    authority_file.write_text(as_pem(authority.chain))
    yield from _serving(_Site(authority.server_context("localhost", authority_file.parent), token))


@contextmanager
def echo() -> Iterator[int]:
    yield from _serving(_Server(("127.0.0.1", 0), _Echo))


def _serving(server: _Server) -> Iterator[int]:
    with server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
