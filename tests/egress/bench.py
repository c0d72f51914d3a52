"""A gateway in the test's own process. Its resolver is a stub, and it dials no real address."""

import errno
import socket
import ssl
from base64 import b64encode
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

from sandbox_core.credentials.vault import Vault
from sandbox_core.egress.gateway import Gateway
from sandbox_core.egress.outbound import connecting, dialler
from sandbox_core.policy.hosts import HostPattern
from sandbox_core.policy.network import HostRule, NetworkRules
from sandbox_core.policy.origin import Origin, Scope
from tests.support.remote_servers import Server, reached, web

PUBLIC = "203.0.113.7"  # RFC 5737


def rules(*allow, deny=(), scope=Scope.USER, **others):
    def listed(texts):
        return tuple(HostRule(HostPattern.parse(text), Origin(scope, text)) for text in texts)

    return NetworkRules(allow=listed(allow), deny=listed(deny), **others)


def read_all(sock):
    """What arrives until the connection ends, cleanly or not."""
    pieces = []
    with suppress(ConnectionError):
        while data := sock.recv(65536):
            pieces.append(data)
    return b"".join(pieces)


def read_until(sock, end):
    data = b""
    while not data.endswith(end):
        more = sock.recv(1)
        assert more, data
        data += more
    return data


def client_hello(name):
    outgoing = ssl.MemoryBIO()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    with suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname=name).do_handshake()
    return outgoing.read()


class Bench(ExitStack):
    def __init__(self, folder, monkeypatch):
        super().__init__()
        self.folder = folder
        self.addresses = {}  # what the stub answers; any other name is at PUBLIC
        self.lookups, self.dialled, self.decisions, self.requests = [], [], [], []
        self._servers = {}
        monkeypatch.setattr(dialler, "connect", self._connect)

    def start(self, rules, **environ):
        vault = Vault(self.folder, environ, can_mask_files=False)
        self.gateway = Gateway(
            None, environ, self.folder, vault, self.decisions.append, resolver=self._resolve
        )
        self.callback(self.gateway.close)
        self.gateway.start(rules)
        self.password = urlsplit(self.gateway.environment()["HTTPS_PROXY"]).password.encode()
        self.login = b"Proxy-Authorization: Basic " + b64encode(b"pinfold:" + self.password)

    def serve(self, port, handle, context=None):
        """Whatever address the gateway dials at `port`, it gets this server."""
        self._servers[port] = Server(socket.create_server(("127.0.0.1", 0)), handle, context)
        self.callback(self._servers[port].close)
        return self._servers[port]

    def web(self, port=80, app=reached):
        return self.serve(port, web(app, self.requests))

    @property
    def refusals(self):
        return "\n".join(d.explain() for d in self.decisions if not d.allowed)

    def client(self):
        address = ("127.0.0.1", self.gateway.ports[0])
        return self.enter_context(socket.create_connection(address, timeout=60))

    def head(self, line, *headers):
        return b"\r\n".join([line, self.login, *headers, b"", b""])

    def ask(self, line, *headers, body=b""):
        """The whole reply to one request."""
        sock = self.client()
        with suppress(ConnectionError):
            sock.sendall(self.head(line, *headers, b"Connection: close") + body)
        return read_all(sock)

    def get(self, host):
        return self.ask(b"GET http://%b/ HTTP/1.1" % host, b"Host: " + host)

    def connect(self, host, port):
        """A tunnel by CONNECT, or None."""
        sock = self.client()
        sock.sendall(self.head(b"CONNECT %b:%d HTTP/1.1" % (host, port), b"Host: x"))
        return sock if read_until(sock, b"\r\n\r\n").startswith(b"HTTP/1.1 200") else None

    def socks(self, host, port, command=1):
        """A tunnel by SOCKS5, or None."""
        sock = self.client()
        login = b"\x01\x01u%c%b" % (len(self.password), self.password)
        target = b"\x03%c%b%b" % (len(host), host, port.to_bytes(2, "big"))
        sock.sendall(b"\x05\x01\x02" + login + bytes([5, command, 0]) + target)
        reply = b"".join(sock.recv(1) for _ in range(14))
        return sock if reply.startswith(b"\x05\x02\x01\x00\x05\x00") else None

    def reaches(self, way, host, port=80):
        """Whether a request for `host` is answered, when the proxy is asked in that way."""
        where = b"%b:%d" % (host, port)
        if way == "get":
            return b"reached" in self.get(where)
        if sock := getattr(self, way)(host, port):
            sock.sendall(b"GET / HTTP/1.1\r\nHost: %b\r\nConnection: close\r\n\r\n" % where)
        return bool(sock) and b"reached" in read_all(sock)

    def _resolve(self, name):
        self.lookups.append(name)
        found = self.addresses.get(name, [PUBLIC])
        return found() if callable(found) else found

    def _connect(self, addresses, port):
        self.dialled.append((*addresses, port))
        if port not in self._servers:
            raise OSError(errno.ECONNREFUSED, "Connection refused")
        return connecting.connect(["127.0.0.1"], self._servers[port].port)
