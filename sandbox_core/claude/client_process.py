"""The Claude Code process that a supervisor serves: telling it from another, and seeing it end."""

from __future__ import annotations

import os
import select
import subprocess
import sys
import time
from pathlib import Path

_CTL_KERN, _KERN_PROCARGS2 = 1, 49  # macOS: sys/sysctl.h


def identity(pid: int) -> str | None:
    """What differs for a later process of the same number. None if it is not running."""
    if sys.platform == "linux":
        try:
            state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        except (OSError, ValueError):
            return None
        boot = Path("/proc/sys/kernel/random/boot_id")
        booted = boot.read_text().strip() if boot.exists() else ""
        return None if state == b"Z" else f"{booted} {int(fields[18])}"
    listing = ["/bin/ps", "-o", "lstart=", "-p", str(pid)]
    return subprocess.run(listing, capture_output=True, text=True, env={}).stdout.strip() or None


def handle(pid: int) -> int:
    """A descriptor that becomes readable when the process ends. Raises OSError."""
    if sys.platform == "linux":
        from sandbox_core.confine.linux.syscalls import pidfd_open

        return pidfd_open(pid)
    raise OSError("only Linux has one")


def wait_for_end(pid: int, known_as: str) -> None:
    """Uses no CPU meanwhile, unless the kernel can neither watch a process nor is allowed to."""
    try:
        if sys.platform == "linux":
            watch = select.poll()
            watch.register(handle(pid), select.POLLIN)
            if identity(pid) == known_as:
                watch.poll()
        else:
            queue = select.kqueue()
            queue.control(
                [select.kevent(pid, select.KQ_FILTER_PROC, fflags=select.KQ_NOTE_EXIT)], 0
            )
            if identity(pid) == known_as:
                queue.control(None, 1)
    except OSError:
        while identity(pid) == known_as:
            time.sleep(1)


def arguments(pid: int) -> list[str]:
    """What follows the program's name."""
    if sys.platform == "linux":
        try:
            text = Path(f"/proc/{pid}/cmdline").read_bytes()
        except OSError:
            return []
        return list(map(os.fsdecode, text.split(b"\0")[1:-1]))
    return arguments_in(_arguments_block(pid))


def _arguments_block(pid: int) -> bytes:
    """For macOS. Empty if the kernel will not say."""
    import ctypes  # `ps` would join them with spaces, and so break JSON and paths

    name = (ctypes.c_int * 3)(_CTL_KERN, _KERN_PROCARGS2, pid)
    size = ctypes.c_size_t(os.sysconf("SC_ARG_MAX"))
    block = ctypes.create_string_buffer(size.value)
    if ctypes.CDLL(None).sysctl(name, 3, block, ctypes.byref(size), None, ctypes.c_size_t(0)):
        return b""
    return block.raw[: size.value]


def arguments_in(block: bytes) -> list[str]:
    """KERN_PROCARGS2 gives their count, the program's path, padding, them, and the variables."""
    count = int.from_bytes(block[:4], sys.byteorder)
    words = block[4:].partition(b"\0")[2].lstrip(b"\0").split(b"\0")
    return list(map(os.fsdecode, words[1:count]))


def full_environment(pid: int) -> dict[str, str]:
    """This process's variables, and those that Claude Code's environment scrub took from it."""
    environ = dict(os.environ)
    if not environ.get("CLAUDE_CODE_SUBPROCESS_ENV_SCRUB"):
        return environ
    try:
        return starting_environment(pid) | environ
    except OSError:
        return environ


def starting_environment(pid: int) -> dict[str, str]:
    """The variables with which the process began. Raises OSError."""
    if sys.platform == "linux":
        entries = Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
    else:
        if not (block := _arguments_block(pid)):
            raise OSError("Claude Code's variables cannot be read")
        words = block[4:].partition(b"\0")[2].lstrip(b"\0").split(b"\0")
        entries = words[int.from_bytes(block[:4], sys.byteorder) :]
    pairs = (os.fsdecode(entry).partition("=") for entry in entries)
    return {name: value for name, _, value in pairs if name}
