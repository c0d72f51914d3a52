"""One sandbox's jobs on macOS, where all that ties a process to its command is its group."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from sandbox_core.confine.backend import Member, Usage
from sandbox_core.confine.macos.reaper import signal_group


class GroupTable:
    """The ProcessTable for macOS, in which each member stands for a whole process group.

    `groups` gives the job of each group. The sandbox goes on changing it.
    """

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
        import psutil  # Only `pinfold jobs` needs it, so a session does not pay for the import.

        groups = {member.group for member in members}
        commands, memory, ports = {}, 0, set()
        for process in psutil.process_iter():
            with suppress(psutil.Error, ProcessLookupError, PermissionError):  # gone, or not ours
                if os.getpgid(process.pid) in groups:
                    commands[process.pid] = " ".join(process.cmdline())
                    memory += process.memory_info().rss
                    sockets = process.net_connections("tcp")
                    ports |= {s.laddr.port for s in sockets if s.status == psutil.CONN_LISTEN}
        return Usage(commands, memory, sorted(ports))

    def signal(self, member: Member, number: int, group: bool = False) -> bool:
        return signal_group(member.group, number)
