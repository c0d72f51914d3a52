"""The one reading of a host, and the rules that rest on it."""

import re
import socket

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandbox_core.policy.hosts import (
    HostPattern,
    as_address,
    authority,
    parse_authority,
    parse_host,
)
from sandbox_core.policy.network import HostRule, NetworkRules
from sandbox_core.policy.origin import Origin, Scope

PIECES = [
    "a", "B", "example", "com", ".", ".", "-", "_", "0", "1", "127", "0x7f", "010", "256", ":",
    "::", "ffff", "[", "]", "%", "*", "@", "/", " ", "\n", "\0", "\u212a", "\u3002", "\uff11",
    "a" * 63,
]  # fmt: skip
TEXTS = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)
NAMES = st.lists(st.sampled_from(["a", "b", "a-b", "x1"]), min_size=1, max_size=4).map(".".join)
PORTS = st.none() | st.integers(1, 65535)


@settings(max_examples=1500)
@given(TEXTS)
def test_a_host_is_refused_or_has_one_reading(text):
    try:
        host = parse_host(text)
    except ValueError:
        return
    assert parse_host(host) == parse_host(text.upper()) == host
    if as_address(host) is None:
        assert re.fullmatch(r"[a-z0-9_.-]{1,253}", host)
        with pytest.raises(OSError):  # the C library must not take it for an address either
            socket.inet_aton(host)


@settings(max_examples=500)
@given(TEXTS)
def test_a_pattern_is_refused_or_prints_as_itself(text):
    try:
        pattern = HostPattern.parse(text)
    except ValueError:
        return
    assert HostPattern.parse(str(pattern)) == pattern
    assert pattern.matches(pattern.host, pattern.port)


@given(st.ip_addresses(), PORTS)
def test_every_spelling_of_an_address_agrees(address, port):
    host = parse_host(str(address))
    assert parse_host(address.exploded.upper()) == host
    assert parse_authority(authority(host, port)) == (host, port)
    if address.version == 4:
        assert parse_host(f"[::ffff:{address}]") == host


@given(NAMES, NAMES)
def test_a_wildcard_covers_whole_labels_below_its_domain(domain, host):
    assert HostPattern.parse(f"*.{domain}").matches(host) == host.endswith(f".{domain}")


@pytest.mark.parametrize(
    "text",
    [
        "", ".", "a..b", "example.com..", "a.com\0.b.com", "a.com\n", " a.com", "a@b.com", "-a.com",
        "2130706433", "127.1", "0x7f.0.0.1", "010.0.0.1", "1.2.3.4.", "fe80::1%eth0", "[1.2.3.4]",
        "\u212aey.com", "a" * 64, "a." * 127 + "a", "a.com:0", "a.com:65536", "a.com:", "a.com:+1",
    ],
)  # fmt: skip
def test_what_clients_read_differently_is_refused(text):
    with pytest.raises(ValueError):
        parse_authority(text)


def rules(*texts):
    return tuple(HostRule(HostPattern.parse(text), Origin(Scope.USER, text)) for text in texts)


@pytest.mark.parametrize(
    ("network", "allowed", "refused"),
    [
        (NetworkRules(rules("a.test")), "A.Test.:22", "b.a.test:443"),
        (NetworkRules(rules("a.test:8443")), "a.test:8443", "a.test:443"),
        (NetworkRules(rules("*.a.test")), "c.b.a.test:443", "a.test:443"),
        (NetworkRules(rules("api-*.test")), "api-1.test:443", "api-1.b.test:443"),
        (NetworkRules(rules("*.a.test"), rules("b.a.test")), "c.a.test:443", "B.a.test.:443"),
        (NetworkRules(rules("a.test"), rules("*:22")), "a.test:443", "a.test:22"),
        (NetworkRules(rules("[2001:db8::1]:80")), "[2001:DB8:0::1]:80", "[2001:db8::1]:81"),
        (NetworkRules(rules("localhost:5432")), "127.0.0.1:5432", "localhost:22"),
        (NetworkRules(rules("*")), "a.test:443", "localhost:80"),
        (NetworkRules(mode="allowed"), "a.test:443", "[::1]:80"),
        (NetworkRules(deny=rules("a.test"), mode="allowed"), "b.test:443", "a.test:443"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_rule_opens_what_it_names_and_no_more(network, allowed, refused):
    assert network.decide(*parse_authority(allowed)).allowed
    assert not network.decide(*parse_authority(refused)).allowed


def test_an_empty_list_and_a_blocked_network_reach_nothing():
    assert not NetworkRules().decide("a.test", 443).allowed
    assert not NetworkRules(rules("a.test"), mode="blocked").decide("a.test", 443).allowed
