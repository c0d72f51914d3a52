"""Tries network and FUSE mounts before pinfold enters them, since a call there may never end."""

from __future__ import annotations

import math
import os
import re
import select
import threading
import time
from contextlib import suppress
from typing import NamedTuple

from sandbox_core.fs.faults import DiskFault, is_fault, raise_if_fault
from sandbox_core.policy.patterns import inside

_TABLE = "/proc/self/mountinfo"
_REMOTE = frozenset((
    "fuse", "fuseblk", "virtiofs", "9p", "nfs", "nfs4", "cifs", "smb3", "ceph", "afs", "coda",
    "lustre", "gpfs", "beegfs", "vboxsf", "prl_fs",
))  # fmt: skip
_PATIENCE_SECONDS = 3
_ANSWER_SECONDS = 0.25  # An answer stands so briefly that each round of the watch asks afresh.
_TABLE_SECONDS = 1
# The probe is a process, since a thread that waits on FUSE would keep pinfold from ending. It
# kills itself when its input is closed.
_PROBE = '(test -d "$1"; : "$1"/*; echo) & read _ || kill -9 0; wait'


class MountInfo(NamedTuple):
    """One row of the kernel's table of mounts."""

    device: str
    root: str  # This is the folder of the file system that the mount shows.
    point: str
    kind: str


def mounts() -> dict[str, MountInfo]:
    """This process's mounts, by mount point. The last one at a point covers the others."""
    try:
        with open(_TABLE, "rb") as table:
            rows = [line.split(b" ") for line in table.read().splitlines()]
    except OSError as error:
        raise_if_fault(error, _TABLE)
        return {}
    fields = ((*row[2:5], row[row.index(b"-", 6) + 1]) for row in rows)
    return {mount.point: mount for mount in (MountInfo(*map(_unescaped, each)) for each in fields)}


def _unescaped(field: bytes) -> str:
    if b"\\" not in field:
        return os.fsdecode(field)
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), field))


class Outage(NamedTuple):
    """A mount that hangs or has lost its server."""

    point: str
    cause: str


class _Probe:
    """A child process that tries one mount."""

    def __init__(self, point: str) -> None:
        import subprocess  # It is imported late, since most machines have no such mount.

        self._deadline = time.monotonic() + _PATIENCE_SECONDS
        try:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _PROBE, "probe", point],
                stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL,
                env={}, cwd="/", start_new_session=True,
            )  # fmt: skip
        except OSError as error:
            raise DiskFault(point, error.strerror) from None

    def answered(self) -> bool:
        """Whether the mount has answered. This waits until the deadline, and later only looks."""
        assert self._process.stdout
        poll = select.poll()
        poll.register(self._process.stdout, select.POLLIN)
        if not poll.poll(max(self._deadline - time.monotonic(), 0) * 1000):
            return False
        self._process.communicate(b"\n")
        return True

    def is_old(self) -> bool:
        return time.monotonic() > self._deadline + _ANSWER_SECONDS

    def abandon(self) -> None:
        assert self._process.stdin and self._process.stdout
        self._process.stdin.close()
        self._process.stdout.close()
        self._process.wait()


class _RemoteMounts:
    """The remote mounts, and the latest answer of each. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._read_at = -math.inf
        self._devices: dict[str, str] = {}  # The keys are mount points, outer ones first.
        self._prefixes: tuple[str, ...] = ()
        self._probes: dict[str, _Probe] = {}
        self._answers: dict[str, tuple[float, str]] = {}  # Each has its time and its trouble.

    def outage(self, path: str) -> Outage | None:
        """The mount that holds `path`, or is it, if that hangs or has lost its server."""
        if not (self.exist() and f"{path}/".startswith(self._prefixes)):
            return None
        with self._lock:
            for point in self._devices:
                if inside(path, point) and (cause := self._trouble(point)):
                    return Outage(point, cause)
        return None

    def exist(self) -> bool:
        if time.monotonic() - self._read_at > _TABLE_SECONDS:
            self._read_table()
        return bool(self._prefixes)

    def _read_table(self) -> None:
        with self._lock:
            found = (m for m in mounts().values() if m.kind.partition(".")[0] in _REMOTE)
            devices = dict(sorted((m.point, m.device) for m in found if m.point != "/"))
            for point, _ in self._devices.items() - devices.items():
                self._answers.pop(point, None)
                with suppress(KeyError):
                    self._probes.pop(point).abandon()
            self._devices, self._prefixes = devices, tuple(f"{point}/" for point in devices)
            self._read_at = time.monotonic()

    def _trouble(self, point: str) -> str:
        """What is wrong with the mount at `point`, or an empty string."""
        at, cause = self._answers.get(point, (-math.inf, ""))
        if time.monotonic() - at < _ANSWER_SECONDS:
            return cause
        if is_new := point not in self._probes:
            self._probes[point] = _Probe(point)
        if not self._probes[point].answered():
            # One server often has several mounts, and they need not be waited for in turn.
            for other in self._devices.keys() - self._probes.keys() if is_new else ():
                self._probes[other] = _Probe(other)
            return "the mount does not answer"
        if self._probes.pop(point).is_old():  # Its answer may date from long ago.
            return self._trouble(point)
        cause = ""
        try:
            os.stat(point)
        except OSError as error:
            cause = str(error.strerror) if is_fault(error) else ""
        self._answers[point] = time.monotonic(), cause
        return cause


_mounts = _RemoteMounts()
outage, any_remote = _mounts.outage, _mounts.exist
