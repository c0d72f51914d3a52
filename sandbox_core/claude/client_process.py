"""The Claude Code process that a supervisor serves: telling it from another, and seeing it end."""

from __future__ import annotations

import os
import select
import subprocess
import sys
import time
from pathlib import Path

from sandbox_core.policy.decision import PinfoldError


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
    fixed = {"TZ": "UTC0"}  # a laptop changes its time zone
    return subprocess.run(listing, capture_output=True, text=True, env=fixed).stdout.strip() or None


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
    from sandbox_core.confine.macos.sysctl import arguments_block

    try:  # `ps` would join them with spaces, and a prompt could then pass for flags
        return arguments_in(arguments_block(pid))
    except OSError as error:  # with none, the rules in `--settings` would be skipped
        raise PinfoldError(f"Claude Code's arguments cannot be read: {error.strerror}.") from None


def arguments_in(block: bytes) -> list[str]:
    return list(map(os.fsdecode, _arguments_and_variables(block)[0][1:]))


def _arguments_and_variables(block: bytes) -> tuple[list[bytes], list[bytes]]:
    """KERN_PROCARGS2 gives a count, the program's path, padding, the arguments, the variables."""
    count = int.from_bytes(block[:4], sys.byteorder)
    words = block[4:].partition(b"\0")[2].lstrip(b"\0").split(b"\0")
    return words[:count], words[count:]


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
        from sandbox_core.confine.macos.sysctl import arguments_block

        entries = _arguments_and_variables(arguments_block(pid))[1]
    pairs = (os.fsdecode(entry).partition("=") for entry in entries)
    return {name: value for name, _, value in pairs if name}
