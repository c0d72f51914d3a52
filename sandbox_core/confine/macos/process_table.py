"""One sandbox's jobs on macOS, where all that ties a process to its command is its group."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Sequence
from typing import Any

from sandbox_core.confine.backend import Member, Usage
from sandbox_core.confine.macos.reaper import signal_group
from sandbox_core.host.programs import system_program
from sandbox_core.policy.decision import PinfoldError

_PATIENCE_SECONDS = 20


class GroupTable:
    """Each member stands for a whole group. `groups` gives each one's job, and may change."""

    countable = capped = False

    def __init__(self, groups: dict[int, int]) -> None:
        self._groups = groups

    @classmethod
    def at(cls, address: Any) -> GroupTable | None:
        groups = {int(group): int(job) for group, job in address}
        return cls(groups) if all(group > 1 for group in groups) else None

    def address(self) -> Any:
        return [(member.group, member.job) for member in self.scan()]

    def scan(self) -> list[Member]:
        groups = self._groups.copy().items()
        return [Member(group, job, group, 1) for group, job in groups if signal_group(group, 0)]

    def memory(self, member: Member, exact: bool = False) -> int:
        return self.usage([member]).memory

    def usage(self, members: Sequence[Member]) -> Usage:
        groups = {str(member.group) for member in members}
        columns = ("-o", "pgid=", "-o", "pid=", "-o", "rss=", "-o", "command=")
        every = (line.split(None, 3) for line in _output("ps", "-A", "-ww", *columns))
        rows = [row for row in every if len(row) == 4 and row[0] in groups]
        sockets = _output(
            "lsof", "-nP", "-Fn", "-a", "-iTCP", "-sTCP:LISTEN", "-g", ",".join(groups)
        )
        ports = (line.rpartition(":")[2] for line in sockets if line.startswith("n"))
        return Usage(
            {int(row[1]): row[3] for row in rows},
            sum(int(row[2]) for row in rows) << 10,
            sorted({int(port) for port in ports if port.isdecimal()}),
        )

    def signal(self, member: Member, number: int, group: bool = False) -> bool:
        return signal_group(member.group, number)


def _output(name: str, *arguments: str) -> list[str]:
    if not (program := system_program(name)):
        return []
    try:
        done = subprocess.run(
            [program, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env={},
            timeout=_PATIENCE_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise PinfoldError(f"{program} gave no answer in {_PATIENCE_SECONDS} s.") from None
    return os.fsdecode(done.stdout).split("\n")
