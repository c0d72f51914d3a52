"""Which hosts and addresses the proxy lets through, in each of its protocols."""

import socket

import pytest

from sandbox_core.policy.origin import Scope
from tests.egress.bench import PUBLIC, client_hello, read_all, read_until, rules
from tests.support.remote_servers import echo


def test_only_a_listed_host_is_reached_or_even_looked_up(bench, way):
    bench.web()
    bench.start(rules("api.test"))
    assert bench.reaches(way, b"api.test")
    for host in (b"other.test", b"x.api.test", b"api.test.other.test", PUBLIC.encode()):
        assert not bench.reaches(way, host)
    assert (bench.lookups, bench.dialled) == (["api.test"], [(PUBLIC, 80)])
    assert "pinfold allow host other.test" in bench.refusals


def test_an_empty_list_means_no_network(bench, way):
    bench.web()
    bench.start(rules())
    assert not bench.reaches(way, b"api.test")
    bench.gateway.update(rules("api.test"))
    assert bench.reaches(way, b"api.test")


def test_a_denial_beats_a_wildcard_and_a_port_narrows_an_entry(bench, way):
    bench.web(80), bench.web(8080)
    bench.start(rules("*.corp.test", "api.test:8080", deny=["hr.corp.test", "a.corp.test:8080"]))
    opened = [(b"a.corp.test", 80), (b"x.y.corp.test", 8080), (b"api.test", 8080)]
    shut = [(b"hr.corp.test", 80), (b"a.corp.test", 8080), (b"corp.test", 80), (b"api.test", 80)]
    assert [target for target in opened + shut if bench.reaches(way, *target)] == opened


def test_all_spellings_of_a_host_get_one_answer(bench, way):
    bench.web()
    spellings = (b"API.Test", b"api.test.", b"[2001:DB8:0::1]", b"[::ffff:203.0.113.9]")
    listed = ("api.test", "[2001:db8::1]", "203.0.113.9")
    bench.start(rules(*listed))
    assert all(bench.reaches(way, host) for host in spellings)
    assert set(bench.lookups) == {"api.test"}
    bench.gateway.update(rules(deny=listed, mode="allowed"))
    assert not any(bench.reaches(way, host) for host in spellings)


def test_a_host_that_could_be_read_in_two_ways_goes_nowhere(bench, way):
    bench.web()
    bench.start(rules(mode="allowed"))
    odd = (
        b"other.test\0.api.test", b"api.test@other.test", b"api.test..", b".api.test",
        b"2130706433", b"0x7f.1", b"127.1", b"0177.0.0.1", b"[fe80::1%25eth0]", b"[api.test]",
        b"api\xe3\x80\x82test", b"api.test\\other.test", b"a" * 64 + b".test", b"", b"api%2etest",
    )  # fmt: skip
    assert not any(bench.reaches(way, host) for host in odd)
    assert bench.lookups == bench.dialled == []
    assert bench.reaches(way, b"api.test")


@pytest.mark.parametrize(
    "address",
    [
        "127.0.0.1", "127.8.8.8", "::1", "0.0.0.0", "::", "::ffff:127.0.0.1", "64:ff9b::7f00:1",
        "169.254.1.1", "fe80::1", "64:ff9b::a9fe:101", "100.100.100.200", "224.0.0.1",
    ],
)  # fmt: skip
def test_an_allowed_name_may_not_lead_to_a_special_address(bench, address):
    bench.web()
    bench.addresses["api.test"] = [PUBLIC, address]
    bench.start(rules("api.test", "other.test"))
    assert not bench.reaches("connect", b"api.test")
    assert bench.dialled == [] and "it resolves to" in bench.refusals
    assert bench.reaches("connect", b"other.test")


def test_a_name_is_resolved_once_and_that_address_is_dialled(bench, way):
    bench.web()
    bench.addresses["api.test"] = iter([[PUBLIC], ["127.0.0.1"]]).__next__
    bench.start(rules("api.test"))
    assert bench.reaches(way, b"api.test")
    assert not bench.reaches(way, b"api.test")
    assert (bench.lookups, bench.dialled) == (["api.test"] * 2, [(PUBLIC, 80)])


def test_a_private_address_passes_unless_denied(bench):
    bench.web()
    bench.addresses["api.test"] = ["10.255.254.253"]
    bench.start(rules("api.test"))
    assert bench.reaches("get", b"api.test")
    bench.gateway.update(rules("api.test", deny=["10.255.254.253"]))
    assert not bench.reaches("get", b"api.test")


def test_only_the_user_can_list_a_link_local_address(bench):
    bench.web()
    bench.start(rules("169.254.1.1:80", scope=Scope.PROJECT))
    assert not bench.reaches("get", b"169.254.1.1")
    bench.gateway.update(rules("169.254.1.1:80", scope=Scope.USER))
    assert bench.reaches("get", b"169.254.1.1")


def test_this_machine_opens_only_port_by_port(bench, way):
    bench.web(5432), bench.web(9000)
    bench.start(rules("localhost:5432", "*", mode="allowed"))
    for host in (b"localhost", b"127.0.0.1", b"[::1]", b"0.0.0.0", b"app.localhost"):
        assert bench.reaches(way, host, 5432)
        assert not bench.reaches(way, host, 9000)


def test_the_three_modes(bench, way):
    bench.web()
    bench.start(rules())
    hosts = [b"api.test", b"other.test", b"hr.test", b"169.254.1.1", b"localhost"]
    for mode, count in (("blocked", 0), ("custom", 1), ("allowed", 2)):
        bench.gateway.update(rules("api.test", deny=["hr.test"], mode=mode))
        assert [host for host in hosts if bench.reaches(way, host)] == hosts[:count]


def test_a_host_header_must_name_the_target(bench):
    bench.web()
    bench.start(rules("api.test", "other.test"))
    line = b"GET http://api.test/ HTTP/1.1"
    assert bench.ask(line, b"Host: other.test").startswith(b"HTTP/1.1 403")
    assert bench.ask(line, b"Host: api.test", b"Host: other.test").startswith(b"HTTP/1.1 400")
    assert bench.ask(line, b"Host: API.test.:80").startswith(b"HTTP/1.1 200")
    assert len(bench.requests) == 1
    assert "the Host header names another host, other.test" in bench.refusals


@pytest.mark.parametrize("port", [80, 8080])
@pytest.mark.parametrize(
    "second",
    [b"GET / HTTP/1.1\r\nHost: other.test", b"GET http://other.test/ HTTP/1.1\r\nHost: api.test"],
)
def test_each_request_in_a_tunnel_must_name_its_target(bench, port, second):
    bench.web(port)
    bench.start(rules("api.test"))
    sock = bench.connect(b"api.test", port)
    sock.sendall(b"GET / HTTP/1.1\r\nHost: api.test\r\n\r\n" + second + b"\r\n\r\n")
    assert b"reached api.testHTTP/1.1 403" in read_all(sock)
    assert len(bench.requests) == 1


@pytest.mark.parametrize("way", ["connect", "socks"])
@pytest.mark.parametrize(("name", "passes"), [("API.test", 1), (None, 1), ("other.test", 0)])
def test_a_tls_server_name_must_name_the_target(bench, way, name, passes):
    bench.serve(443, echo)
    bench.start(rules("api.test"))
    sock, hello = getattr(bench, way)(b"api.test", 443), client_hello(name)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for piece in (hello[:1], hello[1:50], hello[50:]):
        sock.sendall(piece)
    if passes:
        assert read_until(sock, hello) == hello
    else:
        assert read_all(sock) == b""
        assert "the TLS server name names another host, other.test" in bench.refusals


def test_a_new_denial_cuts_the_connections_to_that_host_alone(bench):
    bench.serve(7, echo)
    bench.start(rules("api.test", "other.test"))
    kept, cut = bench.connect(b"api.test", 7), bench.connect(b"other.test", 7)
    bench.gateway.update(rules("api.test"))
    assert read_all(cut) == b""
    kept.sendall(b"still here\n")
    assert read_until(kept, b"\n") == b"still here\n"


def test_on_a_shared_network_the_proxy_serves_only_its_own_sandbox(bench, way):
    bench.web()
    bench.start(rules("api.test"))
    assert bench.reaches(way, b"api.test")
    bench.password, bench.login = b"wrong", b"X-Login: none"
    assert not bench.reaches(way, b"api.test")
    assert len(bench.dialled) == 1
