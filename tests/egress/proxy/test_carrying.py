"""What passes through the proxy arrives as it was sent."""

import http.client
import random
import socket
import struct
import subprocess
import sys
import threading

import pytest

from tests.egress.bench import read_all, read_until, rules
from tests.support.remote_servers import echo, greet

BIG = random.Random(1).randbytes(5 << 20)
GET = (b"GET http://api.test/ HTTP/1.1", b"Host: api.test")


def replying(reply):
    def handle(connection):
        read_until(connection, b"\r\n\r\n")
        connection.sendall(reply)

    return handle


def test_one_connection_carries_bodies_of_each_framing_to_several_hosts(bench):
    bench.web(app=lambda request: request.body)
    bench.start(rules("api.test", "other.test"))
    client = http.client.HTTPConnection("127.0.0.1", bench.gateway.ports[0])
    login = dict([bench.login.decode().split(": ")])
    for host, body in (("api", BIG), ("api", iter([BIG[:7], BIG[7:]])), ("other", BIG)):
        client.request("POST", f"http://{host}.test/a?b=c", body, login)
        assert client.getresponse().read() == BIG
    client.close()
    assert len(bench.dialled) == 2
    assert {(r.path, r.headers["Proxy-Authorization"]) for r in bench.requests} == {
        ("/a?b=c", None)
    }


def test_a_reply_is_streamed_as_it_comes(bench):
    heard = threading.Event()

    def events(connection):
        replying(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\none\r\n")(connection)
        heard.wait()
        connection.sendall(b"3\r\ntwo\r\n0\r\n\r\n")

    bench.serve(80, events)
    bench.start(rules("api.test"))
    sock = bench.client()
    sock.sendall(bench.head(*GET))
    read_until(sock, b"one")
    heard.set()
    assert b"two" in read_until(sock, b"0\r\n\r\n")


def test_old_clients_old_servers_and_head_requests_work(bench):
    bench.web()
    bench.serve(81, replying(b"HTTP/1.0 200 OK\r\n\r\nuntil the end"))
    bench.start(rules("api.test"))
    assert bench.ask(b"GET http://api.test/ HTTP/1.0").endswith(b"reached api.test")
    assert bench.ask(b"GET http://api.test:81/ HTTP/1.0").endswith(b"\r\n\r\nuntil the end")
    assert bench.ask(b"HEAD http://api.test/ HTTP/1.1", GET[1]).endswith(b"\r\n\r\n")


def test_an_upload_may_wait_for_the_servers_go_ahead(bench):
    bench.web(app=lambda request: request.body)
    bench.start(rules("api.test"))
    sock, waits = bench.client(), (b"Expect: 100-continue", b"Content-Length: 4")
    sock.sendall(bench.head(b"PUT http://api.test/ HTTP/1.1", GET[1], *waits))
    assert read_until(sock, b"\r\n\r\n").startswith(b"HTTP/1.1 100")
    sock.sendall(b"body")
    assert read_until(sock, b"body").startswith(b"HTTP/1.1 200")


def test_an_upgrade_hands_the_connection_over(bench):
    upgrade = (b"Connection: Upgrade", b"Upgrade: websocket")

    def handle(connection):
        replying(b"\r\n".join([b"HTTP/1.1 101 Go", *upgrade, b"", b"first"]))(connection)
        echo(connection)

    bench.serve(80, handle)
    bench.start(rules("api.test"))
    sock = bench.client()
    sock.sendall(bench.head(*GET, *upgrade))
    assert read_until(sock, b"first").startswith(b"HTTP/1.1 101")
    sock.sendall(b"\x81\x00\xff")
    assert read_until(sock, b"\xff") == b"\x81\x00\xff"


@pytest.mark.parametrize("way", ["connect", "socks"])
def test_a_tunnel_carries_both_ways_at_once_and_passes_a_half_close(bench, way):
    bench.serve(7, lambda connection: (greet("hello")(connection), echo(connection)))
    bench.start(rules("api.test"))
    sock = getattr(bench, way)(b"api.test", 7)
    assert read_until(sock, b"\n") == b"hello\n"
    threading.Thread(target=lambda: (sock.sendall(BIG), sock.shutdown(socket.SHUT_WR))).start()
    assert read_all(sock) == BIG


def test_a_client_may_go_on_sending_after_the_servers_half_close(bench):
    got, done = [], threading.Event()

    def handle(connection):
        connection.shutdown(socket.SHUT_WR)
        got.append(read_all(connection))
        done.set()

    bench.serve(7, handle)
    bench.start(rules("api.test"))
    sock = bench.connect(b"api.test", 7)
    assert read_all(sock) == b""
    sock.sendall(b"an upload\n")
    sock.close()
    done.wait()
    assert got == [b"an upload\n"]


@pytest.mark.parametrize("reply", [b"Content-Length: 9\r\n\r\nhalf", b"\r\nhalf"])
def test_a_broken_download_does_not_pass_for_a_whole_one(bench, reply):
    heard = threading.Event()

    def handle(connection):
        replying(b"HTTP/1.1 200 OK\r\n" + reply)(connection)
        heard.wait()
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    bench.serve(80, handle)
    bench.start(rules("api.test"))
    sock = bench.client()
    sock.sendall(bench.head(*GET))
    read_until(sock, b"half")
    heard.set()
    with pytest.raises(ConnectionResetError):
        while sock.recv(100):
            pass


def test_a_fault_of_the_host_is_not_called_a_refusal(bench):
    bench.serve(81, replying(b"not HTTP\r\n\r\n"))
    bench.start(rules("api.test"))
    assert b"could not reach api.test:80: Connection refused" in bench.get(b"api.test")
    assert bench.get(b"api.test:81").startswith(b"HTTP/1.1 502")
    assert bench.refusals == ""


@pytest.mark.parametrize(
    "head",
    [
        (b"GET / HTTP/1.1", GET[1]),
        (b"GET ftp://api.test/ HTTP/1.1", GET[1]),
        (b"CONNECT api.test HTTP/1.1", GET[1]),
        (b"CONNECT api.test:0 HTTP/1.1", GET[1]),
        (*GET, b"Content-Length: 5", b"Transfer-Encoding: chunked"),
        (b"nonsense",),
    ],
)
def test_a_bad_request_is_told_so_and_goes_nowhere(bench, head):
    bench.web()
    bench.start(rules("api.test"))
    reply = bench.ask(*head)
    assert reply.startswith(b"HTTP/1.1 400") and b"pinfold: " in reply
    assert bench.dialled == []


def test_socks_can_only_connect(bench):
    bench.serve(7, echo)
    bench.start(rules("api.test"))
    assert [bool(bench.socks(b"api.test", 7, command)) for command in (1, 2, 3)] == [1, 0, 0]


def test_the_ssh_connector_of_a_shared_network_carries_a_stream_or_says_why_not(bench):
    bench.serve(22, echo)
    bench.start(rules("git.test"))

    def through(host):
        argv = [sys.executable, "-I", "-S", bench.folder / "connector.py", host, "22"]
        return subprocess.run(argv, env=bench.gateway.environment(), input=BIG, capture_output=True)

    assert through("git.test").stdout == BIG
    assert b"pinfold allow host other.test:22" in through("other.test").stderr
