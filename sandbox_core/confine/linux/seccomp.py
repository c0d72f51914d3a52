"""The system calls that lead out of namespaces, as a classic BPF program that refuses them."""

from __future__ import annotations

import ctypes
import errno
import struct

from sandbox_core.confine.linux.syscalls import PR_SET_SECCOMP, prctl

# By `uname -m`: the audit architecture, and which column of the table below applies.
MACHINES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}
NUMBERS = {
    "ioctl": (16, 29),
    "socket": (41, 198),
    "socketpair": (53, 199),
    "clone": (56, 220),
    "unshare": (272, 97),
    "setns": (308, 268),
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "syslog": (103, 116),
    "open_by_handle_at": (304, 265),
    "bpf": (321, 280),
    "io_uring_setup": (425, 425),
    "io_uring_enter": (426, 426),
    "io_uring_register": (427, 427),
    "clone3": (435, 435),
}
# Key rings hold the user's tickets, and no namespace covers them.
_REFUSED = ("setns", "add_key", "request_key", "keyctl", "syslog", "open_by_handle_at", "bpf")
# A filter cannot see what these are asked to do. Programs fall back when they seem absent.
_ABSENT = ("io_uring_setup", "io_uring_enter", "io_uring_register", "clone3")

_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x45, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT, _SECOND_ARGUMENT = 0, 4, 16, 24  # in seccomp_data
_X32 = 0x40000000
_CLONE_NEWUSER = 0x10000000
_TIOCSTI, _TIOCLINUX = 0x5412, 0x541C
_AF_UNIX, _AF_INET, _AF_INET6, _AF_NETLINK = 1, 2, 10, 16
_SOCK_STREAM, _SOCK_SEQPACKET = 1, 5

Step = tuple[int, int, int, int]  # opcode, steps to skip if true and if false, operand
_ALLOW: Step = (_RETURN, 0, 0, 0x7FFF0000)


def program(machine: str, unix_sockets: bool) -> bytes:
    architecture, column = MACHINES[machine]
    # Only families that the network namespace confines: vsock, for one, reaches the hypervisor.
    families = (_AF_INET, _AF_INET6, _AF_NETLINK, *([_AF_UNIX] if unix_sockets else []))
    new_user = [_load(_FIRST_ARGUMENT), (_IF_ANY_BIT, 0, 1, _CLONE_NEWUSER), _fail(), _ALLOW]
    checks = {
        **{name: [_fail()] for name in _REFUSED},
        **{name: [_fail(errno.ENOSYS)] for name in _ABSENT},
        "clone": new_user,
        "unshare": new_user,
        "ioctl": [_load(_SECOND_ARGUMENT), *_among((_TIOCSTI, _TIOCLINUX), _fail(), _ALLOW)],
        "socket": [_load(_FIRST_ARGUMENT), *_among(families, _ALLOW, _fail())],
    }
    if not unix_sockets:  # one end of a datagram pair can still send to any path
        connected = _among((_SOCK_STREAM, _SOCK_SEQPACKET), _ALLOW, _fail())
        checks["socketpair"] = [_load(_SECOND_ARGUMENT), (_AND, 0, 0, 0xF), *connected]
    steps = [_load(_ARCHITECTURE), (_IF_EQUAL, 1, 0, architecture), _fail(errno.ENOSYS)]
    steps += [_load(_NUMBER), (_IF_AT_LEAST, 0, 1, _X32), _fail(errno.ENOSYS)]
    for name, check in checks.items():
        steps += [(_IF_EQUAL, 0, len(check), NUMBERS[name][column]), *check]
    return b"".join(struct.pack("HBBI", *step) for step in (*steps, _ALLOW))


def install(code: bytes) -> None:
    buffer = ctypes.create_string_buffer(code)
    prctl(PR_SET_SECCOMP, 2, struct.pack("HP", len(code) // 8, ctypes.addressof(buffer)))


def _load(offset: int) -> Step:
    return (_LOAD, 0, 0, offset)


def _fail(number: int = errno.EPERM) -> Step:
    return (_RETURN, 0, 0, 0x00050000 | number)


def _among(values: tuple[int, ...], then: Step, otherwise: Step) -> list[Step]:
    tests = [(_IF_EQUAL, len(values) - index, 0, value) for index, value in enumerate(values)]
    return [*tests, otherwise, then]
