"""With allowLocalBinding, the ports of programs outside the sandbox stay shut."""

import os
import socket

import pytest

from sandbox_core.confine.macos import loopback
from sandbox_core.policy.decision import PinfoldError
from tests.confine.macos.posing import WITHOUT_THE_PROBE, last_profile, pose
from tests.support.world import linux_only

NETSTAT = """\
Active Internet connections (including servers)
Proto Recv-Q Send-Q  Local Address          Foreign Address        (state)
tcp4       0      0  127.0.0.1.50001        127.0.0.1.5432         ESTABLISHED
tcp4       0      0  127.0.0.1.5432         *.*                    LISTEN
tcp46      0      0  *.8809                 *.*                    LISTEN
tcp6       0      0  ::1.631                *.*                    LISTEN
udp4       0      0  127.0.0.1.53           *.*
udp4       0      0  *.*                    *.*
"""
NETTOP = """\
,state,
postgres.71,,
tcp4 127.0.0.1:50001<->127.0.0.1:5432,Established,
tcp4 127.0.0.1:5432<->*:*,Listen,
tcp6 *.8809<->*.*,Listen,
tcp6 ::1.631<->*.*,Listen,
udp4 127.0.0.1:53<->*:*,,
"""


def listing(*outputs):
    return tuple(("/usr/bin/printf", "%s", output) for output in outputs)


@pytest.mark.parametrize("outputs", [(NETSTAT, ""), ("", NETTOP)])
def test_either_listing_gives_the_ports(monkeypatch, outputs):
    monkeypatch.setattr(loopback, "LISTERS", listing(*outputs))
    expected = {("tcp", 5432), ("tcp", 8809), ("tcp", 631), ("udp", 53)}
    assert loopback.hosts_ports(lambda _: False) == expected


def test_without_a_listing_nothing_runs(monkeypatch):
    monkeypatch.setattr(loopback, "LISTERS", (("/absent",), *listing("")))
    with pytest.raises(PinfoldError, match="allowLocalBinding to false"):
        loopback.hosts_ports(lambda _: False)


def test_a_jobs_port_is_open_unless_a_service_has_it_on_another_address(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        ours, theirs = (f"tcp4 0 0 {a}.{port} *.* LISTEN\n" for a in ("127.0.0.1", "*"))
        for rows, shut in ((ours, set()), (ours + theirs, {("tcp", port)})):
            monkeypatch.setattr(loopback, "LISTERS", listing(rows))
            assert loopback.hosts_ports(os.getpid().__eq__) == shut


@pytest.mark.parametrize(
    ("read", "write", "is_ours"), [(1, 0, True), (0, 0, False), (1, 1, False), (-1, -1, False)]
)
def test_a_daemon_is_known_by_what_its_sandbox_allows(monkeypatch, read, write, is_ours):
    monkeypatch.setattr(loopback, "_check", lambda _, __, path: {"r": read, "w": write}[path])
    assert loopback.is_confined(os.getpid(), (), "w", "r") == is_ours
    assert loopback.is_confined(os.getpid(), [os.getpgrp()], "w", "r")


@linux_only
def test_a_command_reaches_free_and_listed_ports_but_no_other_service(mac):
    pose(mac, f"{WITHOUT_THE_PROBE}\nloopback.LISTERS = {listing(NETSTAT)}")
    mac.sandbox("user", network={"allowLocalBinding": True, "allowedDomains": ["localhost:8809"]})
    assert mac.run("true").returncode == 0
    model = last_profile(mac)
    for protocol, shut in (("tcp", {5432, 631}), ("udp", {53})):
        for port in (53, 631, 3000, 5432, 8809):
            is_open = model.allows(
                "network-outbound", remote=("localhost", port), protocol=protocol
            )
            assert is_open == (port not in shut), (protocol, port)
