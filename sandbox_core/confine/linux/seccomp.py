"""A classic BPF program that refuses the ways out of namespaces, and hands writes to the broker."""

from __future__ import annotations

import ctypes
import errno
import os
import struct

from sandbox_core.confine.linux.call_numbers import (
    FIRST_UNKNOWN,
    MACHINES,
    OTHERS,
    TRAPPED,
    numbers,
)
from sandbox_core.confine.linux.syscalls import PR_SET_SECCOMP, prctl, syscall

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
_STARTS_TRACING = (0, 16, 0x4206)  # PTRACE_TRACEME, PTRACE_ATTACH and PTRACE_SEIZE

Step = tuple[int, int, int, int]  # opcode, steps to skip if true and if false, operand
_ALLOW: Step = (_RETURN, 0, 0, 0x7FFF0000)
_NOTIFY: Step = (_RETURN, 0, 0, 0x7FC00000)


def program(machine: str, unix_sockets: bool, brokered: bool = False, traced: bool = True) -> bytes:
    """`unix_sockets` opens all that Landlock does. Otherwise the broker connects them, if any."""
    architecture = MACHINES[machine][0]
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
    if not unix_sockets:  # a datagram socket, even one of a pair, can send to any path
        kinds = _among((_SOCK_STREAM, _SOCK_SEQPACKET), _ALLOW, _fail())
        connected = checks["socketpair"] = [_load(_SECOND_ARGUMENT), (_AND, 0, 0, 0xF), *kinds]
        if brokered:
            if_unix = [_load(_FIRST_ARGUMENT), (_IF_EQUAL, 0, len(connected), _AF_UNIX)]
            checks["socket"] = [*if_unix, *connected, *checks["socket"]]
            checks["connect"] = [_NOTIFY]
    steps = [_load(_ARCHITECTURE), (_IF_EQUAL, 1, 0, architecture), _fail(errno.ENOSYS)]
    unknown = FIRST_UNKNOWN if brokered else _X32
    steps += [_load(_NUMBER), (_IF_AT_LEAST, 0, 1, unknown), _fail(errno.ENOSYS)]
    known = numbers(OTHERS | TRAPPED, machine)
    for name, check in ((_for_the_broker(machine, traced) if brokered else {}) | checks).items():
        steps += [(_IF_EQUAL, 0, len(check), known[name]), *check]
    return b"".join(struct.pack("HBBI", *step) for step in (*steps, _ALLOW))


def traps(code: bytes, number: int, arguments: list[int]) -> bool:
    """Whether the filter hands this call to the broker. It runs `code` as the kernel would."""
    data = struct.pack("<iI8x6Q", number, MACHINES[os.uname().machine][0], *arguments)
    at = value = 0
    while True:
        operation, if_true, if_false, operand = struct.unpack_from("HBBI", code, 8 * at)
        at += 1
        if operation == _RETURN:
            return bool(operand == _NOTIFY[3])
        if operation == _LOAD:
            (value,) = struct.unpack_from("<I", data, operand)
        elif operation == _AND:
            value &= operand
        elif operation == _IF_ANY_BIT:
            at += if_true if value & operand else if_false
        else:
            holds = value == operand if operation == _IF_EQUAL else value >= operand
            at += if_true if holds else if_false


def install(code: bytes) -> None:
    buffer = ctypes.create_string_buffer(code)
    prctl(PR_SET_SECCOMP, 2, struct.pack("HP", len(code) // 8, ctypes.addressof(buffer)))


def install_with_listener(code: bytes) -> int:
    buffer = ctypes.create_string_buffer(code)
    header = struct.pack("HP", len(code) // 8, ctypes.addressof(buffer))
    try:
        return syscall("seccomp", _SET_MODE_FILTER, _NEW_LISTENER | _WAIT_KILLABLE_RECV, header)
    except OSError as error:
        if error.errno != errno.EINVAL or waits_killably():
            raise
    return syscall("seccomp", _SET_MODE_FILTER, _NEW_LISTENER, header)


def waits_killably() -> bool:
    """Whether only a fatal signal ends a call that the broker has taken, as from Linux 5.19."""
    try:  # with no program, it fails either way, but the flags are checked first
        syscall("seccomp", _SET_MODE_FILTER, _NEW_LISTENER | _WAIT_KILLABLE_RECV, 0)
    except OSError as error:
        return error.errno != errno.EINVAL
    return True


def _for_the_broker(machine: str, traced: bool) -> dict[str, list[Step]]:
    checks = {name: [_NOTIFY] for name in numbers(TRAPPED, machine)}
    for name, flags in (("openat", _THIRD_ARGUMENT), ("open", _SECOND_ARGUMENT)):
        if name in checks:
            writes = [(_IF_ANY_BIT, 2, 0, os.O_PATH), (_IF_ANY_BIT, 0, 1, _WRITES)]
            checks[name] = [_load(flags), *writes, _NOTIFY, _ALLOW]
    if traced:
        checks["ptrace"] = [_load(_FIRST_ARGUMENT), *_among(_STARTS_TRACING, _NOTIFY, _ALLOW)]
    else:  # A `cd` that a signal has failed sends the next `rm` to the wrong folder.
        del checks["chdir"]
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
