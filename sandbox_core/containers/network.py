"""Joins the engine's network to the sandbox's, which is its only way anywhere.

The sandbox takes whatever arrives on the link as its own, so the gateway treats a container's
connection as a command's. Neither network has another way out, so none of this guards anything.
"""

from __future__ import annotations

import os
import socket
import struct

from sandbox_core.confine.backend import Network
from sandbox_core.egress.transparent.publisher import Publisher
from sandbox_core.egress.transparent.syn_capture import OWN_ADDRESS

_ENGINE_ADDRESS, _PREFIX = "198.18.0.2", 30
_LINK, _LOOPBACK, _TABLE = 100, 1, 100  # These are two devices' indexes, and a routing table.
_NAME = b"engine\0"

# See rtnetlink(7).
_AF_NETLINK, _NETLINK_ROUTE = 16, 0
_NEW_LINK, _DELETE_LINK, _NEW_ADDRESS, _NEW_ROUTE, _NEW_RULE = 16, 17, 20, 24, 32
_REQUEST_AND_ACK, _CREATE, _EXCLUSIVE = 0x5, 0x400, 0x200
_IFNAME, _LINKINFO, _NET_NS_FD, _INFO_KIND, _INFO_DATA, _VETH_PEER = 3, 18, 28, 1, 2, 1
_LOCAL, _OUTPUT, _GATEWAY, _INPUT_NAME = 2, 4, 5, 3
_MAIN_TABLE, _STATIC, _EVERYWHERE, _THIS_HOST = 254, 4, 0, 254
_UNICAST, _TO_THIS_HOST, _TO_TABLE, _UP = 1, 2, 1, 1
_EEXIST, _ENODEV = 17, 19


class EnginePorts(Publisher):
    """Shows the ports that containers publish on the sandbox's loopback."""

    place = "in the sandbox"
    first_port = 1
    pause = 0.05  # A port is then there before the container that is to serve it has started.
    always_listens = False


def connect(sandbox: Network, engine: Network, engine_namespace: int) -> None:
    """Raises OSError. The link goes when the engine's network does."""
    with _routing(sandbox) as ours, _routing(engine) as theirs:
        # The kernel takes its time to remove the link of an engine that has just ended.
        _ask(ours, _DELETE_LINK, _device(_LINK), flags=0, harmless=_ENODEV)
        peer = _device(_LINK) + _field(_IFNAME, b"eth0\0") + _field(_NET_NS_FD, engine_namespace)
        veth = _field(_INFO_KIND, b"veth") + _field(_INFO_DATA, _field(_VETH_PEER, peer))
        _ask(ours, _NEW_LINK, _device(_LINK) + _field(_IFNAME, _NAME) + _field(_LINKINFO, veth))
        for side, index in ((ours, _LINK), (theirs, _LINK), (theirs, _LOOPBACK)):
            _ask(side, _NEW_LINK, _device(index, _UP), flags=0)
        for side, address in ((ours, OWN_ADDRESS), (theirs, _ENGINE_ADDRESS)):
            head = struct.pack("4BI", socket.AF_INET, _PREFIX, 0, _EVERYWHERE, _LINK)
            _ask(side, _NEW_ADDRESS, head + _field(_LOCAL, socket.inet_aton(address)))
        by_the_link = _field(_GATEWAY, socket.inet_aton(OWN_ADDRESS))
        _ask(theirs, _NEW_ROUTE, _route(_MAIN_TABLE, _EVERYWHERE, _UNICAST) + by_the_link)
        # ip route add local default dev lo table 100; ip rule add iif engine lookup 100
        local = _route(_TABLE, _THIS_HOST, _TO_THIS_HOST) + _field(_OUTPUT, _LOOPBACK)
        _ask(ours, _NEW_ROUTE, local, harmless=_EEXIST)
        rule = struct.pack("B3xB2xB4x", socket.AF_INET, _TABLE, _TO_TABLE)
        _ask(ours, _NEW_RULE, rule + _field(_INPUT_NAME, _NAME), harmless=_EEXIST)


def _routing(network: Network) -> socket.socket:
    return network.socket(_AF_NETLINK, socket.SOCK_RAW, _NETLINK_ROUTE)


def _ask(
    kernel: socket.socket,
    kind: int,
    body: bytes,
    flags: int = _CREATE | _EXCLUSIVE,
    harmless: int = 0,
) -> None:
    head = struct.pack("IHH8x", 16 + len(body), kind, _REQUEST_AND_ACK | flags)
    # With an address, the kernel checks the sender's rights alone, and not those of the socket's
    # maker. Only the supervisor, as the owner of both user namespaces, has rights in both networks.
    kernel.sendto(head + body, (0, 0))
    (result,) = struct.unpack_from("i", kernel.recv(4096), 16)
    if -result not in (0, harmless):
        raise OSError(-result, f"linking its network: {os.strerror(-result)}")


def _device(index: int, flags: int = 0) -> bytes:
    return struct.pack("4xiII", index, flags, flags)


def _route(table: int, scope: int, kind: int) -> bytes:
    return struct.pack("B3x4B4x", socket.AF_INET, table, _STATIC, scope, kind)


def _field(kind: int, value: bytes | int) -> bytes:
    data = struct.pack("I", value) if isinstance(value, int) else value
    return struct.pack("HH", 4 + len(data), kind) + data + bytes(-len(data) % 4)
