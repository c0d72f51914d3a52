"""Lets `pinfold jobs` find and stop the jobs of running sessions, without asking the sessions.

Each session keeps a record that locates its sandbox's processes, and names their commands.
"""

from __future__ import annotations

import fcntl
import json
import os
import signal
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sandbox_core.confine.backend import Member, ProcessTable, Usage
from sandbox_core.confine.platforms import process_table
from sandbox_core.fs import atomic
from sandbox_core.fs.links import real_path
from sandbox_core.policy.decision import PinfoldError
from sandbox_core.policy.model import MB
from sandbox_core.report.audit.scrub import scrub

_GRACE_SECONDS = 2
_KILL_SECONDS = 5
_PAUSE_SECONDS = 0.02


_VERSION = 1


class Launch(NamedTuple):
    """The command that began a job, without its secrets, and when it did."""

    command: str
    started: float


class Published(NamedTuple):
    """What a running session's record says."""

    name: str  # begins the id of each of its jobs
    table: ProcessTable
    calls: dict[int, Launch]


class JobRecord:
    """Writes a session's record, and keeps it locked while its sandbox runs.

    Readers ignore one that is not locked: what a killed session left may name others' processes.
    """

    def __init__(self, session: Path) -> None:
        self._folder = session / "jobs"
        self._name = os.urandom(2).hex()
        self._lock: int | None = None

    @property
    def exists(self) -> bool:
        return self._lock is not None

    def write(self, address: Any, calls: Mapping[int, Launch]) -> None:
        content = {"version": _VERSION, "name": self._name, "address": address, "calls": calls}
        self._folder.mkdir(0o700, exist_ok=True)
        atomic.replace(
            f"{real_path(self._folder)}/record.json", json.dumps(content).encode(), 0o600
        )
        if self._lock is None:
            self._lock = os.open(self._folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)
            fcntl.flock(self._lock, fcntl.LOCK_EX)

    def close(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None


def _read(session: Path) -> Published | None:
    """Reads a session's record. None if it has no sandbox running on this machine."""
    path = session / "jobs/record.json"
    try:
        if not _is_locked(session / "jobs/lock"):
            return None
        content = json.loads(path.read_bytes())
        if content["version"] != _VERSION:
            raise ValueError
        calls = {int(n): Launch(str(text), float(at)) for n, (text, at) in content["calls"].items()}
        table = process_table(content["address"])
        return Published(str(content["name"]), table, calls) if table else None
    except FileNotFoundError:
        return None
    except (ValueError, TypeError, KeyError, AttributeError):
        raise PinfoldError(
            f"{path} is damaged, or from a newer pinfold. Ending that session ends its jobs."
        ) from None


def _is_locked(path: Path) -> bool:
    with open(path, "rb") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


class ListedJob(NamedTuple):
    id: str
    number: int
    call: Launch | None  # It is None in the job's first moments, until the session has recorded it.
    usage: Usage
    table: ProcessTable

    @property
    def command(self) -> str:
        return self.call.command if self.call else scrub(next(iter(self.usage.commands.values())))

    @property
    def age(self) -> int:
        """The number of seconds since it began."""
        return max(int(time.time() - self.call.started), 0) if self.call else 0

    def as_json(self) -> dict[str, Any]:
        processes = self.usage.commands.items()
        return {
            "id": self.id,
            "command": self.command,
            "ageSeconds": self.age,
            "memoryMB": round(self.usage.memory / MB, 1),
            "ports": self.usage.ports,
            "processes": [{"pid": pid, "command": scrub(line)} for pid, line in processes],
        }


def jobs_in(sessions: Iterable[Path]) -> list[ListedJob]:
    """The running jobs of the sessions in these folders, oldest first."""
    found = []
    for name, table, calls in filter(None, map(_read, sessions)):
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
