"""The jobs of running sessions, as another process sees them. It asks nothing of the sessions."""

from __future__ import annotations

import signal
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from sandbox_core.confine.backend import Member, ProcessTable, Usage
from sandbox_core.jobs import job_record
from sandbox_core.jobs.job_record import Launch

_GRACE_SECONDS = 2
_KILL_SECONDS = 5
_PAUSE_SECONDS = 0.02


class ListedJob(NamedTuple):
    id: str
    number: int
    call: Launch | None  # It is None in the job's first moments, until the session has recorded it.
    usage: Usage
    table: ProcessTable


def jobs_in(sessions: Iterable[Path]) -> list[ListedJob]:
    """The running jobs of the sessions in these folders, oldest first."""
    found = []
    for name, table, calls in filter(None, map(job_record.read, sessions)):
        members: dict[int, list[Member]] = {}
        for member in table.scan():
            members.setdefault(member.job, []).append(member)
        for number, its in members.items():
            if (usage := table.usage(its)).commands:
                found.append(ListedJob(f"{name}-{number}", number, calls.get(number), usage, table))
    return sorted(found, key=lambda job: job.call.started if job.call else time.time())


def stop(jobs: Sequence[ListedJob]) -> list[ListedJob]:
    """Asks them to end, and kills what does not. Returns those that still run."""
    _signal(jobs, signal.SIGTERM)
    _signal(jobs, signal.SIGCONT)
    began = time.monotonic()
    while (jobs := [job for job in jobs if _members(job)]) and (
        waited := time.monotonic() - began
    ) < _GRACE_SECONDS + _KILL_SECONDS:
        if waited >= _GRACE_SECONDS:
            _signal(jobs, signal.SIGKILL)
        time.sleep(_PAUSE_SECONDS)
    return list(jobs)


def _members(job: ListedJob) -> list[Member]:
    return [member for member in job.table.scan() if member.job == job.number]


def _signal(jobs: Sequence[ListedJob], number: int) -> None:
    """Signals each process group of the jobs once, and each process of no job by itself."""
    for job in jobs:
        reached = set()
        for member in _members(job):
            if member.group not in reached and job.table.signal(member, number, bool(member.job)):
                reached.add(member.group if member.job else None)
