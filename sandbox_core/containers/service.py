"""The socket that DOCKER_HOST names. The first connection to it starts the engine.

The engine inherits the socket itself, so no request passes through pinfold.
"""

from __future__ import annotations

import os
import select
import socket
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from sandbox_core import log
from sandbox_core.broker.endpoints import SOCKETS
from sandbox_core.confine.plan import Plan
from sandbox_core.containers import root, trust
from sandbox_core.fs import atomic, disk
from sandbox_core.fs.links import real_path
from sandbox_core.memo import Memo
from sandbox_core.policy.decision import PinfoldError, printable
from sandbox_core.policy.files import FileRules
from sandbox_core.policy.patterns import inside

if TYPE_CHECKING:
    from sandbox_core.confine.backend import Bounds
    from sandbox_core.confine.linux.keeper_client import OwnNetwork
    from sandbox_core.confine.linux.linux_sandbox import BubblewrapSandbox
    from sandbox_core.containers.engine import Engine
    from sandbox_core.containers.listing import Container, Listing
    from sandbox_core.egress.gateway import Gateway

LABEL = "the container engine"
_PROGRAM_FOLDERS = (
    "/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/local/bin",
    "/bin", "/sbin", "/lib", "/lib64", "/nix/store",
)  # fmt: skip
_RETRY_SECONDS = 3  # One docker command connects several times, and one attempt is enough for it.
_END_SECONDS = 10
_CANNOT_START = "pinfold: the container engine cannot start"
_REFUSAL = f"HTTP/1.0 500 Error\r\nContent-Type: text/plain\r\n\r\n{_CANNOT_START}".encode()
_OTHER_STORE = (
    "pinfold: another session of this project has its images and volumes, so this one has a set of"
    " its own (number {}). To use the first set, end the other session and start this one again."
)
_NOT_YET_OPEN = (
    "pinfold: containers cannot mount what has been opened since their engine started. To have it"
    " start afresh, stop every container, and then run the next command."
)
_NEWLY_SHUT = (
    "pinfold: the containers were stopped, since the settings now shut something that their engine"
    " had open. The next docker command starts the engine again."
)
_SHOWS_SYS = (
    "the settings hide {}, and any container can mount a /sys of its own. Remove that rule, or open"
    " the path in sandbox.filesystem.allowRead."
)
_ENDED = (
    "pinfold: the container engine or its file server was stopped, and every container with it. The"
    " next docker command starts the engine again."
)


class EngineJob(Protocol):
    """The file server's process. The engine counts as part of its job."""

    bounds: Bounds

    @property
    def signal(self) -> Callable[[int], None]: ...

    @property
    def wait(self) -> Callable[[], int]: ...

    def leave(self, label: str) -> None: ...


class Surroundings(NamedTuple):
    """What the engine needs of its session. Any thread may call the functions."""

    sandbox: BubblewrapSandbox
    network: OwnNetwork
    gateway: Gateway
    state: Path  # the project's folder, which outlasts the session
    public: Path  # a folder of the session's that commands can only read
    start_job: Callable[[Sequence[str], Sequence[int]], EngineJob]  # with these three streams
    authorities: Callable[[], bytes]  # those that the engine is to trust, with pinfold's own
    tell: Callable[[str], object]  # adds to the next command's result
    record: Callable[[Container], None]  # logs a container's start


def variables(cache: Path) -> dict[str, str]:
    """What points commands at the engine. `cache` is a lasting folder that they can write."""
    return {
        "DOCKER_HOST": f"unix://{SOCKETS}/{root.SOCKET_NAME}",
        "DOCKER_CONFIG": str(cache / "docker"),  # The user's own has their logins, and is hidden.
        **dict.fromkeys(("DOCKER_CONTEXT", "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH"), ""),
        "BUILDKIT_NO_CLIENT_TOKEN": "1",  # Only the engine may follow a registry's referrals.
        # Testcontainers guesses these, and guesses wrong on a machine that is itself a container.
        "TESTCONTAINERS_DOCKER_SOCKET_OVERRIDE": root.OWN_SOCKET,
        "TESTCONTAINERS_HOST_OVERRIDE": "localhost",
        "TESTCONTAINERS_CONNECTION_MODE": "docker_host",
    }


class ContainerService:
    """Has an engine running whenever one is wanted. One thread calls `follow` and `close`."""

    def __init__(self, around: Surroundings) -> None:
        self._around = around
        self._listener, self._socket_file = around.sandbox.listen(root.SOCKET_NAME)
        self._closing, self._close = socket.socketpair()
        self._memo = Memo()
        self._lock = threading.Lock()
        self._terms: tuple[Plan, FileRules] | None = None
        self._run: _Run | None = None
        self._is_closed = False
        self._thread = threading.Thread(target=self._serve, name="containers", daemon=True)

    def follow(
        self, plan: Plan, settings: FileRules, trusted: Mapping[str, str], is_quiet: bool
    ) -> None:
        """Hold the engine to `plan`, and give new containers the commands' `trusted` variables.

        The file server is a job, so new denials reach it by themselves, and new openings in the
        `settings` never do. For those the engine starts afresh, if `is_quiet` says that no command
        runs, and no container does.
        """
        self._memo(_offer_trust, self._around.public, trusted)
        with self._lock:
            is_first, self._terms, run = not self._terms, (plan, settings), self._run
        if is_first:
            self._thread.start()
        elif run and self._has_too_much(run, plan, settings):
            self._around.tell(_NEWLY_SHUT)
            run.end()
        elif run and not self._memo(_openings, settings) <= run.openings:
            if is_quiet and not run.listing.running:
                run.end()
            elif not run.is_told:
                run.is_told = True
                self._around.tell(_NOT_YET_OPEN)

    def close(self) -> None:
        with self._lock:
            self._is_closed, run = True, self._run
        self._close.close()
        if run:
            run.end()

    def _has_too_much(self, run: _Run, plan: Plan, settings: FileRules) -> bool:
        """Whether something has been shut that only the engine's end can take from it."""
        # Only the broker takes a write root from a job, and any command can use this job's.
        if not (plan.brokered or run.openings <= self._memo(_openings, settings)):
            return True
        programs = self._memo(_open_programs, plan)
        return bool(self._memo(_hidden_in_sys, plan)) or not {*run.engine.direct} <= {*programs}

    def _serve(self) -> None:
        events = select.poll()
        events.register(self._listener, select.POLLIN)
        events.register(self._closing, select.POLLIN)
        failure, failed_at = "", 0.0
        with self._listener, self._closing:
            while events.poll() == [(self._listener.fileno(), select.POLLIN)]:
                if failure and time.monotonic() - failed_at < _RETRY_SECONDS:
                    self._refuse(failure)
                    continue
                try:
                    failure = self._run_engine()
                except Exception as error:  # The client must get an answer, whatever went wrong.
                    log.failure("the container engine did not start", error)
                    is_worded = isinstance(error, OSError | PinfoldError)
                    failure = str(error) if is_worded else "pinfold.log says why."
                failed_at = time.monotonic()
        os.close(self._socket_file)

    def _run_engine(self) -> str:
        """Returns when the engine has ended: with the cause, if it never answered."""
        from sandbox_core.containers import requirements
        from sandbox_core.containers.engine import Engine
        from sandbox_core.containers.listing import Listing
        from sandbox_core.containers.store import Store

        if missing := requirements.missing():
            return "".join(f"\n  {what}. To fix it, the user runs: {fix}" for what, fix in missing)
        with closing(Store(self._around.state)) as store:
            with self._lock:
                if self._is_closed or not self._terms:
                    return "the session has ended."
                plan, settings = self._terms
                if hidden := _hidden_in_sys(plan):
                    return _SHOWS_SYS.format(hidden)
                engine = Engine(self._around, store, _open_programs(plan))
                listing = Listing(self._socket_file, self._around.record)
                run = self._run = _Run(engine, listing, _openings(settings))
            if store.number > 1:
                self._around.tell(_OTHER_STORE.format(store.number))
            try:
                said = engine.run(self._listener.fileno(), lambda job: listing.follow(job, LABEL))
            finally:
                listing.close()
                self._run = None
                run.ended.set()
        if listing.has_answered and not run.is_stopped:
            self._around.tell(_ENDED)
        return "" if listing.has_answered or run.is_stopped else said or "it ended without a word."

    def _refuse(self, cause: str) -> None:
        """Turn one client away. Many would not show a cause, so that goes with the result."""
        lines = f"{_CANNOT_START}: {cause}".splitlines()
        self._around.tell("\n".join(map(printable, lines)))
        self._listener.setblocking(False)
        with suppress(OSError), self._listener.accept()[0] as client:
            client.settimeout(1)
            client.recv(1 << 16)
            client.sendall(_REFUSAL)


class _Run:
    """One run of the engine, and the `openings` of the settings under which it began."""

    def __init__(self, engine: Engine, listing: Listing, openings: frozenset[object]) -> None:
        self.engine, self.listing, self.openings = engine, listing, openings
        self.ended = threading.Event()
        self.is_stopped = self.is_told = False

    def end(self) -> None:
        self.is_stopped = True
        if self.engine.stop():  # Before that, it may be waiting for a lock that the caller has.
            self.ended.wait(_END_SECONDS)


def _openings(settings: FileRules) -> frozenset[object]:
    return frozenset((rule.effect, rule.pattern) for rule in settings.rules if rule.effect.allows)


def _open_programs(plan: Plan) -> list[str]:
    """The system's folders of programs in which commands can read everything, and write nothing."""
    real = {real_path(folder) for folder in _PROGRAM_FOLDERS if disk.is_folder(folder)}
    return [
        folder
        for folder in sorted(real)
        if plan.files.access(folder) == "read"
        and not any(inside(path, folder) for path in plan.stand_ins)
        and all(plan.files.access(path) == "read" for path in plan.places if inside(path, folder))
    ]


def _hidden_in_sys(plan: Plan) -> str | None:
    paths = (path for path in ("/sys", *plan.places) if inside(path, "/sys"))
    return next((path for path in paths if plan.files.access(path) == "hide"), None)


def _offer_trust(public: Path, trusted: Mapping[str, str]) -> None:
    file = f"{real_path(public)}/{trust.OFFER}"
    if "SSL_CERT_FILE" in trusted:
        atomic.replace(file, trust.offer(trusted))
    else:
        Path(file).unlink(missing_ok=True)
