"""One sandbox's processes, as the host's /proc shows them: those in its process namespace."""

from __future__ import annotations

import fcntl
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from sandbox_core.confine.backend import Member, Usage
from sandbox_core.host.linux import rlimits

_GONE = (FileNotFoundError, ProcessLookupError)
_GONE_OR_SHUT = (*_GONE, PermissionError)
# Pages of files are left out: the kernel can drop them, and other programs share them.
_RESIDENT = rb"\n(?:RssAnon|RssShmem|VmSwap):\s*(\d+)"
_SHARE = rb"\n(?:Pss_Anon|Pss_Shmem|SwapPss):\s*(\d+)"
_ALL_RESIDENT = rb"\nVmRSS:\s*(\d+)"  # gVisor gives no other figure.
_LISTENING = b"0A"
_FOREIGN = -1
_NS_GET_PARENT = 0xB702


class NamespaceTable:
    """The `ProcessTable` for Linux. Somebody must hold `namespace` open, to keep its number.

    The processes in and below the namespace `adopted` count too. They are a container engine's.
    """

    countable = True

    def __init__(
        self, namespace: int, init: int, no_job: int = rlimits.NO_JOB, adopted: int = 0
    ) -> None:
        self.adopted = adopted
        self.capped = rlimits.caps_processes()
        self._namespace, self._init, self._no_job = namespace, init, no_job
        # Each process's job is kept by its number and inode, since a number can be used again.
        self._jobs: dict[tuple[str, int], int] = {}

    @classmethod
    def at(cls, address: Any) -> NamespaceTable | None:
        boot, *numbers = address
        return cls(*map(int, numbers)) if boot == _boot() else None  # Machines may share a home.

    def address(self) -> Any:
        return [_boot(), self._namespace, self._init, self._no_job, self.adopted]

    def scan(self) -> list[Member]:
        with os.scandir("/proc") as entries:
            listed = [(entry.name, entry.inode()) for entry in entries if entry.name.isdecimal()]
        known, self._jobs, members = self._jobs, {}, []
        for key in listed:
            pid = int(key[0])
            try:
                job = known.get(key) or self._job_of(pid)
                self._jobs[key] = job or 0
                if job is not None and job != _FOREIGN:
                    threads = os.stat(f"/proc/{pid}/task").st_nlink - 2
                    members.append(Member(pid, job, os.getpgid(pid), max(threads, 1)))
            except _GONE_OR_SHUT:
                continue
        return members

    def memory(self, member: Member, exact: bool = False) -> int:
        if exact and (share := _kilobytes(_SHARE, _read(member.pid, "smaps_rollup"))):
            return sum(share) << 10
        status = _read(member.pid, "status")
        return sum(_kilobytes(_RESIDENT, status) or _kilobytes(_ALL_RESIDENT, status)) << 10

    def usage(self, members: Sequence[Member]) -> Usage:
        lines = ((member.pid, _read(member.pid, "cmdline").rstrip(b"\0")) for member in members)
        commands = {pid: os.fsdecode(line.replace(b"\0", b" ")) for pid, line in lines if line}
        listening = next(filter(None, map(_listening, list(commands)[:3])), {})
        held = (link for pid in commands for link in _open_files(pid)) if listening else ()
        ports = sorted({listening[link] for link in held if link in listening})
        return Usage(commands, sum(self.memory(member, True) for member in members), ports)

    def signal(self, member: Member, number: int, group: bool = False) -> bool:
        with suppress(*_GONE_OR_SHUT):
            if self._inside(member.pid):
                # A marked process has left the runner's group. No fork outruns a group's signal.
                os.kill(-os.getpgid(member.pid) if group and member.job else member.pid, number)
                return True
        return False

    def _inside(self, pid: int) -> bool:
        if os.stat(path := f"/proc/{pid}/ns/pid").st_ino == self._namespace:
            return pid != self._init
        return bool(self.adopted) and _is_within(path, self.adopted)

    def _job_of(self, pid: int) -> int | None:
        """The process's job, or None if it has yet to be marked."""
        try:
            return rlimits.job_of(pid, self._no_job) if self._inside(pid) else _FOREIGN
        except PermissionError:  # It is another user's, or a command that is still starting.
            with suppress(PermissionError):
                rlimits.job_of(pid, self._no_job)
                return None
            return _FOREIGN


def _is_within(path: str, outer: int) -> bool:
    namespace = os.open(path, os.O_RDONLY)
    try:
        while os.fstat(namespace).st_ino != outer:
            inner, namespace = namespace, fcntl.ioctl(namespace, _NS_GET_PARENT)
            os.close(inner)
    except PermissionError:  # It has no parent that this process may see.
        return False
    finally:
        os.close(namespace)
    return True


def _boot() -> str:
    return _read("sys", "kernel/random/boot_id").decode().strip()


def _read(folder: int | str, name: str) -> bytes:
    try:
        with open(f"/proc/{folder}/{name}", "rb", 0) as file:
            return file.readall()
    except _GONE_OR_SHUT:
        return b""


def _kilobytes(fields: bytes, text: bytes) -> list[int]:
    return [*map(int, re.findall(fields, text))]


def _listening(pid: int) -> dict[str, int]:
    """The TCP ports of that process's network, by what a descriptor's link would read."""
    lines = (line for name in ("tcp", "tcp6") for line in _read(pid, f"net/{name}").splitlines())
    rows = (row for row in map(bytes.split, lines) if row[3] == _LISTENING)
    return {f"socket:[{int(row[9])}]": int(row[1].rpartition(b":")[2], 16) for row in rows}


def _open_files(pid: int) -> Iterator[str]:
    with suppress(*_GONE_OR_SHUT):
        for fd in os.listdir(f"/proc/{pid}/fd"):
            with suppress(*_GONE):
                yield os.readlink(f"/proc/{pid}/fd/{fd}")
