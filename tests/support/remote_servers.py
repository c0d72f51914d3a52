"""Servers on threads of the test, each on a listening socket that it is given."""

import socket
import threading
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler


class Server:
    """Calls `handle(connection)` on a thread for each client, after TLS if there is a context."""

    def __init__(self, listener, handle, context=None):
        self.listener, self._handle, self._context = listener, handle, context
        self.address = listener.getsockname()
        self.port = self.address[1] if isinstance(self.address, tuple) else None
        self.connections = 0
        self._closed = False
        listener.listen(socket.SOMAXCONN)
        self._thread = threading.Thread(target=self._accept, daemon=True)
        self._thread.start()

    def close(self):
        self._closed = True
        with suppress(OSError), socket.socket(self.listener.family) as waker:
            try:
                self.listener.shutdown(socket.SHUT_RDWR)
            except OSError:  # macOS, where the listener is in our own network
                waker.connect(self.listener.getsockname())
        self._thread.join()
        self.listener.close()

    def _accept(self):
        while not self._closed:
            with suppress(OSError):
                connection = self.listener.accept()[0]
                self.connections += 1
                threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection):
        with suppress(OSError), connection:
            if not self._context:
                return self._handle(connection)
            with self._context.wrap_socket(connection, server_side=True) as secured:
                return self._handle(secured)


@dataclass
class Request:
    method: str
    path: str
    headers: Message
    body: bytes

    @property
    def host(self):
        return self.headers["Host"]


def reached(request):
    return f"reached {request.host}"


def web(app, log):
    """A handler for HTTP/1.1. `app(request)` returns a body, or (status, headers, body)."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def answer(self):
            request = Request(self.command, self.path, self.headers, self.body())
            log.append(request)
            reply = app(request)
            status, headers, body = reply if isinstance(reply, tuple) else (200, {}, reply)
            body = body.encode() if isinstance(body, str) else body
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = answer

        def body(self):
            if self.headers["Transfer-Encoding"] != "chunked":
                return self.rfile.read(int(self.headers["Content-Length"] or 0))
            pieces = []
            while size := int(self.rfile.readline() or b"0", 16):
                pieces.append(self.rfile.read(size + 2)[:size])
            self.rfile.readline()
            return b"".join(pieces)

        def log_message(self, *_):
            """Keep the access log off stderr."""

    return lambda connection: Handler(connection, ("", 0), None)


def greet(text):
    return lambda connection: connection.sendall(f"{text}\n".encode())


def echo(connection):
    while data := connection.recv(65536):
        connection.sendall(data)
