"""A classic BPF program that refuses the ways out of namespaces, and hands writes to the broker."""

from __future__ import annotations

import ctypes
import errno
import os
import struct

from sandbox_core.confine.linux.syscalls import PR_SET_SECCOMP, call, prctl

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
    "seccomp": (317, 277),
    "openat2": (437, 437),
    "landlock_create_ruleset": (444, 444),
}
# The calls that the broker makes. arm64 lacks the older ones.
_TRAPPED = {
    "openat": (257, 56),
    "open": (2, None),
    "creat": (85, None),
    "truncate": (76, 45),
    "chmod": (90, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "mkdir": (83, None),
    "mkdirat": (258, 34),
    "mknod": (133, None),
    "mknodat": (259, 33),
    "symlink": (88, None),
    "symlinkat": (266, 36),
    "unlink": (87, None),
    "rmdir": (84, None),
    "unlinkat": (263, 35),
    "link": (86, None),
    "linkat": (265, 37),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "bind": (49, 200),
    "chdir": (80, 49),
}
_FIRST_UNKNOWN = 470  # a newer call might write
# Key rings hold the user's tickets, and no namespace covers them.
_REFUSED = ("setns", "add_key", "request_key", "keyctl", "syslog", "open_by_handle_at", "bpf")
# A filter cannot see what these are asked to do. Programs fall back when they seem absent.
_ABSENT = ("io_uring_setup", "io_uring_enter", "io_uring_register", "clone3")

_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x45, 0x06
_NUMBER, _ARCHITECTURE = 0, 4  # in seccomp_data
_FIRST_ARGUMENT, _SECOND_ARGUMENT, _THIRD_ARGUMENT = 16, 24, 32
_SET_MODE_FILTER, _NEW_LISTENER, _WAIT_KILLABLE_RECV = 1, 8, 32
_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_X32 = 0x40000000
_CLONE_NEWUSER = 0x10000000
_TIOCSTI, _TIOCLINUX = 0x5412, 0x541C
_AF_UNIX, _AF_INET, _AF_INET6, _AF_NETLINK = 1, 2, 10, 16
_SOCK_STREAM, _SOCK_SEQPACKET = 1, 5

Step = tuple[int, int, int, int]  # opcode, steps to skip if true and if false, operand
_ALLOW: Step = (_RETURN, 0, 0, 0x7FFF0000)
_NOTIFY: Step = (_RETURN, 0, 0, 0x7FC00000)


def trapped(machine: str) -> dict[str, int]:
    numbers = ((name, each[MACHINES[machine][1]]) for name, each in _TRAPPED.items())
    return {name: number for name, number in numbers if number is not None}


def program(machine: str, unix_sockets: bool, brokered: bool = False) -> bytes:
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
    unknown = _FIRST_UNKNOWN if brokered else _X32
    steps += [_load(_NUMBER), (_IF_AT_LEAST, 0, 1, unknown), _fail(errno.ENOSYS)]
    numbers = {name: each[column] for name, each in NUMBERS.items()} | trapped(machine)
    for name, check in ((_for_the_broker(machine) if brokered else {}) | checks).items():
        steps += [(_IF_EQUAL, 0, len(check), numbers[name]), *check]
    return b"".join(struct.pack("HBBI", *step) for step in (*steps, _ALLOW))


def install(code: bytes) -> None:
    buffer = ctypes.create_string_buffer(code)
    prctl(PR_SET_SECCOMP, 2, struct.pack("HP", len(code) // 8, ctypes.addressof(buffer)))


def install_with_listener(code: bytes) -> int:
    """Once the broker has taken a call, only a fatal signal ends the wait: none is made twice."""
    buffer = ctypes.create_string_buffer(code)
    header = struct.pack("HP", len(code) // 8, ctypes.addressof(buffer))
    number = NUMBERS["seccomp"][MACHINES[os.uname().machine][1]]
    return call("syscall", number, _SET_MODE_FILTER, _NEW_LISTENER | _WAIT_KILLABLE_RECV, header)


def _for_the_broker(machine: str) -> dict[str, list[Step]]:
    checks = {name: [_NOTIFY] for name in trapped(machine)}
    for name, flags in (("openat", _THIRD_ARGUMENT), ("open", _SECOND_ARGUMENT)):
        if name in checks:
            writes = [(_IF_ANY_BIT, 2, 0, os.O_PATH), (_IF_ANY_BIT, 0, 1, _WRITES)]
            checks[name] = [_load(flags), *writes, _NOTIFY, _ALLOW]
    listens = (_IF_ANY_BIT, 0, 1, _NEW_LISTENER)
    return checks | {
        "openat2": [_fail(errno.ENOSYS)],  # its flags are in memory
        # A command's own Landlock rules would not bind the calls that the broker makes for it.
        "landlock_create_ruleset": [_fail(errno.ENOSYS)],
        # If the broker died, a command's own listener could let its calls through.
        "seccomp": [_load(_SECOND_ARGUMENT), listens, _fail(errno.EBUSY), _ALLOW],
    }


def _load(offset: int) -> Step:
    return (_LOAD, 0, 0, offset)


def _fail(number: int = errno.EPERM) -> Step:
    return (_RETURN, 0, 0, 0x00050000 | number)


def _among(values: tuple[int, ...], then: Step, otherwise: Step) -> list[Step]:
    tests = [(_IF_EQUAL, len(values) - index, 0, value) for index, value in enumerate(values)]
    return [*tests, otherwise, then]
