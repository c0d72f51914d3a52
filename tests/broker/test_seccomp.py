"""The seccomp filter of each processor, against the kernel's headers."""

import glob
import os
import re
import shutil
import struct
import subprocess

import pytest

from tests.support.world import linux_only

pytestmark = linux_only
ALLOWED, NOTIFY, EPERM, ENOSYS = 0x7FFF0000, 0x7FC00000, 0x50001, 0x50026
ENOTTY, KILLED = 0x50019, 0x80000000


def from_headers(machine, names):
    """arm64 uses the generic table, which every processor's headers include."""
    header, architecture = {
        "x86_64": ("/usr/include/**/asm/unistd_64.h", "AUDIT_ARCH_X86_64"),
        "aarch64": ("/usr/include/asm-generic/unistd.h", "AUDIT_ARCH_AARCH64"),
    }[machine]
    found = [path for path in glob.glob(header, recursive=True) if "aarch64" not in path]
    if not (found and shutil.which("cpp")):
        pytest.skip(f"needs cpp, and the kernel's headers for {machine}")
    macros = [architecture, *(f"__NR_{name}" for name in names)]
    source = f'#include <linux/audit.h>\n#include "{found[0]}"\n@ {" @ ".join(macros)}'
    argv = [
        "cpp",
        "-P",
        *(f"-D__ARCH_WANT_{each}" for each in ("SYS_CLONE3", "RENAMEAT", "NEW_STAT")),
    ]
    text = subprocess.run(argv, input=source, text=True, capture_output=True, check=True).stdout
    parts = (re.findall(r"\b\d\w*", value) for value in text.split("@")[1:])
    architecture, *numbers = (sum(int(n.rstrip("U"), 0) for n in part) for part in parts)
    return architecture, dict(zip(names, numbers, strict=True))


def verdict(code, architecture, number, first=0, second=0, third=0):
    """Runs classic BPF as the kernel would."""
    data = struct.pack("<IIQQQQ", number, architecture, 0, first, second, third)
    steps, at, value = list(struct.iter_unpack("HBBI", code)), 0, 0
    while True:
        operation, if_true, if_false, operand = steps[at]
        at += 1
        if operation == 0x06:
            return operand
        if operation == 0x20:
            (value,) = struct.unpack_from("<I", data, operand)
        elif operation == 0x54:
            value &= operand
        else:
            holds = {0x15: value == operand, 0x35: value >= operand, 0x45: value & operand}
            at += if_true if holds[operation] else if_false


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_the_filter_refuses_the_calls_that_the_headers_name(machine):
    from sandbox_core.broker import seccomp
    from sandbox_core.host.linux import call_numbers

    ours = call_numbers.numbers(machine)
    architecture, numbers = from_headers(machine, list(ours))
    assert architecture == call_numbers.MACHINES[machine][0]
    # Older headers lack these, which have the same number on every processor.
    recent = {"fchmodat2": 452, "setxattrat": 463, "removexattrat": 466, "file_setattr": 469}
    assert numbers | {name: numbers[name] or recent[name] for name in recent} == ours

    code = seccomp.program(machine, unix_sockets=False)
    for name, arguments, answer in (
        ("keyctl", (), EPERM), ("setns", (), EPERM), ("io_uring_setup", (), ENOSYS),
        ("clone", (0x10000011,), EPERM), ("clone", (0x11,), ALLOWED),
        ("ioctl", (0, 0x5412), EPERM), ("ioctl", (0, 0x5401), ALLOWED),
        ("ioctl", (0, 0x40049409), ALLOWED), ("ioctl", (0, 0xC020462A), ALLOWED),  # FICLONE, a GPU
        ("ioctl", (0, 0x50009417), ENOTTY), ("ioctl", (0, 0x4004EE01), ENOTTY),  # btrfs, unknown
        ("ioctl", (0, 0x4B47), ENOTTY), ("ioctl", (0, 0x80084B01), ALLOWED),  # console keys, a GPU
        ("socket", (40,), EPERM), ("socket", (1,), EPERM), ("socket", (2,), ALLOWED),
    ):  # fmt: skip
        assert verdict(code, architecture, numbers[name], *arguments) == answer, name
    names = {number: name for name, number in ours.items()}
    stopped = {names.get(n) for n in range(470) if verdict(code, architecture, n) != ALLOWED}
    assert stopped == {
        "setns", "add_key", "request_key", "keyctl", "syslog", "open_by_handle_at", "bpf", "clone3",
        "io_uring_setup", "io_uring_enter", "io_uring_register", "socket", "socketpair",
    }  # fmt: skip
    for narrow in (0x40000003, 0x40000028):  # i386 and arm programs use other numbers
        assert verdict(code, narrow, 3) == KILLED


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_the_broker_gets_each_write_and_no_read(machine):
    from sandbox_core.broker import seccomp
    from sandbox_core.host.linux import call_numbers

    architecture, code = call_numbers.MACHINES[machine][0], seccomp.program(machine, True, True)
    trapped = call_numbers.numbers(machine)
    for name in trapped.keys() & {*seccomp.TRAPPED, "chdir"}:
        assert verdict(code, architecture, trapped[name], 0, os.O_CREAT, os.O_CREAT) == NOTIFY, name
    for flags in (os.O_RDONLY, os.O_PATH | os.O_WRONLY):
        assert verdict(code, architecture, trapped["openat"], third=flags) == ALLOWED
    assert verdict(code, architecture, call_numbers.FIRST_UNKNOWN) == ENOSYS


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_the_broker_gets_connects_only_where_landlock_cannot_judge_them(machine):
    from sandbox_core.broker import seccomp
    from sandbox_core.host.linux import call_numbers

    architecture = call_numbers.MACHINES[machine][0]
    number = call_numbers.numbers(machine)
    new, old = (seccomp.program(machine, landlock, brokered=True) for landlock in (True, False))
    for name, arguments, on_new, on_old in (
        ("connect", (), ALLOWED, NOTIFY),
        ("socket", (1, 1 | os.O_CLOEXEC), ALLOWED, ALLOWED), ("socket", (1, 5), ALLOWED, ALLOWED),
        ("socket", (1, 2), ALLOWED, EPERM), ("socket", (1, 3), ALLOWED, EPERM),
        ("socketpair", (1, 2), ALLOWED, EPERM), ("socket", (2, 2), ALLOWED, ALLOWED),
        ("socket", (40, 1), EPERM, EPERM),
    ):  # fmt: skip
        assert verdict(new, architecture, number[name], *arguments) == on_new, (name, arguments)
        assert verdict(old, architecture, number[name], *arguments) == on_old, (name, arguments)
