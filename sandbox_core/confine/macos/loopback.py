"""Finds the ports on which programs outside the sandbox listen.

Seatbelt knows a loopback address only by its port, and has no ranges. A command's own server may
take any port, so with allowLocalBinding each command is refused those that are taken as it starts.
"""

from __future__ import annotations

import ctypes
import os
import re
import socket
import subprocess
from collections.abc import Callable, Container
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from sandbox_core.log import logged
from sandbox_core.policy.decision import PinfoldError

# From macOS 27 on, netstat shows only root any socket. nettop still does, but takes 0.1 s.
LISTERS = (("/usr/sbin/netstat", "-an"), ("/usr/bin/nettop", "-n", "-x", "-L", "1", "-J", "state"))
# A socket with no peer, as `tcp4 0 0 127.0.0.1.80 *.*` or as `tcp4 127.0.0.1:80<->*:*`.
_ROW = re.compile(
    r"^(tcp|udp)(4|6|46) +(?:\d+ +\d+ +)?(\S+)[.:](\d+)(?: +|<->)\*[.:]\*", re.MULTILINE
)
_BY_PATH, _NO_REPORT = 1, 0x40000000  # for sandbox_check
_PATIENCE = 10


class ListeningPort(NamedTuple):
    protocol: str
    address: str
    port: int


def hosts_ports(is_ours: Callable[[int], bool]) -> set[tuple[str, int]]:
    """Return each protocol and port that a process listens on, unless it `is_ours`.

    Addresses are compared too. Else a job could open a service by taking its port on another one.
    """
    return {(each.protocol, each.port) for each in _all() - _of_processes(is_ours)}


def is_confined(pid: int, groups: Container[int], writable: str, hidden: str) -> bool:
    """Whether a process is in one of `groups`, or can write the one file and not read the other.

    The second finds a database or a build daemon that has left its command's process group.
    """
    return os.getpgid(pid) in groups or (
        _check(pid, b"file-read-data", hidden) == 1
        and _check(pid, b"file-write-data", writable) == 0
    )


def _all() -> set[ListeningPort]:
    for command in LISTERS:
        with logged(OSError, subprocess.SubprocessError):
            listing = subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                cwd="/",
                env={},
                timeout=_PATIENCE,
                check=True,
            )
            # The proxy listens, so a listing without a row has been withheld.
            if rows := _ROW.findall(listing.stdout.decode(errors="replace")):
                return {_listener(*row) for row in rows}
    raise PinfoldError(
        "nothing was run: neither netstat nor nettop lists this machine's services, so they cannot "
        "be kept from commands.\n  Ask the user to set sandbox.network.allowLocalBinding to false."
    )


def _listener(protocol: str, version: str, address: str, port: str) -> ListeningPort:
    anywhere = "0.0.0.0" if version == "4" else "::"
    return ListeningPort(protocol, anywhere if address == "*" else address, int(port))


def _of_processes(is_ours: Callable[[int], bool]) -> set[ListeningPort]:
    import psutil

    found: set[ListeningPort] = set()
    for pid in psutil.pids():
        with suppress(psutil.Error, ProcessLookupError, PermissionError):  # gone, or not the user's
            for each in psutil.Process(pid).net_connections() if is_ours(pid) else ():
                if each.laddr and not each.raddr:
                    protocol = "tcp" if each.type == socket.SOCK_STREAM else "udp"
                    found.add(ListeningPort(protocol, *each.laddr))
    return found


def _check(pid: int, operation: bytes, path: str) -> int:
    """Ask the kernel about another process: 0 if it may, 1 if it may not, and else -1."""
    check = _sandbox_check()
    return check(pid, operation, _BY_PATH | _NO_REPORT, os.fsencode(path)) if check else -1


@cache
def _sandbox_check() -> Callable[[int, bytes, int, bytes], int] | None:
    """Apple does not document this function, so it may go away."""
    check = getattr(ctypes.CDLL(None), "sandbox_check", None)
    if check:
        # The path is a variadic argument, which arm64 passes differently. So it is not listed.
        check.argtypes = (ctypes.c_int, ctypes.c_char_p, ctypes.c_int)
    return check
