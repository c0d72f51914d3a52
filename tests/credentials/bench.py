"""Drives a vault without sockets. Real h11 connections check the framing of what it sends."""

from dataclasses import dataclass
from itertools import pairwise

import h11

from sandbox_core.credentials.vault import Vault
from sandbox_core.policy.hosts import HostPattern
from sandbox_core.policy.masks import Credentials, Mask
from sandbox_core.policy.origin import Origin, Scope

HOST = "api.test"
TOKEN = "ghp_Zk3v9QmT1xWb7LcN5sHd2RfY8uJp4AeG6oXi"
ORIGIN = Origin(Scope.USER, "an entry", "sandbox.credentials", "settings.json")


def mask(source, hosts=(HOST,), **options):
    kind = "file" if str(source).startswith("/") else "variable"
    return Mask(kind, str(source), ORIGIN, tuple(map(HostPattern.parse, hosts)), **options)


def entry(source, host=HOST, **keys):
    """A mask as the settings spell it."""
    key = "name" if source.isupper() else "path"
    return {key: source, "mode": "mask", "injectHosts": [host], **keys}


def opened(folder, environ, *masks, **options):
    vault = Vault(folder / "public", environ, can_mask_files=True)
    return vault, vault.update(Credentials(masks, **options))


@dataclass
class Message:
    head: object
    body: bytes
    trailers: list

    def header(self, name):
        return dict(self.head.headers).get(name.encode(), b"").decode()


def _message(connection, events):
    for event in events:
        connection.send(event)
    body = b"".join(event.data for event in events if isinstance(event, h11.Data))
    return Message(events[0], body, list(events[-1].headers))


def _events(head, pieces, trailers=()):
    return [head, *(h11.Data(data=p) for p in pieces), h11.EndOfMessage(headers=list(trailers))]


def _framed(headers, pieces):
    headers = list(headers.items())
    if pieces and not any(
        name.lower() in ("transfer-encoding", "content-length") for name, _ in headers
    ):
        headers.append(("Content-Length", str(sum(map(len, pieces)))))
    return headers


class Call:
    """One request through the vault. `sent` is what the server receives."""

    def __init__(
        self, vault, headers=None, pieces=(), *, method="GET", target="/", host=HOST, tls=True
    ):
        self.exchange = vault.exchange(host, 443 if tls else 80, tls)
        fields = _framed({"Host": host, **(headers or {})}, pieces)
        head = h11.Request(method=method, target=target, headers=fields)
        events = [out for event in _events(head, pieces) for out in self.exchange.request(event)]
        self.sent = _message(h11.Connection(h11.CLIENT), events)

    def reply(self, pieces=(), headers=None, *, status=200, reason="", trailers=()):
        """What the client receives of this reply."""
        head = h11.Response(
            status_code=status, headers=_framed(headers or {}, pieces), reason=reason
        )
        incoming = _events(head, pieces, trailers)
        connection = h11.Connection(h11.SERVER)
        connection.receive_data(self.sent.head.method + b" / HTTP/1.1\r\nHost: x\r\n\r\n")
        connection.next_event()
        return _message(connection, [out for e in incoming for out in self.exchange.response(e)])


def cut(data, offsets):
    edges = [0, *sorted(offset % (len(data) + 1) for offset in offsets), len(data)]
    return [data[start:end] for start, end in pairwise(edges)]
