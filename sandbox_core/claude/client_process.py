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
    """Return a text that differs for a later process of this number, or None if none runs."""
    if sys.platform == "linux":
        try:
            state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        except (OSError, ValueError):
            return None
        boot = Path("/proc/sys/kernel/random/boot_id")
        booted = boot.read_text().strip() if boot.exists() else ""
        return None if state == b"Z" else f"{booted} {int(fields[18])}"
    # psutil shifts a start time once the clock has been set, so two readers could disagree.
    listing = ["/bin/ps", "-o", "lstart=", "-p", str(pid)]
    fixed = {"TZ": "UTC0"}  # A laptop's time zone changes as it travels.
    return subprocess.run(listing, capture_output=True, text=True, env=fixed).stdout.strip() or None


def handle(pid: int) -> int:
    """Open a descriptor that becomes readable when the process ends. Raises OSError."""
    if sys.platform == "linux":
        from sandbox_core.host.linux.syscalls import pidfd_open

        return pidfd_open(pid)
    raise OSError("only Linux has one")


def wait_for_end(pid: int, known_as: str) -> None:
    """Block until the process has ended. It polls only if the kernel will not watch it."""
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
    """Return the process's arguments, without the program's name."""
    if sys.platform == "linux":
        try:
            text = Path(f"/proc/{pid}/cmdline").read_bytes()
        except OSError:
            return []
        return list(map(os.fsdecode, text.split(b"\0")[1:-1]))
    import psutil

    try:  # `ps` would join them with spaces, and a prompt could then pass for flags.
        return psutil.Process(pid).cmdline()[1:]
    except (psutil.Error, OSError) as error:  # Going on would skip `--settings`.
        raise PinfoldError(f"Claude Code's arguments cannot be read: {error}.") from None


def full_environment(pid: int) -> dict[str, str]:
    """Return this process's variables, with those that the environment scrub took from it."""
    environ = dict(os.environ)
    if not environ.get("CLAUDE_CODE_SUBPROCESS_ENV_SCRUB"):
        return environ
    try:
        return starting_environment(pid) | environ
    except OSError:
        return environ


def starting_environment(pid: int) -> dict[str, str]:
    """Return the variables with which the process began. Raises OSError."""
    if sys.platform != "linux":
        import psutil

        try:
            return psutil.Process(pid).environ()
        except psutil.Error as error:
            raise OSError(str(error)) from None
    entries = Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
    pairs = (os.fsdecode(entry).partition("=") for entry in entries)
    return {name: value for name, _, value in pairs if name}
