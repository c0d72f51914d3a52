"""The file through which `pinfold jobs` finds a session's processes, and learns their commands."""

from __future__ import annotations

import fcntl
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from sandbox_core.confine.backend import ProcessTable
from sandbox_core.confine.platforms import process_table
from sandbox_core.fs import atomic
from sandbox_core.fs.links import real_path
from sandbox_core.policy.decision import PinfoldError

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


def read(session: Path) -> Published | None:
    """None if that session has no sandbox running on this machine."""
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
