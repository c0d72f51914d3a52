"""See each attempt to connect to an outside address, in time to listen there.

The sandbox's default route leads over `lo`. The kernel delivers what takes it, but sends no reset
from an address that is not its own. So a SYN that finds no listener just goes unanswered, and a raw
socket gets a copy. None of this guards anything: the namespace has no way out.
"""

from __future__ import annotations

import fcntl
import socket
import struct
from array import array
from collections.abc import Iterator
from typing import NamedTuple

from sandbox_core.confine.backend import Network
from sandbox_core.log import logged

OWN_ADDRESS = "198.18.0.1"  # what those connections come from
_SIOCADDRT, _SIOCSIFADDR, _SIOCSIFNETMASK = 0x890B, 0x8916, 0x891C
_SO_ATTACH_FILTER, _IP_TRANSPARENT = 26, 19
_RTF_UP = 1
_SYN, _RST, _ACK = 0x02, 0x04, 0x10
_BATCH = 1024
# This filter keeps the first SYN of a connection to an outside address, and drops all else. Each
# step of classic BPF is an opcode, the steps to skip if true and if false, and an operand.
_FILTER = (
    (0x30, 0, 0, 16),  # the destination's first byte
    (0x15, 7, 0, 127),
    (0x20, 0, 0, 16),  # the whole destination
    (0x15, 5, 0, int.from_bytes(socket.inet_aton(OWN_ADDRESS), "big")),
    (0xB1, 0, 0, 0),  # the IP header's length
    (0x50, 0, 0, 13),  # the TCP flags
    (0x54, 0, 0, _SYN | _RST | _ACK),
    (0x15, 0, 1, _SYN),
    (0x06, 0, 0, 0xFFFF),  # keep it
    (0x06, 0, 0, 0),  # drop it
)


class Syn(NamedTuple):
    """A SYN segment (RFC 9293, section 3.1) and its addresses."""

    source: bytes
    destination: bytes
    segment: bytes

    @property
    def endpoint(self) -> tuple[str, int]:
        return socket.inet_ntoa(self.destination), int.from_bytes(self.segment[2:4], "big")


class SynCapture:
    """A raw socket in the sandbox's network that gets a copy of each such SYN."""

    def __init__(self, inside: Network) -> None:
        self._inside = inside
        self.socket = inside.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_TCP)
        try:
            code = array("B", b"".join(struct.pack("HBBI", *step) for step in _FILTER))
            program = struct.pack("HP", len(_FILTER), code.buffer_info()[0])
            self.socket.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, program)
            self.socket.setsockopt(socket.IPPROTO_IP, socket.IP_HDRINCL, 1)
            self.socket.setblocking(False)
            _route_over_loopback(self.socket)
        except OSError:
            self.socket.close()
            raise

    def new_socket(self, family: int, kind: int) -> socket.socket:
        """Return a socket that can listen on any address, and answer from it."""
        sock = self._inside.socket(family, kind)
        try:
            sock.setsockopt(socket.IPPROTO_IP, _IP_TRANSPARENT, 1)
        except OSError:
            sock.close()
            raise
        return sock

    def waiting(self) -> Iterator[Syn]:
        for _ in range(_BATCH):
            try:
                packet = self.socket.recv(0xFFFF)
            except BlockingIOError:
                return
            yield Syn(packet[12:16], packet[16:20], packet[(packet[0] & 15) * 4 :])

    def repeat(self, syn: Syn) -> None:
        """Send the SYN again now that a listener is open. The client would wait a second to."""
        self._send(*syn)

    def refuse(self, syn: Syn) -> None:
        """Answer with a reset, so that the client's `connect` fails with ECONNREFUSED."""
        theirs, ours, sequence = struct.unpack_from("!HHI", syn.segment)
        reset = struct.pack("!HH4xIBB6x", ours, theirs, (sequence + 1) % 2**32, 5 << 4, _RST | _ACK)
        self._send(syn.destination, syn.source, reset)

    def _send(self, source: bytes, destination: bytes, segment: bytes) -> None:
        # On `lo` the kernel leaves TCP's checksum unfinished, so it is computed here. The kernel
        # does fill in the IP header's.
        ends, tcp = source + destination, socket.IPPROTO_TCP
        summed = ends + struct.pack("!HH", tcp, len(segment)) + segment[:16] + segment[18:]
        # RFC 1071: the one's complement sum of 16-bit words is the number modulo 0xFFFF.
        checksum = -int.from_bytes(summed + bytes(len(summed) % 2), "big") % 0xFFFF
        header = struct.pack("!B7xBB2x", 0x45, 64, tcp) + ends
        packet = header + segment[:16] + checksum.to_bytes(2, "big") + segment[18:]
        with logged(OSError):
            self.socket.sendto(packet, (socket.inet_ntoa(destination), 0))


def _route_over_loopback(handle: socket.socket) -> None:
    """Give `lo` the sandbox's own address, and make it the default route."""

    def sockaddr(address: str) -> bytes:
        return struct.pack("H2x4s8x", socket.AF_INET, socket.inet_aton(address))

    for request, value in ((_SIOCSIFADDR, OWN_ADDRESS), (_SIOCSIFNETMASK, "255.255.255.255")):
        fcntl.ioctl(handle, request, struct.pack("16s24s", b"lo:0", sockaddr(value)))
    device, anywhere = array("B", b"lo".ljust(16, b"\0")), sockaddr("0.0.0.0")
    # struct rtentry: destination, gateway, mask, flags, then padding and the metric, the device.
    route = struct.pack(
        "L16s16s16sHhLPhPLLH0L",
        *(0, anywhere, anywhere, anywhere, _RTF_UP, 0, 0, 0, 0, device.buffer_info()[0], 0, 0, 0),
    )
    fcntl.ioctl(handle, _SIOCADDRT, route)
