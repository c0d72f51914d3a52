"""Chooses what to stop once a sandbox is over a limit: as little as will do."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from sandbox_core.confine.backend import Member, ProcessTable

_SECOND_LOOK_SECONDS = 0.01


class Target(NamedTuple):
    """A job, or with `group` or `pid` only that part of it."""

    job: int
    group: int = 0
    pid: int = 0

    def covers(self, member: Member) -> bool:
        parts = self.group in (0, member.group) and self.pid in (0, member.pid)
        return member.job == self.job and parts


def tasks_in(members: Sequence[Member]) -> int:
    return sum(member.tasks for member in members)


def most_tasks(members: Sequence[Member]) -> Target:
    """The largest job, or its largest group if that is most of it.

    Stopping only the group spares the shell or the agent above it.
    """
    jobs, groups = Counter[int](), Counter[int]()
    for member in members:
        jobs[member.job] += member.tasks
    ((job, size),) = jobs.most_common(1)
    for member in members:
        if member.job == job:
            groups[member.group] += member.tasks
    ((group, part),) = groups.most_common(1)
    return Target(job, group if 4 * part >= 3 * size else 0)


def over_memory(
    table: ProcessTable, members: Sequence[Member], allowed: int
) -> tuple[int, list[Member]]:
    """The bytes in use, and the largest processes, without which the rest would fit."""
    if (rough := sum(map(table.memory, members))) <= allowed:
        return rough, []
    sizes = {member: table.memory(member, exact=True) for member in members}
    if sum(sizes.values()) > allowed:
        # Between vfork and exec, a child shows all of its parent's memory as its own.
        time.sleep(_SECOND_LOOK_SECONDS)
        sizes = {member: min(size, table.memory(member)) for member, size in sizes.items()}
    total = left = sum(sizes.values())
    largest = []
    for member in sorted(sizes, key=sizes.__getitem__, reverse=True):
        if left <= allowed:
            break
        largest.append(member)
        left -= sizes[member]
    return total, largest
