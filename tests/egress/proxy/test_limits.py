"""Input past a stated limit is refused, and the proxy goes on serving."""

import socket
import threading
from contextlib import suppress

import pytest

from sandbox_core.egress import limits, stream
from tests.egress.bench import client_hello, read_all, read_until, rules
from tests.support.live import eventually
from tests.support.remote_servers import echo

GET = (b"GET http://api.test/ HTTP/1.1", b"Host: api.test")


@pytest.fixture(autouse=True)
def started(bench):
    bench.web()
    bench.serve(443, echo)
    bench.start(rules("api.test"))


def test_a_head_may_be_as_long_as_the_limit_and_no_longer(bench):
    def ask(size):
        return bench.ask(*GET, b"X: " + b"a" * size)

    assert ask(limits.HEAD_BYTES - 1000).startswith(b"HTTP/1.1 200")
    for size in (limits.HEAD_BYTES, 10 * limits.HEAD_BYTES):
        reply = ask(size)
        assert reply.startswith(b"HTTP/1.1 431") and b"at most 65536 bytes" in reply
    assert len(bench.requests) == 1


@pytest.mark.parametrize(
    "start", [b"GET /", b"\x16\x03\x01\xff\xff\x01\xff\xff\xff"], ids=["http", "tls"]
)
def test_an_endless_first_message_in_a_tunnel_is_refused(bench, start):
    sock = bench.connect(b"api.test", 443)
    with suppress(ConnectionError):
        sock.sendall(start + b"a" * 2 * limits.HEAD_BYTES)
    assert read_all(sock) == b""
    assert "its first message is over 65536 bytes" in bench.refusals


@pytest.mark.parametrize("start", [b"GET /", b"\x16\x03\x01\x10\x00\x01"], ids=["http", "tls"])
def test_a_first_message_in_too_many_pieces_is_refused(bench, monkeypatch, start):
    monkeypatch.setattr(stream, "READ_SIZE", 1)
    assert bench.reaches("socks", b"api.test", 80)
    sock = bench.socks(b"api.test", 443)
    sock.sendall(start + b"a" * limits.HEAD_PIECES)
    assert read_all(sock) == b""
    assert "its first message came in over 256 pieces" in bench.refusals


@pytest.mark.parametrize("start", [b"", b"\x05\x01", b"GET http://a"])
def test_a_stalled_client_is_dropped(bench, monkeypatch, start):
    monkeypatch.setattr(limits, "HEAD_SECONDS", 0.1)
    sock = bench.client()
    with suppress(ConnectionError):
        sock.sendall(start)
    assert read_all(sock)[:12] in (b"", b"HTTP/1.1 408")


def test_a_client_that_stalls_in_a_later_head_is_told_the_limit(bench, monkeypatch):
    bench.web(app=lambda request: monkeypatch.setattr(limits, "HEAD_SECONDS", 0.1) or "first")
    sock = bench.client()
    sock.sendall(bench.head(*GET) + b"GET http://a")
    reply = read_all(sock)
    assert b"firstHTTP/1.1 408" in reply and b"within 0.1 seconds" in reply


def test_a_byte_now_and_then_does_not_win_more_time(bench, monkeypatch):
    monkeypatch.setattr(limits, "HEAD_SECONDS", 0.2)
    sock, pause = bench.client(), threading.Event()
    with pytest.raises(ConnectionError):
        sock.sendall(b"GET http://api.test/")
        for _ in range(limits.HEAD_BYTES // 2):
            sock.sendall(b"a")
            pause.wait(0.02)


def test_a_stalled_tls_hello_is_refused_but_a_quiet_tunnel_is_kept(bench, monkeypatch):
    stalled, quiet = bench.connect(b"api.test", 443), bench.connect(b"api.test", 443)
    monkeypatch.setattr(limits, "HEAD_SECONDS", 0.2)
    stalled.sendall(client_hello("api.test")[:20])
    assert read_all(stalled) == b""
    assert "its first message took over 0.2 seconds" in bench.refusals
    quiet.sendall(b"late\n")
    assert read_until(quiet, b"\n") == b"late\n"


def test_an_idle_http_connection_is_closed(bench, monkeypatch):
    monkeypatch.setattr(limits, "IDLE_SECONDS", 0.1)
    sock = bench.client()
    sock.sendall(bench.head(*GET))
    assert read_all(sock).endswith(b"reached api.test")


def test_connections_past_the_limit_are_refused_until_one_ends(bench, monkeypatch):
    monkeypatch.setattr(limits, "CONNECTIONS", 3)
    held = [bench.connect(b"api.test", 443) for _ in range(3)]

    def served():
        with suppress(ConnectionError):
            return b"reached" in bench.get(b"api.test")

    assert not served()
    assert "which is the limit" in bench.refusals
    held[0].close()
    eventually(served)


def test_a_client_that_does_not_read_holds_the_server_back(bench):
    stuck, total = threading.Event(), 1 << 30
    sent = []

    def flood(connection):
        connection.settimeout(0.3)
        with suppress(socket.timeout):
            while sum(sent) < total:
                sent.append(connection.send(bytes(1 << 20)))
        stuck.set()

    bench.serve(9, flood)
    bench.connect(b"api.test", 9).sendall(b"start\n")
    stuck.wait()
    assert 0 < sum(sent) < total / 8  # the kernel's buffers, and one piece of ours
