"""A program that ends the commands' process groups when its input closes.

macOS has no process namespace to do that. The supervisor holds the other end of the pipe, so this
works when it is killed too. Run as a script: it imports nothing of pinfold's.
"""

from __future__ import annotations

import os
import select
import signal

# A group's number is forgotten this soon after its last process ends, before it can be reused.
CHECK_SECONDS = 1.0


def signal_group(group: int, number: int) -> bool:
    """Whether a process was there to take it."""
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):  # macOS gives the second for a group of zombies
        return False
    return True


def main() -> None:
    groups: set[int] = set()
    pending = b""
    while True:
        groups = {group for group in groups if signal_group(group, 0)}
        if not select.select([0], [], [], CHECK_SECONDS if groups else None)[0]:
            continue
        if not (data := os.read(0, 4096)):
            break
        *lines, pending = (pending + data).split(b"\n")
        groups.update(map(int, lines))
    for group in groups:
        signal_group(group, signal.SIGKILL)


if __name__ == "__main__":
    main()
