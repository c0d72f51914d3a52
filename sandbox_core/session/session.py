"""One session: answers for the tools, and a sandbox for the commands, from one policy."""

from __future__ import annotations

import errno
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from sandbox_core import log
from sandbox_core.config.loader import LivePolicy
from sandbox_core.config.rules.server_rules import ServerOpenings
from sandbox_core.confine.platforms import REMAPS, new_watcher
from sandbox_core.credentials.envfiles.files import EnvFiles, state_folder
from sandbox_core.credentials.source import within_reach
from sandbox_core.credentials.vault import Vault
from sandbox_core.egress.outbound.asking import Asker
from sandbox_core.fs.faults import DiskFault, describe, is_fault
from sandbox_core.fs.tree import Walks
from sandbox_core.git.guard import GitGuard
from sandbox_core.host.place import Place
from sandbox_core.host.run_folders import temporary_folder
from sandbox_core.jobs.monitor import MonitoredProcess
from sandbox_core.log import logged
from sandbox_core.policy.background_hosts import background_host
from sandbox_core.policy.decision import Decision, PinfoldError, Problem
from sandbox_core.policy.grants import Grant
from sandbox_core.policy.model import Policy
from sandbox_core.report.audit.audit_log import AuditLog, new_call_id
from sandbox_core.report.audit.export.exporter import Exporter
from sandbox_core.report.mailbox import Mailbox, Topic
from sandbox_core.report.outcome import Outcome
from sandbox_core.session.additions import Additions
from sandbox_core.session.apply import RunningSandbox
from sandbox_core.session.environment import CommandEnvironment
from sandbox_core.session.look import Inspector
from sandbox_core.session.plan import Planned, Planner
from sandbox_core.session.reachable import make_granted
from sandbox_core.session.runtime_folder import RuntimeFolder
from sandbox_core.session.watch_thread import WatchThread
from sandbox_core.snapshot import Snapshot
from sandbox_core.toolchains.tool_homes import ToolHomes
from sandbox_core.undo.recording import Recording, why_unavailable
from sandbox_core.writes.holding import Holding
from sandbox_core.writes.refused import RefusedWrite

_MAX_REFUSALS = 20
_TRAFFIC_SECONDS = 30  # While a job runs, its traffic is logged this often.
_KILLED = "pinfold: the sandbox was killed, and this command with it. The next one gets a new one."


class Job(NamedTuple):
    """A command that has been started."""

    signal: Callable[[int], None]
    wait: Callable[[], Outcome]


class Shell(NamedTuple):
    """A command whose shell reads start-up files, which may set hidden variables again."""

    variables: Mapping[str, str]  # all that the shell is known to have by then
    argv: Callable[[str], Sequence[str]]  # takes the shell commands that hide those again


@dataclass(eq=False)
class _Gathered:
    """What is gathered for a command's result while it runs."""

    label: str
    call: str  # This is its id in the audit log and in undo.
    end_writes: Callable[[], tuple[RefusedWrite, ...]]
    refusals: dict[Decision, None] = field(default_factory=dict)
    fault: str = ""  # why pinfold stopped the sandbox, if it did


class Session:
    """Keeps one policy fresh, and runs commands in a sandbox that follows it. Thread-safe.

    `start` lists the steps of a command. The sandbox itself starts with the first command, or
    with `ready`.
    """

    def __init__(
        self,
        place: Place,
        environ: Mapping[str, str],
        folder: Path,
        *,
        profile: str | None = None,
        agent: bool = False,
        server: ServerOpenings | None = None,
        parent: Session | None = None,
        make_asker: Callable[[Session], Asker] = lambda _: Asker(),
        adapt: Callable[[Policy, bool], Policy] = lambda policy, _: policy,
        outbox: Mailbox | None = None,
    ) -> None:
        """`folder` is the session's own, and commands see only its `public` and `scratch`.

        A session with a `parent` is a second sandbox under the parent's settings and grants, for
        hooks. Neither that nor one for an MCP `server` sees held changes, or records for undo.
        `adapt` makes their policy of the commands' and of whether a broker runs, and `outbox`
        takes their messages.
        """
        self.place, self.environ, self.folder = place, dict(environ), folder
        # It is one level down, since a change to a mounted folder's own entries has the mounts
        # checked again.
        self.scratch = folder / "scratch/commands"
        for name in ("public", "scratch", "scratch/commands", "tmp"):
            place.folders.make_private(folder / name)
        if parent:
            parent.additions.share_with(folder)
        self.additions: Additions = Additions(folder)
        self.mailbox: Mailbox = Mailbox(parent.mailbox if parent else outbox)
        self._adapt = adapt
        self._runs_commands = not (server or parent)
        self._settings: LivePolicy = (
            parent._settings
            if parent
            else LivePolicy(
                place, profile=profile, agent=agent, record=folder / "filled.json", server=server
            )
        )

        lasting = state_folder(place)
        self._vault = Vault(
            folder / "public",
            environ,
            can_mask_files=REMAPS,
            lasting=lasting,
            private=folder / "trust" if REMAPS else None,
        )
        self.env_files = EnvFiles(place)
        self.redact = self._vault.redact
        state = place.folders.project_state(place.root)
        self._exporter = Exporter(state, place.root, environ)
        self.audit = AuditLog(
            state,
            self.mailbox,
            self.redact,
            environ,
            session=lambda: (parent or self).id,
            on_entry=self._exporter.notice_entry,
        )
        self.undo = Recording(place, folder, self.audit.clean)
        self.id: str = self.undo.session()
        self._started_by = {"by": "server"} if server else {"by": "hook"} if parent else {}
        self._traffic_logged = time.monotonic()
        self._ended_call = ""  # This is the id of the command that ended last.
        self._holding = Holding(place, folder, self._on_refused_write, self._runs_commands)
        self.refused_writes = self._holding.refused_writes
        self._watcher = new_watcher()
        self._git = GitGuard(place, folder, can_redirect=REMAPS, watcher=self._watcher)
        self._tools = ToolHomes(place, environ, folder, self._watcher, agent)
        runtime = RuntimeFolder(environ, folder)
        self._inspector = Inspector(place, self.environ, folder, self._watcher, self._git)
        self._planner = Planner(folder, self._git, self._tools, runtime)
        self._environment = CommandEnvironment(
            self._tools, runtime, folder / "public", self.scratch, agent
        )

        self._reading = threading.local()
        self._lock = threading.RLock()  # It guards what follows, and each part with no lock.
        self._last: Snapshot | None = None
        self._running: RunningSandbox | None = None
        self._brokered: bool | None = None  # It is unknown until a sandbox has started.
        self._commands: dict[_Gathered, None] = {}  # those that have not ended, oldest first
        self._busy = False  # whether the sandbox may have acted since the last check
        self._fault = ""  # a failed check that no command's result has carried
        self._closed = False
        self.asker = make_asker(self)
        self._watch_thread = WatchThread(
            self._watcher.descriptors(), self._lock, self._watch, self._fail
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
    ) -> Iterator[Session]:
        """A session in a folder of its own, both of which end with the block."""
        with temporary_folder(place.folders) as folder:
            session = cls(place, environ, folder, profile=profile, agent=agent)
            with closing(session):
                yield session

    def begin_conversation(self, identity: str) -> None:
        """Gives what follows the id of the conversation that Claude Code knows as `identity`."""
        self.undo.new_session(identity)
        self.id = self.undo.session()

    # The policy.

    def settings(self) -> Policy:
        """The policy as the settings files and the grants give it. It does not take the lock."""
        settings: Policy | None = getattr(self._reading, "settings", None)
        if settings is None:
            self.additions.refresh()
            settings = self._settings.current(self.additions.grants, self.additions.directories)
            settings = self._adapt(settings, bool(self._brokered))
            self.audit.follow(settings)
            self._exporter.follow(settings.collector)
            if hasattr(self._reading, "settings"):
                self._reading.settings = settings
        return settings

    @contextmanager
    def one_reading(self) -> Iterator[None]:
        """Within the block, this thread checks the settings files only once."""
        if hasattr(self._reading, "settings"):
            yield
            return
        self._reading.settings = None
        try:
            yield
        finally:
            del self._reading.settings

    def look(self) -> Snapshot:
        """Brings the rules up to date with the settings and the disk."""
        with self._lock:
            if self._closed:
                raise PinfoldError("the session has ended.")
            return self._look(self.settings(), admit=True)

    def policy(self) -> Policy:
        return self.look().policy

    def walks(self) -> Walks:
        """What this session's wildcards match at this moment, for another to `borrow`."""
        with self._lock:
            return {} if self._closed else self._inspector.walks()

    def borrow(self, walks: Walks) -> None:
        """Spares the walks of a session that gives one report, and runs no command."""
        self._inspector.borrow(walks)

    def stand_in(self, path: str) -> str | None:
        """As `Snapshot.stand_in`, for a path that has just been judged, which took a look."""
        return (self._last or self.look()).stand_in(path)

    def problems(self) -> tuple[Problem, ...]:
        """The problems of the settings, and those that the last look at the disk found."""
        settings, last = self.settings(), self._last
        found = last.policy.problems if last and last.settings is settings else settings.problems
        found += self._exporter.problems
        return (*found, Problem(fault)) if (fault := self._fault) else found

    def describe(self, error: BaseException) -> str:
        """The error in words for the user, without secrets."""
        folders = self.place.folders
        written = (folders.data, self.folder, folders.cache, self.place.root)
        return self.redact(describe(error, *map(str, written)))

    def why_no_undo(self) -> str:
        """Empty if there is undo."""
        return why_unavailable(self.settings())

    def prepare_undo(self, patience: float) -> str:
        """Starts undo's first copy if it needs one, and returns a sentence on how far that is."""
        settings = self.settings()
        if (REMAPS and settings.broker) or why_unavailable(settings):
            return ""
        return self.undo.prepare(settings, partial(self.mailbox.post, Topic.USER), patience)

    def grant(self, grant: Grant) -> None:
        """Opens a host for the running jobs too, and anything else for the next commands."""
        with self._lock:
            self.additions.grant(grant)
            policy = self.policy()
            if grant.kind == "write" and policy.files.access(grant.target) == "write":
                make_granted(grant, policy.files)
            if self._running:
                self._running.gateway.update(policy.network)

    def follow_grants(self) -> None:
        """Opens for the running jobs the hosts that the parent has been granted."""
        with self._lock:
            if self._running:
                self._running.gateway.update(self.settings().network)

    def revoke(self, *grants: Grant) -> bool:
        """Ends the grants, for the running jobs too. Returns whether the session had any."""
        with self._lock:
            found = self.additions.revoke(*grants)
            for host in {pattern.host for grant in grants for pattern in grant.hosts}:
                self.asker.revoked(host)
            try:
                self._watch(due=True)
            except Exception as error:
                self._fail(error)
        return found

    # The commands.

    def ready(self) -> RunningSandbox:
        """Starts the sandbox. Raises Unavailable if it cannot start, or does not really refuse."""
        with self._lock, self.one_reading():
            if self._running and self._running.proven:
                return self._running
            running = self._sandbox()
            # A folder that only the first command made would have every mount made again.
            self._git.expect(self.settings(), None, brokered=not self._holding.why_off)
            running.apply(self._plan(self.look(), running))
            self._set_rounds()
            return running

    def expect_command(self) -> None:
        """Lets an idle sandbox get a process ready. `start` still checks all that it would."""
        if self._lock.acquire(blocking=False):
            try:
                with logged(OSError):  # `start` will replace a sandbox that has died.
                    if self._running and not self._busy:
                        self._running.sandbox.prepare()
            finally:
                self._lock.release()

    def start(
        self,
        command: Sequence[str] | Shell,
        environ: Mapping[str, str],
        cwd: str,
        fds: Sequence[int],
        *,
        label: str,
        undoable: bool = True,
    ) -> Job:
        """Starts a command in the sandbox. `label` is its text, as people are to see it."""
        # The settings are read once the lock is held, so that no `revoke` can come in between.
        with self._lock, self.one_reading():
            if fault := self._take_fault():
                raise PinfoldError(f"nothing was run: {fault}")
            self._holding.claim()
            running = self._sandbox()
            self._git.expect(self.settings(), label, brokered=not self._holding.why_off)

            now = self._with_placeholders(self.look())
            planned = self._plan(now, running)
            running.apply(planned, cwd)

            if now.masking.fatal:
                raise PinfoldError("\n".join(("nothing was run:", *map(str, now.masking.fatal))))
            if isinstance(command, Shell):
                command = command.argv(self._environment.reset_script(command.variables, now))
            proxy = running.gateway.environment()
            variables = self._environment.of(environ, now, proxy, planned.git_config)
            variables |= self._follow_containers(running, now, planned, not self._commands)
            self.undo.renew(running.file_server_call, f"containers, during: {label}")
            call = new_call_id()
            if self._runs_commands and (undoable or self._holding.broker):
                variables |= self.undo.begin(self._holding.broker, now.policy, label, call)
            self.audit.record(
                "command", command=label, cwd=cwd, sandboxed=True, call=call, **self._started_by
            )
            self.asker.command_starts()
            self._set_busy(True)
            # It is listed first, since the command may be refused something before `spawn` returns.
            gathered = _Gathered(label, call, self._holding.refused_writes.begin(label))
            self._commands[gathered] = None
            try:
                process = running.monitor.spawn(command, variables, cwd, fds, label)
            except BaseException:
                del self._commands[gathered]
                gathered.end_writes()
                raise
        return Job(process.signal, partial(self._wait, running, process, gathered))

    def socket(self, family: int, kind: int, protocol: int = 0) -> socket.socket:
        """Makes a socket in the sandbox's network, as a `Network` does. It takes no lock."""
        if not ((running := self._running) and running.network):
            raise OSError(errno.ENETDOWN, "the sandbox is not running")
        return running.network.socket(family, kind, protocol)

    @property
    def proxy_ports(self) -> tuple[int, ...]:
        return running.gateway.ports if (running := self._running) else ()

    def running_commands(self) -> list[str]:
        """The labels of the commands that have not ended, oldest first. It takes no lock."""
        return [self.redact(each.label) for each in tuple(self._commands)]

    def stop(self) -> tuple[str, ...]:
        """Ends every sandboxed process. Returns the notes that no command's result has carried."""
        with self._lock:
            self._stop_sandbox()
            fault = self._take_fault()
            return (*self.mailbox.take(Topic.RESULT), *([f"pinfold: {fault}"] if fault else []))

    def close(self) -> None:
        with self._lock:
            if self._closed:
                return
            self._closed = True
            with closing(self._exporter), closing(self.audit):
                self._stop_sandbox()
                self._tools.close()
                self.undo.close()
                self._git.close()
                self._holding.rest(ending=True)
        self._watch_thread.close()
        self._watcher.close()

    # The steps of `start`. All of them need the lock.

    def _sandbox(self) -> RunningSandbox:
        """The running sandbox, or a new one if it has died or `pinfold.broker` has changed."""
        if old := self._running:
            outdated = not self._busy and old.wants_broker != self.settings().broker
            if not outdated and old.sandbox.alive():
                return old
            self._stop_sandbox()
        if self._busy:  # A fault may have cut short the check of what the last commands left.
            self._settle()
        self.place.folders.project_cache(self.place.root).mkdir(0o700, parents=True, exist_ok=True)
        self._running = RunningSandbox(
            self.folder,
            self.settings(),
            self.environ,
            holding=self._holding,
            tools=self._tools,
            vault=self._vault,
            asker=self.asker,
            audit=self.audit,
            mailbox=self.mailbox,
            on_connection=self._on_connection,
            meanwhile=self.look,
        )
        log.debug("a sandbox has started; broker: %s", self._holding.why_off or "on")
        self._brokered = not self._holding.why_off
        if not self._runs_commands and hasattr(self._reading, "settings"):
            self._reading.settings = None  # What was read was adapted to the sandbox before.
        return self._running

    def _look(self, settings: Policy, admit: bool = False) -> Snapshot:
        """Only with `admit`, or while no command runs, is a dotenv file newly masked."""
        update = partial(self._vault.update, writable=within_reach(settings.files, self.place.root))
        admit = admit or not self._commands
        mask = partial(self.env_files.masking, settings, update=update, admit=admit)
        brokered = REMAPS and settings.broker if self._brokered is None else self._brokered
        self._last = self._inspector.look(settings, mask, self._holding.configs(), brokered)
        return self._last

    def _look_again(self) -> Snapshot:
        """Looks under the settings as last read, where nobody waits to hear of their errors."""
        return self._look(self._last.settings if self._last else self.settings())

    def _with_placeholders(self, now: Snapshot) -> Snapshot:
        """Without a broker, only a mount shuts a name, so each absent one gets a placeholder."""
        if REMAPS and not now.brokered and self._holding.place(now.command_files):
            return self._look_again()
        return now

    def _plan(self, now: Snapshot, running: RunningSandbox) -> Planned:
        gateway = running.gateway
        gateway.update(now.policy.network)
        removals = self._holding.lingering()
        return self._planner.plan(now, gateway.files(), gateway.ports, removals, not self._busy)

    def _follow_containers(
        self, running: RunningSandbox, now: Snapshot, planned: Planned, is_quiet: bool
    ) -> Mapping[str, str]:
        """Offers the engine or ends it, as the settings say. Returns the variables that name it."""
        if not (now.settings.containers and REMAPS and self._runs_commands):
            running.end_containers()
            return {}
        if not running.containers:
            from sandbox_core.session.containers import Containers

            parts = (self.folder, self._vault, self.audit, self.mailbox)
            running.containers = Containers(running, now, *parts, partial(self._start_job, running))
        running.containers.follow(now, planned.plan, is_quiet)
        return running.containers.variables

    def _start_job(
        self, running: RunningSandbox, label: str, argv: Sequence[str], fds: Sequence[int]
    ) -> MonitoredProcess:
        """Starts a program of pinfold's in the sandbox, for whose end no result waits."""
        with self._lock:
            if running is not self._running:
                raise PinfoldError("the sandbox has ended.")
            now, call = self.look(), new_call_id()
            running.apply(self._plan(now, running))
            variables = self.undo.begin(self._holding.broker, now.policy, label, call)
            running.file_server_call = variables
            self.audit.record("command", command=label, cwd="/", sandboxed=True, call=call)
            self._set_busy(True)
            return running.monitor.spawn(argv, variables, "/", fds, label)

    # While commands run, and after them.

    def _wait(
        self, running: RunningSandbox, process: MonitoredProcess, gathered: _Gathered
    ) -> Outcome:
        status = process.wait()
        with self._lock:
            log.debug("a command has ended with status %d", status)
            self._commands.pop(gathered, None)
            self._ended_call = gathered.call
            self._log_traffic(running, gathered.call)
            killed = False
            try:
                killed = status < 0 and not (running is self._running and running.sandbox.alive())
                if killed and running is self._running:
                    self._stop_sandbox()
                self._watch(due=True, ended=True)
            except Exception as error:
                self._fail(error, gathered)
            cause = f"pinfold: {gathered.fault}" if gathered.fault else _KILLED if killed else ""
            notes = (*self.mailbox.take(Topic.RESULT), *([cause] if cause else []))
            assert self._last
            snapshot = self._last
        status, limits_met = process.conclude(status)
        self.audit.ended(gathered.call, gathered.label, status)
        return Outcome(
            status=status,
            was_stopped=bool(cause or process.met),
            refusals=tuple(gathered.refusals),
            writes=gathered.end_writes(),
            notes=(*notes, *limits_met),
            snapshot=snapshot,
            shortcomings=running.shortcomings,
            call=gathered.call,
        )

    def _watch(self, due: bool, ended: bool = False) -> None:
        """Checks the sandbox if that is `due`, or if the disk has changed under a running job.

        `ended` means that a command has just ended. The caller passes any error to `_fail`.
        """
        with self._lock:
            if self._closed:
                return
            self._watcher.drain()
            if due and not self._busy and self._holding.needs_watching:
                self._holding.rest()
                self._set_rounds()
            if not (self._busy and (due or self._inspector.has_news())):
                return
            try:
                self._check(due, ended)
            except (PinfoldError, OSError) as error:
                if isinstance(error, DiskFault) or (isinstance(error, OSError) and is_fault(error)):
                    raise
                log.failure("a check is repeated", error)
                self._check(due, ended)  # A job may have moved a path while it was being checked.
                note = f"pinfold: a check failed, and then passed: {self.describe(error)}"
                self.mailbox.post(Topic.RESULT, note)

    def _check(self, due: bool, ended: bool) -> None:
        """Takes in what the commands have done, and holds the jobs that go on to today's rules."""
        running = self._running
        # This is asked first, so that the look which follows sees whatever the last job did.
        busy = running is not None and (bool(self._commands) or running.sandbox.busy())
        ended = ended or not busy
        if running and (not busy or time.monotonic() - self._traffic_logged > _TRAFFIC_SECONDS):
            self._log_traffic(running, self._newest_call())
        if due and not ended:  # An edited setting or a revoked grant reaches the running jobs.
            self._look(self.settings())
        now = self._settle(ended, idle=not busy) if due or ended else self._look_again()
        if busy and running:
            running.tighten(planned := self._plan(self._with_placeholders(now), running))
            self._follow_containers(running, now, planned, is_quiet=False)
        else:
            self._holding.rest()
        self._set_busy(busy)

    def _settle(self, ended: bool = True, idle: bool = False) -> Snapshot:
        """Has each feature take in what the commands did, and posts what it has to tell.

        Without `ended`, a command may be in the middle of its work. If `idle`, no job is left.
        """
        notices = self._holding.settle(ended, self._log_held)
        running = [each.call for each in self._commands]
        notices += self.undo.settle(ended, running, idle or not self._running)
        # The broker has judged every write, so only a job that goes on needs another look.
        now = self._last if self._last and idle and self._brokered else self._look_again()
        notices += self._git.unguarded() if ended else ()
        for notice in notices:
            self.mailbox.post(Topic.NOTICE, notice)
        for note in (*notices, *self._git.settle(now.policy, ended=ended)):
            self.mailbox.post(Topic.RESULT, note)
        return now

    def _fail(self, error: BaseException, *ended: _Gathered) -> None:
        """Stops every job after a failed check, since none may run on unchecked.

        The commands' results carry the cause. If none is running, the next is refused with it.
        """
        with self._lock:
            if self._closed:
                return
            log.failure("every sandboxed process is stopped", error)
            cause = self.describe(error)
            fault = f"every sandboxed process was stopped, since a check failed: {cause}"
            commands = (*self._commands, *ended)
            for command in commands:
                command.fault = command.fault or fault
            if not commands:
                self._fault = self._fault or fault
            self._watch_thread.rest()
            with logged(Exception):  # `_sandbox` repeats this check, and refuses if it fails again.
                self._stop_sandbox()
                self._check(due=True, ended=True)
            with logged(Exception):  # The audit log may be what is failing.
                self.audit.decision(Decision(False, "run", "any command", cause.rstrip(".")))

    def _take_fault(self) -> str:
        fault, self._fault = self._fault, ""
        return fault

    def _stop_sandbox(self) -> None:
        running, self._running = self._running, None
        if running:
            running.close()
            self._log_traffic(running, self._newest_call())
            self._settle()

    def _log_traffic(self, running: RunningSandbox, call: str) -> None:
        self._traffic_logged = time.monotonic()
        for host, traffic in running.gateway.meter.take().items():
            counts = {"sent": traffic.sent, "received": traffic.received}
            self.audit.record(
                "traffic", host=host, **counts, secrets=sorted(traffic.secrets), call=call
            )

    def _newest_call(self) -> str:
        """The command to which the log ascribes what cannot be traced to one. It takes no lock."""
        return next((each.call for each in reversed(tuple(self._commands))), "")

    def _log_held(self, paths: list[str]) -> None:
        self.audit.record("held", paths=paths, call=self._ended_call)

    def _set_busy(self, busy: bool) -> None:
        self._busy = busy
        self._set_rounds()
        if self._running:
            assert self._last
            self._running.gateway.set_busy(busy)
            self._running.monitor.follow(busy, self._last.settings.limits)

    def _set_rounds(self) -> None:
        is_wanted = self._busy or self._holding.needs_watching
        (self._watch_thread.wake if is_wanted else self._watch_thread.rest)()

    # These two run on the gateway's and the judge's threads. They must never wait for the lock,
    # since its holder may be waiting for a command that waits for them.

    def _on_connection(self, decision: Decision) -> None:
        self.audit.decision(decision, call=self._newest_call())
        if decision.allowed:
            return
        if decision.action == "show":  # It is about a server, whose command may be long over.
            self.mailbox.post(Topic.RESULT, decision.explain())
            return
        host = background_host(decision)
        is_quiet = host and not self.asker.is_named(host)
        decision = decision if is_quiet else self.asker.refused(decision)
        # A server has no result in which this could be told.
        if not (self._runs_commands or is_quiet):
            self.mailbox.refused(decision)
        for command in tuple(self._commands):
            if len(command.refusals) < _MAX_REFUSALS:
                command.refusals[decision] = None

    def _on_refused_write(self, decision: Decision) -> None:
        # A job that tries again and again is logged only once for each result.
        if self.mailbox.post(Topic.RESULT, decision.explain()):
            self.audit.decision(decision, call=self._newest_call())
        self.mailbox.refused(decision)
