"""Each parser reads back what was written, and meets anything else with its own error."""

import io
import re
from contextlib import suppress

import dns.message
import dns.rcode
import h11
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandbox_core.egress import socks
from sandbox_core.egress.failures import ProxyError
from sandbox_core.egress.proxy import heads, hello
from sandbox_core.egress.proxy.hello import protocol_of
from sandbox_core.egress.transparent import dns_server
from sandbox_core.policy.hosts import authority, parse_host
from tests.egress.bench import client_hello

labels = st.text("abcxyz019", min_size=1, max_size=8)
host_names = st.lists(labels, max_size=4).map(lambda parts: ".".join([*parts, "test"]))
hosts = host_names | st.ip_addresses().map(str).map(parse_host)
ports = st.integers(1, 65535)
HELLO = client_hello("api.test")


@st.composite
def damaged(draw, sample):
    data = bytearray(sample)
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, min(len(data), 300)))
        data[at : at + draw(st.integers(0, 2))] = draw(st.binary(max_size=2))
    return bytes(data)


def taking(data):
    stream = io.BytesIO(data)

    def take(count):
        if len(piece := stream.read(count)) < count:
            raise EOFError
        return piece

    return take


def socks_request(host, port, password):
    sent = []
    greeting = b"\x05\x02\x01\x00" if password else b"\x05\x00"
    login = (b"user", password.encode()) if password else None
    socks.connect(taking(greeting + socks.reply(0)), sent.append, host, port, login)
    return b"".join(sent)


@given(hosts, ports, st.none() | labels)
def test_the_socks_server_reads_what_the_socks_client_writes(host, port, password):
    request = socks_request(host, port, password)
    assert socks.accept(taking(request), [].append, password) == (host, port)


@given(st.binary(max_size=40) | damaged(socks_request("api.test", 443, None)))
def test_any_socks_request_gives_a_canonical_host_or_an_error(data):
    with suppress(ValueError, EOFError):
        host, port = socks.accept(taking(data), [].append, None)
        assert re.fullmatch(r"[a-z0-9_.:-]+", host) and 0 < port < 65536


@given(st.binary(max_size=20) | damaged(b"\x05\x00" + socks.reply(0)))
def test_only_a_socks_reply_of_success_is_taken_for_one(data):
    with suppress(ValueError, EOFError):
        socks.connect(taking(data), [].append, "api.test", 443, None)
        assert data[:2] == b"\x05\x00" and data[3] == 0


@given(host_names, st.integers(1, 600), st.data())
def test_a_hello_gives_its_name_however_it_is_split_into_records(name, size, data):
    message = client_hello(name)[5:]
    pieces = (message[at : at + size] for at in range(0, len(message), size))
    records = b"".join(b"\x16\x03\x01" + len(p).to_bytes(2, "big") + p for p in pieces)
    assert hello.server_name(records) == name
    with pytest.raises(hello.Incomplete):
        hello.server_name(records[: data.draw(st.integers(0, len(records) - 1))])


@given(st.data())
def test_a_damaged_hello_gives_a_name_that_it_holds_or_an_error(data):
    # A hello is partly random, and what hypothesis draws must not depend on that.
    at, byte = data.draw(st.integers(0, 200)), data.draw(st.binary(max_size=2))
    changed = HELLO[:at] + byte + HELLO[at + 1 :]
    with suppress(ValueError, hello.Incomplete):
        name = hello.server_name(changed)
        assert name is None or name.encode() in changed.lower()


def test_a_hello_with_two_names_is_refused():
    def vector(width, data):
        return len(data).to_bytes(width, "big") + data

    def naming(*names):
        listed = b"".join(b"\0\0" + vector(2, vector(2, b"\0" + vector(2, n))) for n in names)
        return b"\x16\x03\x01" + vector(2, b"\x01" + vector(3, bytes(38) + vector(2, listed)))

    assert hello.server_name(naming(b"api.test")) == "api.test"
    with pytest.raises(ValueError, match="more than one"):
        hello.server_name(naming(b"api.test", b"other.test"))


@given(hosts, ports, st.sampled_from(["", "/", "/a?b#c", "?q", "//other.test", "/@other.test"]))
def test_a_url_gives_its_host_port_and_path(host, port, path):
    target = f"http://{authority(host, port)}{path}"
    request = h11.Request(method="GET", target=target, headers=[("Host", "x")])
    destination, rest = heads.split_target(request)
    assert destination == heads.Destination(host, port, False)
    assert rest.decode() == (path if path.startswith("/") else f"/{path}")


@given(damaged(b"GET http://api.test:81/a HTTP/1.1\r\nHost: api.test\r\nUpgrade: h2c\r\n\r\n"))
def test_any_head_is_refused_or_passed_on_as_one_request_for_the_host_it_names(data):
    reader = h11.Connection(h11.SERVER)
    reader.receive_data(data)
    with suppress(h11.RemoteProtocolError, ProxyError):
        if isinstance(request := reader.next_event(), h11.Request):
            destination, path = heads.split_target(request)
            if destination:
                assert destination.host.encode() in data.lower()
                wire = h11.Connection(h11.CLIENT).send(heads.for_server(request, path, destination))
                assert wire.count(b"\r\n\r\n") == 1 and b"upgrade: h2" not in wire.lower()


@given(st.sampled_from([(HELLO, "tls"), (b"OPTIONS * HTTP/1.1\r\n", "http")]), st.integers(1, 30))
def test_a_protocol_is_never_mistaken_for_having_come_in_pieces(sample, length):
    data, protocol = sample
    assert protocol_of(data[:length]) in (None, protocol)
    assert protocol_of(data) == protocol


@given(host_names, st.sampled_from(["A", "AAAA", "TXT"]), st.booleans())
def test_a_lookup_is_answered_from_the_rules(name, kind, allowed):
    query = dns.message.make_query(name.upper(), kind)
    known = {name: "198.18.1.1"} if allowed else {}
    reply = dns.message.from_wire(
        dns_server.answer(query.to_wire(), lambda name, _: known.get(name))
    )
    assert reply.rcode() == (dns.rcode.NOERROR if allowed else dns.rcode.NXDOMAIN)
    assert [record[0].address for record in reply.answer] == [*known.values()] * (kind == "A")


@given(damaged(dns.message.make_query("api.test", "A", id=1).to_wire()))
def test_any_packet_gets_an_answer_or_none(packet):
    reply = dns_server.answer(packet, lambda name, wanted: "198.18.1.1")
    assert reply is None or reply[:2] == packet[:2]
