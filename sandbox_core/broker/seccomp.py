"""The seccomp filters, as classic BPF programs: the commands' own, the broker's and the tracer's.

The commands' filter refuses the ways out of namespaces, and hands each write to the broker.
"""

from __future__ import annotations

import ctypes
import errno
import os
import struct

from sandbox_core.broker import ioctls
from sandbox_core.host.linux.call_numbers import FIRST_UNKNOWN, MACHINE, MACHINES, numbers
from sandbox_core.host.linux.syscalls import (
    CLONE_NEWNS,
    PR_SET_NO_NEW_PRIVS,
    PR_SET_SECCOMP,
    prctl,
    syscall,
)

# The calls that the broker makes for commands. openat2 has its flags in memory, which a filter
# cannot read, so it is trapped for reading too.
TRAPPED = (
    "openat", "open", "creat", "openat2", "truncate", "mkdir", "mkdirat", "mknod", "mknodat",
    "symlink", "symlinkat", "unlink", "rmdir", "unlinkat", "link", "linkat", "rename", "renameat",
    "renameat2", "bind", "chmod", "fchmod", "fchmodat", "fchmodat2", "chown", "fchown", "lchown",
    "fchownat", "setxattr", "lsetxattr", "fsetxattr", "removexattr", "lremovexattr", "fremovexattr",
)  # fmt: skip
# Key rings hold the user's tickets, and no namespace covers them.
_REFUSED = ("setns", "add_key", "request_key", "keyctl", "syslog", "open_by_handle_at", "bpf")
# A filter cannot see what these are asked to do. Programs fall back when they seem absent.
_ABSENT = ("io_uring_setup", "io_uring_enter", "io_uring_register", "clone3")
# The first three are recent forms of calls that the broker makes in their older form. A command's
# own Landlock rules would not bind the calls that the broker makes for it.
_ABSENT_IF_BROKERED = ("setxattrat", "removexattrat", "file_setattr", "landlock_create_ruleset")

# What Python needs to go on running, and to exchange messages with pinfold's other processes.
_INTERPRETER_NEEDS = (
    "read", "write", "open", "openat", "close", "fstat", "newfstatat", "statx", "fcntl", "mmap",
    "munmap", "mremap", "mprotect", "madvise", "brk", "futex", "rt_sigaction", "rt_sigprocmask",
    "rt_sigreturn", "restart_syscall", "clock_gettime", "getrandom", "getpid", "exit", "exit_group",
    "sendto", "recvfrom", "sendmsg", "recvmsg",
)  # fmt: skip
_BROKER_NEEDS = (
    "poll", "ppoll", "nanosleep", "clock_nanosleep", "setitimer", "flock", "capset", "prlimit64",
    "process_vm_readv", "pidfd_open", "pidfd_getfd", "pidfd_send_signal", "geteuid", "getegid",
    "dup", "dup2", "dup3", "pipe2", "tee", "memfd_create", "lseek", "pread64", "sendfile", "stat",
    "lstat", "fstatfs", "access", "faccessat", "faccessat2", "getdents64", "readlinkat", "chdir",
    "fchdir", "umask", "openat2", "ftruncate", "mkdirat", "mknodat", "symlinkat", "unlinkat",
    "linkat", "renameat", "renameat2", "fchmod", "fchmodat", "fchownat", "utimensat", "setxattr",
    "removexattr", "fsetxattr", "fgetxattr", "flistxattr", "bind", "connect", "getsockname",
    "getsockopt", "select", "pselect6",
)  # fmt: skip

_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x45, 0x06
_NUMBER, _ARCHITECTURE = 0, 4  # These and the next are offsets in `struct seccomp_data`.
_FIRST_ARGUMENT, _SECOND_ARGUMENT, _THIRD_ARGUMENT = 16, 24, 32
_SET_MODE_FILTER, _NEW_LISTENER, _WAIT_KILLABLE_RECV = 1, 8, 32
WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_X32 = 0x40000000
_CLONE_NEWUSER = 0x10000000
_AF_UNIX, _AF_INET, _AF_INET6, _AF_NETLINK, _AF_PACKET = 1, 2, 10, 16, 17
_SOCK_STREAM, _SOCK_SEQPACKET = 1, 5
_STARTS_TRACING = (0, 16, 0x4206)  # PTRACE_TRACEME, PTRACE_ATTACH and PTRACE_SEIZE

Step = tuple[int, int, int, int]  # The opcode, the steps to skip if true and if false, the operand.
Checks = dict[str, list[Step]]  # The steps for each call. Every way through them returns.
_ALLOW: Step = (_RETURN, 0, 0, 0x7FFF0000)
_NOTIFY: Step = (_RETURN, 0, 0, 0x7FC00000)
_KILL: Step = (_RETURN, 0, 0, 0x80000000)
ALLOWS_ALL = struct.pack("HBBI", *_ALLOW)


def program(machine: str, unix_sockets: bool, brokered: bool = False, traced: bool = True) -> bytes:
    """The filter for commands.

    `unix_sockets` leaves Unix sockets to Landlock, or open. Otherwise the broker connects them, and
    without a broker they are shut. `traced` says that the tracer follows these commands.
    """
    # Only families that the network namespace confines: vsock, for one, reaches the hypervisor.
    families = (_AF_INET, _AF_INET6, _AF_NETLINK, *([_AF_UNIX] if unix_sockets else []))
    new_user = [_load(_FIRST_ARGUMENT), (_IF_ANY_BIT, 0, 1, _CLONE_NEWUSER), _fail(), _ALLOW]
    checks = {
        **(_handed_to_the_broker(traced) if brokered else {}),
        **{name: [_fail()] for name in _REFUSED},
        **{name: [_fail(errno.ENOSYS)] for name in _ABSENT},
        "clone": new_user,
        "unshare": new_user,
        "ioctl": _ioctl(_NOTIFY if brokered else _fail(errno.ENOTTY)),
        "socket": [_load(_FIRST_ARGUMENT), *_among(families, _ALLOW, _fail())],
    }
    if not unix_sockets:  # A datagram socket, even one of a pair, can send to any path.
        kinds = _among((_SOCK_STREAM, _SOCK_SEQPACKET), _ALLOW, _fail())
        connected = checks["socketpair"] = [_load(_SECOND_ARGUMENT), (_AND, 0, 0, 0xF), *kinds]
        if brokered:
            if_unix = [_load(_FIRST_ARGUMENT), (_IF_EQUAL, 0, len(connected), _AF_UNIX)]
            checks["socket"] = [*if_unix, *connected, *checks["socket"]]
            checks["connect"] = [_NOTIFY]
    # A 32-bit program numbers its calls otherwise. The broker ends it, and says why.
    foreign = _NOTIFY if brokered else _KILL
    return _assemble(machine, checks, foreign, FIRST_UNKNOWN if brokered else _X32, _ALLOW)


def engine_program() -> bytes:
    """The filter for a container engine: that of commands, less what its namespaces make safe."""
    families = (_AF_UNIX, _AF_INET, _AF_INET6, _AF_NETLINK, _AF_PACKET)
    # runc goes on without a key ring only if the kernel seems to have none.
    absent = (name for name in (*_REFUSED, *_ABSENT) if name not in ("setns", "clone3"))
    checks = {name: [_fail(errno.ENOSYS)] for name in absent}
    checks["socket"] = [_load(_FIRST_ARGUMENT), *_among(families, _ALLOW, _fail())]
    return _assemble(MACHINE, checks, _KILL, _X32, _ALLOW)


def confine_broker() -> None:
    """From now on this process can start, trace, signal by number and mount nothing."""
    own = {
        "setns": [_load(_SECOND_ARGUMENT), *_among((CLONE_NEWNS,), _ALLOW, _fail())],
        "socket": [_load(_FIRST_ARGUMENT), *_among((_AF_UNIX,), _ALLOW, _fail())],
        "ioctl": _ioctl(_fail(errno.ENOTTY), ioctls.OF_THE_BROKER),
    }
    _confine({name: [_ALLOW] for name in _BROKER_NEEDS} | own)


def confine_tracer() -> None:
    _confine({name: [_ALLOW] for name in ("wait4", "ptrace", "sched_yield")})


def traps(code: bytes, number: int, arguments: list[int]) -> bool:
    """Whether the filter hands this call to the broker. It runs `code` as the kernel would."""
    data = struct.pack("<iI8x6Q", number, MACHINES[MACHINE][0], *arguments)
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
    """Returns the descriptor on which the trapped calls arrive."""
    buffer = ctypes.create_string_buffer(code)
    header = struct.pack("HP", len(code) // 8, ctypes.addressof(buffer))
    flags = _NEW_LISTENER | (_WAIT_KILLABLE_RECV if waits_killably() else 0)
    return syscall("seccomp", _SET_MODE_FILTER, flags, header)


def waits_killably() -> bool:
    """Whether only a fatal signal ends a call that the broker has taken, as from Linux 5.19."""
    return _error_with_no_program(_NEW_LISTENER | _WAIT_KILLABLE_RECV) != errno.EINVAL


def is_brokered() -> bool:
    """Whether this process is a command whose writes a broker makes."""
    return _error_with_no_program(_NEW_LISTENER) == errno.EBUSY


def _error_with_no_program(flags: int) -> int | None:
    """The call has to fail, but a filter and the check of its flags come before EFAULT."""
    try:
        syscall("seccomp", _SET_MODE_FILTER, flags, 0)
    except OSError as error:
        return error.errno
    return None


def _handed_to_the_broker(traced: bool) -> Checks:
    checks = {name: [_NOTIFY] for name in TRAPPED}
    for name, flags in (("openat", _THIRD_ARGUMENT), ("open", _SECOND_ARGUMENT)):
        writes = [(_IF_ANY_BIT, 2, 0, os.O_PATH), (_IF_ANY_BIT, 0, 1, WRITES)]
        checks[name] = [_load(flags), *writes, _NOTIFY, _ALLOW]
    if traced:  # Otherwise a signal could fail `cd`, and send the next `rm` to the wrong folder.
        checks["chdir"] = [_NOTIFY]
        checks["ptrace"] = [_load(_FIRST_ARGUMENT), *_among(_STARTS_TRACING, _NOTIFY, _ALLOW)]
    # If the broker died, a command's own listener could let its calls through.
    listens = (_IF_ANY_BIT, 0, 1, _NEW_LISTENER)
    checks["seccomp"] = [_load(_SECOND_ARGUMENT), listens, _fail(errno.EBUSY), _ALLOW]
    return checks | {name: [_fail(errno.ENOSYS)] for name in _ABSENT_IF_BROKERED}


def _ioctl(otherwise: Step, also: tuple[int, ...] = ()) -> list[Step]:
    """Allows the requests that are known to change no file. The kernel reads only 32 bits."""
    request, family = _load(_SECOND_ARGUMENT), (_AND, 0, 0, 0xFF00)
    of_devices, if_sized = (
        tuple(each << 8 for each in families)
        for families in (ioctls.DEVICE_FAMILIES, ioctls.SHARED_WITH_THE_CONSOLE)
    )
    return [
        *(request, *_if_among(ioctls.TYPING, _fail())),
        *_if_among((*ioctls.HARMLESS, *also), _ALLOW),
        *(family, *_if_among(of_devices, _ALLOW)),
        *(request, (_IF_ANY_BIT, 1, 0, ioctls.SIZE_AND_DIRECTION), otherwise),
        *(family, *_among(if_sized, _ALLOW, otherwise)),
    ]


def _confine(checks: Checks) -> None:
    """Any other call seems absent, which is the error that a C library falls back on."""
    absent, needs = _fail(errno.ENOSYS), {name: [_ALLOW] for name in _INTERPRETER_NEEDS}
    prctl(PR_SET_NO_NEW_PRIVS, 1)
    install(_assemble(MACHINE, needs | checks, _KILL, _X32, absent))


def _assemble(machine: str, checks: Checks, foreign: Step, unknown: int, otherwise: Step) -> bytes:
    """`foreign` is for another architecture's calls. Those from `unknown` on seem absent."""
    steps = [_load(_ARCHITECTURE), (_IF_EQUAL, 1, 0, MACHINES[machine][0]), foreign]
    steps += [_load(_NUMBER), (_IF_AT_LEAST, 0, 1, unknown), _fail(errno.ENOSYS)]
    known = numbers(machine)
    for name, check in checks.items():
        if name in known:
            steps += [(_IF_EQUAL, 0, len(check), known[name]), *check]
    return b"".join(struct.pack("HBBI", *step) for step in (*steps, otherwise))


def _load(offset: int) -> Step:
    return (_LOAD, 0, 0, offset)


def _fail(number: int = errno.EPERM) -> Step:
    return (_RETURN, 0, 0, 0x00050000 | number)


def _among(values: tuple[int, ...], then: Step, otherwise: Step) -> list[Step]:
    tests = [(_IF_EQUAL, len(values) - index, 0, value) for index, value in enumerate(values)]
    return [*tests, otherwise, then]


def _if_among(values: tuple[int, ...], then: Step) -> list[Step]:
    """As `_among`, but any other value goes on to the steps that follow."""
    return _among(values, then, (_IF_AT_LEAST, 1, 1, 0))
