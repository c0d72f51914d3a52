"""One session: answers for the tools, and a sandbox for the commands, from one policy."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from sandbox_core import log
from sandbox_core.config.loader import LivePolicy
from sandbox_core.config.rules.server_rules import ServerOpenings
from sandbox_core.confine.plan import Plan
from sandbox_core.confine.platforms import REMAPS
from sandbox_core.credentials.masking import Masking
from sandbox_core.egress.outbound.asking import Asker
from sandbox_core.fs.access import judge
from sandbox_core.fs.faults import DiskFault, describe, is_fault
from sandbox_core.fs.lookup import Lookup
from sandbox_core.host.place import Place
from sandbox_core.host.run_folders import temporary_folder
from sandbox_core.log import logged
from sandbox_core.policy.decision import Decision, PinfoldError, Problem
from sandbox_core.policy.grants import Grant
from sandbox_core.policy.hosts import HostPattern
from sandbox_core.policy.model import Policy
from sandbox_core.policy.patterns import inside
from sandbox_core.report.outcome import Job
from sandbox_core.session.apply import RunningSandbox
from sandbox_core.session.environment import command_environment, resetting
from sandbox_core.session.live_state import LiveState
from sandbox_core.session.look import State
from sandbox_core.session.reachable import make_granted
from sandbox_core.session.watch_thread import WatchThread
from sandbox_core.undo.recording import why_unavailable
from sandbox_core.writes.terms import Terms

_MAX_MENTIONED = 1000
KILLED = "pinfold: the sandbox was killed, and this command with it. The next one gets a new one."


class Session:
    """Thread-safe. The sandbox starts with `ready` or the first command. `folder` is private."""

    def __init__(
        self,
        place: Place,
        environ: Mapping[str, str],
        folder: Path,
        *,
        profile: str | None = None,
        agent: bool = False,
        server: ServerOpenings | None = None,
        shared: LivePolicy | None = None,
    ) -> None:
        """One for a `server`, or with `shared` settings, sees no held change and makes none."""
        self.place, self.environ, self.folder = place, dict(environ), folder
        self._agent = agent
        # One level down: a change to a mounted folder's own entries has the mounts checked again.
        self.scratch = folder / "scratch/commands"
        for name in ("public", "scratch", "scratch/commands", "tmp"):
            place.folders.make_private(folder / name)
        self._settings = shared or LivePolicy(
            place, profile=profile, agent=agent, record=folder / "filled.json", server=server
        )
        self._live = LiveState(place, environ, folder, self._settings, holds=not (server or shared))
        self.audit, self.redact = self._live.audit, self._live.vault.redact
        self.additions, self.notices = self._live.additions, self._live.notices
        self.one_reading, self.note = self._live.one_reading, self._live.note
        self.refusals, self.undo = self._live.refusals, self._live.undo
        self._runs_commands = not (server or shared)  # and not hooks, or a server
        self.asker = Asker()  # to be replaced before the sandbox starts
        self._lock = threading.RLock()
        self._running: RunningSandbox | None = None
        self._jobs: dict[Job, None] = {}  # oldest first
        self._mentioned: set[object] = set()
        self._closed = False
        self._fault = ""  # one that no job's result has carried
        self._watch_thread = WatchThread(
            self._live.planner.watcher.descriptors(), self._keep_watch, self._fail
        )

    @classmethod
    @contextmanager
    def temporary(
        cls,
        place: Place,
        environ: Mapping[str, str],
        *,
        profile: str | None = None,
        agent: bool = False,
        server: ServerOpenings | None = None,
    ) -> Iterator[Session]:
        with (
            temporary_folder(place.folders) as folder,
            closing(
                cls(place, environ, folder, profile=profile, agent=agent, server=server)
            ) as session,
        ):
            yield session

    def beside(self, name: str) -> Session:
        """Another sandbox with these settings and grants. The user hears of its refusals here."""
        folder = self.place.folders.make_private(self.folder / name)
        self.additions.share_with(folder)
        other = Session(self.place, self.environ, folder, shared=self._settings)
        other.refusals = other._live.refusals = self.refusals
        other.notices = other._live.notices = self.notices
        return other

    def policy(self) -> Policy:
        return self._look().policy

    def settings(self) -> Policy:
        """The policy as the files and the grants give it, without the session's own rules."""
        return self._live.settings()

    def problems(self) -> tuple[Problem, ...]:
        """Those of the settings now, and those that the last look at the disk found."""
        settings, last = self.settings(), self._live.last
        found = last.policy.problems if last and last.settings is settings else settings.problems
        found += self._live.exporter.problems
        return (*found, Problem(fault)) if (fault := self._fault) else found

    def describe(self, error: BaseException) -> str:
        folders = self.place.folders
        written = (folders.data, self.folder, folders.cache, self.place.root)
        return self.redact(describe(error, *map(str, written)))

    def judge(self, action: str, path: str) -> Decision:
        return judge(self.policy().files, action, path)

    def hidden_under(self, folder: str) -> list[str]:
        with self._lock:
            hidden = self._live.planner.hidden(self._look())
        return sorted(path for path in hidden if inside(path, folder))

    def guarded_under(self, folder: str) -> list[str]:
        """The existing paths in `folder` that some rule names."""
        return sorted(path for path in self._look().findings.places if inside(path, folder))

    def first_mention(self, note: object) -> bool:
        with self._lock:
            if len(self._mentioned) >= _MAX_MENTIONED:
                self._mentioned.clear()
            first = note not in self._mentioned
            self._mentioned.add(note)
        return first

    def stand_in(self, path: str) -> str | None:
        if not self.settings().credentials.has_stand_ins:
            return None
        return self._look().masking.files.get(Lookup().resolve(path).path)

    def unsendable(self) -> tuple[str, ...]:
        return self._look().masking.unsendable

    def hiding_again(self, environ: Mapping[str, str]) -> str:
        """Shell commands that undo what a start-up file has set of the hidden variables."""
        policy = self.settings()
        masking = self._look().masking if policy.credentials.masks else Masking()
        return resetting(environ, policy.variables, masking)

    def grant(self, grant: Grant) -> None:
        with self._lock:
            self._live.additions.grant(grant)
            policy = self.policy()
            if grant.kind == "write" and policy.files.access(grant.target) == "write":
                make_granted(grant.target, policy.files)
            if self._running:  # a job that is already running gets the host too
                self._running.gateway.update(policy.network)

    def revoke(self, *grants: Grant) -> bool:
        """In force for the running jobs when it returns. Whether this session had any of them."""
        with self._lock:
            found = self._live.additions.revoke(*grants)
            for grant in (grant for grant in grants if grant.kind == "host"):
                self.asker.revoked(HostPattern.parse(grant.target).host)
            try:
                self._keep_watch(True)
            except Exception as error:
                self._fail(error)
        return found

    def refused(self, decision: Decision) -> None:
        """A command's result shows it."""
        self.refusals.append(decision)

    def running_commands(self) -> list[str]:
        """Oldest first. It takes no lock."""
        return [self.redact(job.label) for job in tuple(self._jobs)]

    def add_directory(self, path: str) -> None:
        with self._lock:
            self._live.additions.add_directory(path)

    def ready(self) -> None:
        """Raises Unavailable if the sandbox cannot start, or does not really refuse."""
        with self._lock:
            if not (self._running and self._running.proven):
                self._prepare()

    def limits(self) -> list[str]:
        with self._lock:
            return [*self._prepare()[0].sandbox.limits(), *self._live.holding.limits]

    def why_no_undo(self) -> str:
        """Empty if there is undo. That the machine allows no broker is known after `ready`."""
        return why_unavailable(self.settings(), self._live.holding.why_off)

    def terminal(self) -> tuple[int, int]:
        with self._lock:
            return self._prepare()[0].sandbox.terminal()

    @contextmanager
    def starting(self) -> Iterator[None]:
        """One reading of the settings serves a start. It follows the lock, and so any `revoke`."""
        with self._lock, self.one_reading():
            yield

    def start(
        self,
        argv: Sequence[str],
        environ: Mapping[str, str],
        cwd: str,
        fds: Sequence[int],
        *,
        label: str,
    ) -> Job:
        with self.starting():
            if fault := self._take_fault():
                raise PinfoldError(f"nothing was run: {fault}")
            self._live.planner.guard.expect(self.settings(), label)
            self._live.holding.claim()
            running, state, git_config = self._prepare(cwd)
            if state.masking.fatal:
                raise PinfoldError("\n".join(("nothing was run:", *map(str, state.masking.fatal))))
            proxy = running.gateway.environment()
            variables = command_environment(
                environ, state, self._live.planner, proxy, git_config, self._agent
            )
            if self._runs_commands:
                variables |= self.undo.begin(self._live.holding.broker, state.policy, label)
            self.audit.record("command", command=label, cwd=cwd, sandboxed=True)
            job = Job(label, partial(self._finish, running))
            job.end_writes = self._live.holding.refused_writes.begin(label)
            job.brokered = not self._live.holding.why_off
            self._jobs[job] = None
            self.asker.command_starts()
            self._set_busy(True)
            try:
                job.process = running.monitor.spawn(argv, variables, cwd, fds, label)
            except BaseException:
                del self._jobs[job]
                job.end_writes()
                raise
        return job

    def stop(self) -> tuple[str, ...]:
        """End every sandboxed process. Returns the notes that no command has carried."""
        with self._lock:
            self._stop_sandbox()
            fault = self._take_fault()
            return (*self._live.take_notes(), *([f"pinfold: {fault}"] if fault else []))

    def close(self) -> None:
        with self._lock:
            if self._closed:
                return
            self._closed = True
            with closing(self._live.exporter), closing(self.audit):
                self._stop_sandbox()
                self._live.planner.tools.close()
                self.undo.close()
                self._live.planner.guard.close()
                self._live.holding.rest(ending=True)
        self._watch_thread.close()
        self._live.planner.watcher.close()

    def _look(self) -> State:
        with self._lock:
            if self._closed:
                raise PinfoldError("the session has ended.")
            return self._live.look()

    def _prepare(
        self, cwd: str | None = None
    ) -> tuple[RunningSandbox, State, tuple[tuple[str, str], ...]]:
        """`cwd` is that of a command about to start."""
        place, live = self.place, self._live
        if old := self._running:
            outdated = not live.commands_ran and old.wants_broker != self.settings().broker
            if outdated or not old.sandbox.alive():
                self._stop_sandbox()
        if self._running is None:
            if live.commands_ran:  # a fault may have cut short the check of what they left
                live.settle()
            place.folders.project_cache(place.root).mkdir(0o700, parents=True, exist_ok=True)
            self._running = RunningSandbox(
                self.folder,
                self.settings(),
                self._look,
                self.environ,
                live.vault,
                self._report,
                self.asker,
                live.holding,
                self.audit,
                live.note,
            )
            log.debug("a sandbox has started; broker: %s", live.holding.why_off or "on")
            live.planner.brokered = not live.holding.why_off
        state, plan, git_config = self._plan(self._running, self._look(), with_commands=bool(cwd))
        self._running.apply(plan)
        live.planner.tools.link(self._running.sandbox.layered())
        live.holding.show(cwd)
        return self._running, state, git_config

    def _plan(
        self, running: RunningSandbox, state: State, with_commands: bool
    ) -> tuple[State, Plan, tuple[tuple[str, str], ...]]:
        live, gateway = self._live, running.gateway
        needs_placeholders = with_commands and REMAPS and not live.planner.brokered
        if needs_placeholders and live.holding.place(live.planner.for_commands(state)):
            state = live.look(reload=False)
        gateway.update(state.policy.network)
        idle, guard = not live.commands_ran, live.planner.guard
        plan, git_config = live.planner.plan(
            state, gateway.files(), gateway.ports, idle, live.holding.lingering()
        )
        live.holding.follow(Terms(plan, guard.paths, guard.hidden))
        return state, plan, git_config

    def _stop_sandbox(self) -> None:
        running, self._running = self._running, None
        if running:
            try:
                running.close()
            finally:
                self._live.holding.stop()
            self._live.settle()

    def _finish(self, running: RunningSandbox, job: Job, status: int) -> tuple[str, ...]:
        with self._lock:
            log.debug("a command has ended with status %d", status)
            self._jobs.pop(job, None)
            killed = False
            try:
                killed = status < 0 and (
                    running is not self._running or not running.sandbox.alive()
                )
                if killed and running is self._running:
                    self._stop_sandbox()
                self._keep_watch(True, ended=True)
            except Exception as error:
                self._fail(error, job)
            if job.fault:
                return (*self._live.take_notes(), f"pinfold: {job.fault}")
            return (*self._live.take_notes(), *([KILLED] if killed else []))

    def _keep_watch(self, due: bool, ended: bool = False) -> None:
        """Deal with what has changed on disk. What it raises must reach `_fail`."""
        with self._lock:
            if self._closed:
                return
            self._live.planner.watcher.drain()
            if not (self._live.commands_ran and (due or self._live.planner.has_news())):
                return
            try:
                self._check(due, ended)
            except (PinfoldError, OSError) as error:
                if isinstance(error, DiskFault) or (isinstance(error, OSError) and is_fault(error)):
                    raise
                log.failure("a check is repeated", error)
                self._check(due, ended)  # a job may have moved a path while it was being checked
                self._live.note(f"pinfold: a check failed, and then passed: {self.describe(error)}")

    def _check(self, due: bool, ended: bool) -> None:
        live, running = self._live, self._running
        # Asked first: whatever the last job did is then seen by the look that follows.
        busy = running is not None and (bool(self._jobs) or running.sandbox.busy())
        ended = ended or not busy
        if due and not ended:  # an edit or a grant reaches the jobs that are running
            live.look()
        state = live.settle(ended, not busy) if due or ended else live.look(reload=False)
        if busy and running:
            running.sandbox.tighten(self._plan(running, state, with_commands=True)[1])
            live.holding.show()
        else:
            live.holding.rest()
        self._set_busy(busy)

    def _fail(self, error: BaseException, *ended: Job) -> None:
        """No job runs on unchecked. Its result carries the cause, or else the next refusal does."""
        with self._lock:
            if self._closed:
                return
            log.failure("every sandboxed process is stopped", error)
            cause = self.describe(error)
            fault = f"every sandboxed process was stopped, since a check failed: {cause}"
            jobs = (*self._jobs, *ended)
            for job in jobs:
                job.fault = job.fault or fault
            if not jobs:
                self._fault = self._fault or fault
            self._watch_thread.rest()
            with logged(Exception):  # `_prepare` repeats the last check, and refuses if it fails
                self._stop_sandbox()
                self._check(True, True)
            with logged(Exception):  # the log may be what is failing
                self.audit.decision(Decision(False, "run", "any command", cause.rstrip(".")))

    def _take_fault(self) -> str:
        fault, self._fault = self._fault, ""
        return fault

    def _set_busy(self, busy: bool) -> None:
        self._live.commands_ran = busy
        (self._watch_thread.wake if busy else self._watch_thread.rest)()
        if self._running:
            self._running.gateway.set_busy(busy)
            assert self._live.last
            self._running.monitor.follow(busy, self._live.last.settings.limits)

    def _report(self, decision: Decision) -> None:
        """From the gateway's thread, which must never wait for the lock."""
        self.audit.decision(decision)
        if decision.allowed:
            return
        if decision.action == "show":  # of a server, whose command may be long over
            self._live.note(decision.explain())
            return
        for job in tuple(self._jobs):
            job.refused(decision)
