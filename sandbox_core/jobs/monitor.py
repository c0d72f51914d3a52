"""Starts each command as a job, and holds the jobs of one sandbox to `pinfold.limits`.

Its thread never takes the session's lock, so a slow look at the disk cannot hold up a kill.
"""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from sandbox_core import log
from sandbox_core.confine.backend import Bounds, Member, Process, Sandbox
from sandbox_core.jobs.excess import Target, most_tasks, over_memory, tasks_in
from sandbox_core.jobs.job_list import JobRecord, Launch
from sandbox_core.policy.decision import Decision
from sandbox_core.policy.model import MB, Limit, Limits
from sandbox_core.report.audit.audit_log import AuditLog
from sandbox_core.report.mailbox import Mailbox, Topic

_QUICK_SECONDS, _SLOW_SECONDS = 0.1, 0.5  # between rounds
# The pause is this many times a round's own work, which grows with the number of processes.
_REST = 4
_BRIEF_SECONDS = 0.05  # a call that ends sooner never meets a round
_YOUNG_SECONDS = 3  # a job this new gets quick rounds, whatever the limits
# Each command's cap on processes is this much above any earlier job's, so that it can still run
# beside a fork bomb.
_HEADROOM, _MAX_HEADROOM = 16, 256
# A command that has just failed took about this many with it: its shells, and itself.
_OWN_TASKS = 4
_SHOWN = 80
_UNCHECKED = "pinfold: pinfold.limits could not be checked for a moment; see `pinfold doctor`."


class MonitoredProcess:
    """A command's process, with what the monitor knows of its job."""

    def __init__(
        self, monitor: Monitor, process: Process, bounds: Bounds, label: str, limits: Limits
    ) -> None:
        self._monitor = monitor
        self.signal, self.wait = process.signal, process.wait
        self.bounds, self.limits = bounds, limits
        self.label, self.started = label, time.time()
        self.ended = False
        self.met: dict[str, str] = {}  # the words for each limit that it has met, by key

    def leave(self, label: str) -> None:
        """Have it go on as a job that no result waits for, under this label."""
        self._monitor.relabel(self, label)

    def conclude(self, status: int) -> tuple[int, tuple[str, ...]]:
        """The status to report for a command that has ended, and the limits that it met."""
        self._monitor.release(self, failed=bool(status))
        if self.met:  # the rest of a pipeline may have ended well
            status = status or 128 + signal.SIGKILL
        if (size := self.limits.file_size) and status in (-signal.SIGXFSZ, 128 + signal.SIGXFSZ):
            return status, (*self.met.values(), size.explain("a file has met the size limit"))
        return status, tuple(self.met.values())


class Monitor:
    """Counts a sandbox's processes and memory in rounds, and stops the job that exceeds a limit.

    If that job's result has already been given, the reason is posted for the next one.
    """

    def __init__(self, sandbox: Sandbox, folder: Path, audit: AuditLog, mailbox: Mailbox) -> None:
        self._sandbox, self._table = sandbox, sandbox.processes()
        self._audit, self._mailbox = audit, mailbox
        self._record = JobRecord(folder)
        self._published: dict[int, Launch] = {}
        self._limits = Limits()
        self._commands: dict[int, MonitoredProcess] = {}  # that may still have a process
        self._count = 0
        self._dying: set[Target] = set()
        self._busy_since = self._young_until = 0.0
        self._busy = self._closed = self._quick = False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._watch, name="limits", daemon=True)
        self._thread.start()

    def follow(self, busy: bool, limits: Limits) -> None:
        """Takes the current limits, and whether anything runs. While nothing does, the thread
        sleeps.
        """
        with self._changed:
            if not self._busy:
                self._busy_since = time.monotonic()
            self._busy, self._limits = busy, limits
            if not busy:
                self._commands.clear()
            elif not self._quick and self._is_urgent():
                self._changed.notify()

    def spawn(
        self,
        argv: Sequence[str],
        environ: Mapping[str, str],
        cwd: str,
        fds: Sequence[int],
        label: str,
    ) -> MonitoredProcess:
        with self._changed:
            limits, self._count = self._limits, self._count + 1
            least = limits.processes.value + 1  # one too many, which a round can then see
            others = max((other.bounds.tasks for other in self._commands.values()), default=0)
            tasks = min(max(least, others and others + _HEADROOM), least + _MAX_HEADROOM)
            bounds = Bounds(
                self._count, tasks, limits.file_size.value * MB if limits.file_size else 0
            )
            process = self._sandbox.spawn(argv, environ, cwd, fds, bounds)
            command = self._commands[bounds.job] = MonitoredProcess(
                self, process, bounds, label, limits
            )
            self._young_until = time.monotonic() + _YOUNG_SECONDS
            if not self._quick:
                self._changed.notify()
            return command

    def release(self, command: MonitoredProcess, failed: bool) -> None:
        """Runs a last round before a result: what the command left may show why it failed."""
        with self._changed:
            if self._busy and not self._closed and (failed or not self._record.exists):
                self._round(command if failed else None)
            command.ended = True

    def relabel(self, command: MonitoredProcess, label: str) -> None:
        with self._changed:
            command.label, command.ended, command.met = label, True, {}
            self._published.pop(command.bounds.job, None)
            if self._busy and not self._closed:
                self._round()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join()
        self._record.close()

    def _watch(self) -> None:
        quick = _QUICK_SECONDS
        with self._changed:
            while not self._closed:
                if self._published and not self._busy:  # on macOS, it names groups by number
                    self._publish(set())
                self._quick = self._busy and self._is_urgent()
                pause = quick if self._quick else _SLOW_SECONDS if self._busy else None
                if self._changed.wait(pause) or self._closed or not self._busy:
                    continue
                if time.monotonic() - self._busy_since >= _BRIEF_SECONDS:
                    began = time.thread_time()
                    self._round()
                    rest = (time.thread_time() - began) * _REST
                    quick = min(max(rest, _QUICK_SECONDS), _SLOW_SECONDS)

    def _is_urgent(self) -> bool:
        """Whether a limit rests on these rounds alone, or a new job has yet to be recorded."""
        alone = self._limits.memory or not self._table.capped
        return bool(self._table.countable and alone) or time.monotonic() < self._young_until

    def _round(self, failed: MonitoredProcess | None = None) -> None:
        try:
            members = self._table.scan()
            if self._table.countable:
                self._enforce(members, failed)
            self._publish({member.job for member in members})
        except Exception as error:  # the next round tries again
            log.failure("the limits were not checked", error)
            self._mailbox.post(Topic.RESULT, _UNCHECKED)

    def _enforce(self, members: list[Member], failed: MonitoredProcess | None) -> None:
        # What has been killed takes a while to go, and nothing else should pay for it meanwhile.
        self._dying = {target for target in self._dying if any(map(target.covers, members))}
        members = self._kill_dying(members)
        limit, memory = self._limits.processes, self._limits.memory
        nearly_full = tasks_in(members) > max(limit.value - _OWN_TASKS, _OWN_TASKS)
        if failed and nearly_full and (target := most_tasks(members)).job == failed.bounds.job:
            members = self._stop(target, members, limit, "met the limit on processes and threads")
        while (count := tasks_in(members)) > limit.value:
            why = f"took the sandbox to {count} processes and threads"
            members = self._stop(most_tasks(members), members, limit, why)
        if memory:
            used, largest = over_memory(self._table, members, memory.value * MB)
            for member in largest:
                why = f"had the largest process when the sandbox's memory reached {used // MB} MB"
                self._stop(Target(member.job, pid=member.pid), [member], memory, why)

    def _stop(self, target: Target, members: list[Member], limit: Limit, why: str) -> list[Member]:
        """Kills the target, tells and logs why, and returns the members that are left."""
        self._dying.add(target)
        left = self._kill_dying(members)
        command = self._commands.get(target.job)
        if command and limit.key in command.met:
            return left
        label = self._audit.clean(command.label) if command else "a job"
        killed = "That process was killed" if target.pid else "It was stopped"
        if command and not command.ended:
            text = limit.explain(f"this command {why}. {killed}")
        else:
            shown = label if len(label) <= _SHOWN else f"{label[:_SHOWN]}..."
            text = limit.explain(f"an earlier command ({shown}) {why}. {killed}")
            self._mailbox.post(Topic.RESULT, text)
        if command:
            command.met[limit.key] = text
        self._audit.decision(Decision(False, "run", label, f"it {why}, and {limit}", limit.origin))
        return left

    def _kill_dying(self, members: list[Member]) -> list[Member]:
        left, groups = [], set()
        for member in members:
            target = next((target for target in self._dying if target.covers(member)), None)
            if target is None:
                left.append(member)
            elif target.pid or not member.job:
                self._table.signal(member, signal.SIGKILL)
            elif member.group not in groups and self._table.signal(member, signal.SIGKILL, True):
                groups.add(member.group)
        return left

    def _publish(self, running: set[int]) -> None:
        """Rewrites the record for `pinfold jobs`, if the set of jobs has changed."""
        self._commands = {n: c for n, c in self._commands.items() if n in running or not c.ended}
        if self._commands.keys() != self._published.keys() or not self._record.exists:
            calls = {
                number: self._published.get(number)
                or Launch(self._audit.clean(command.label), command.started)
                for number, command in self._commands.items()
            }
            with log.logged(OSError):  # a full disk costs the listing its commands, and no more
                self._record.write(self._table.address(), calls)
                self._published = calls
