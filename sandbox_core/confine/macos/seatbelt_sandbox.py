"""The macOS backend: each command runs under sandbox-exec, with the profile of the moment."""

from __future__ import annotations

import contextlib
import fcntl
import os
import resource
import subprocess
import sys
import tempfile
import termios
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from sandbox_core.confine.backend import UNBOUNDED, Bounds, Broker, Judge, Unavailable
from sandbox_core.confine.macos import reaper
from sandbox_core.confine.macos.path_filters import Volume, as_written
from sandbox_core.confine.macos.process_table import GroupTable
from sandbox_core.confine.macos.profile import profile, shut_ports
from sandbox_core.confine.macos.reaper import signal_group
from sandbox_core.confine.plan import Plan
from sandbox_core.fs.links import real_path
from sandbox_core.log import logged
from sandbox_core.policy.decision import PinfoldError

MAX_PROFILE_BYTES = 512 << 10  # it is an argument, and macOS allows 1 MiB of those
LIMITS = (
    "A masked file is hidden instead: Seatbelt cannot show one file in place of another.",
    "Only clients that honour proxy variables reach the network, and git over SSH.",
    "Listening on a port needs allowLocalBinding. A command then also reaches a service of this "
    "machine that starts after it.",
    "Outside temp and dependency folders, commands make no repository and no editor's or hook "
    "manager's file. A folder that is moved from there keeps those that it has.",
    "A command cannot see or stop another command's jobs, and a job keeps the rules it began with.",
    "A job that leaves its process group stays confined, but outlives the session.",
    "pinfold.limits.processes and memoryMB are not enforced, so nothing stops a fork bomb.",
    "`pinfold jobs` does not see a job that has left its process group.",
    "The sandbox's own Unix sockets work only directly in $TMPDIR, or for multiprocessing or tsx.",
    "Git cannot save its configuration, and a hidden tracked file that has changed stops `add -A`.",
    "With privateTmp, /tmp is hidden and $TMPDIR is a folder of the session's own.",
)

SANDBOX_EXEC = "/usr/bin/sandbox-exec"


class SeatbeltProcess:
    def __init__(self, child: subprocess.Popen[bytes]) -> None:
        self._child = child

    def signal(self, number: int) -> None:
        if self._child.returncode is None:
            signal_group(self._child.pid, number)

    def wait(self) -> int:
        return self._child.wait()


class SeatbeltSandbox:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._reaper: subprocess.Popen[bytes] | None = None
        self._plan: Plan | None = None
        self._profile = ""
        self._own_temp: str | None = None
        self._short_temp: str | None = None
        self._terminals: set[str] = set()
        self._groups: dict[int, int] = {}  # each with its job

    def start(self) -> None:
        if failure := _failure("(version 1)(allow default)"):
            raise Unavailable(
                f"the sandbox cannot start: {failure}\n"
                "  macOS sandboxes do not nest. Start Claude Code outside any other sandbox, and "
                "leave sandbox.enabled false."
            )
        self._reaper = subprocess.Popen(
            [sys.executable, "-I", "-S", "-X", "utf8", reaper.__file__],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd=self._folder,
            env={},
            start_new_session=True,
        )

    def start_broker(self, judge: Judge, turn: str) -> Broker:
        raise Unavailable("macOS cannot hand a command's system calls to another program")

    def alive(self) -> bool:
        return self._reaper is not None and self._reaper.poll() is None

    def apply(self, plan: Plan) -> None:
        if plan is self._plan or plan == self._plan:
            return
        self._plan = None  # if this fails, nothing may run under the looser plan before it
        self._own_temp = self._temp_under(plan)
        text = self._written(plan, ())
        # Unavailable could let commands run unconfined, which a repository's rule must not cause.
        if text != self._profile and (failure := _failure(text)):
            raise PinfoldError(
                f"macOS does not accept the sandbox profile, so nothing runs: {failure}\n"
                "  If it is too large, replace many file rules by one for their folder."
            )
        self._plan, self._profile = plan, text

    def tighten(self, plan: Plan) -> None:
        """Do nothing, since a running process cannot be given another profile."""

    def terminal(self) -> tuple[int, int]:
        ours, theirs = os.openpty()
        self._terminals.add(os.ttyname(theirs))
        return ours, theirs

    def prepare(self) -> None:
        return None

    def spawn(
        self,
        argv: Sequence[str],
        environ: Mapping[str, str],
        cwd: str,
        fds: Sequence[int],
        bounds: Bounds = UNBOUNDED,
    ) -> SeatbeltProcess:
        if self._plan is None or self._reaper is None or self._reaper.stdin is None:
            raise PinfoldError("the sandbox has no profile in force, so nothing runs.")
        text, adopt = self._profile, None
        for number, fd in enumerate(fds):
            if os.isatty(fd) and (name := os.ttyname(fd)) in self._terminals:
                self._terminals.remove(name)
                text = self._written(self._plan, (name,))
                adopt = partial(fcntl.ioctl, number, termios.TIOCSCTTY, 0)
        if self._plan.local_binding:
            text += shut_ports(self._hosts_ports() - {("tcp", p) for p in self._plan.host_ports})
        arguments, variables = launch(text, argv, environ, self._own_temp)
        child = subprocess.Popen(
            arguments,
            stdin=fds[0],
            stdout=fds[1],
            stderr=fds[2],
            cwd=cwd,
            env=variables,
            start_new_session=True,
            preexec_fn=partial(_prepare, adopt, bounds) if adopt or bounds.file_bytes else None,
        )
        self.busy()  # This forgets the groups that have ended.
        self._groups[child.pid] = bounds.job
        with contextlib.suppress(BrokenPipeError):  # `alive` reports it
            self._reaper.stdin.write(b"%d\n" % child.pid)
        return SeatbeltProcess(child)

    def processes(self) -> GroupTable:
        return GroupTable(self._groups)

    def busy(self) -> bool:
        for group in [group for group in self._groups if not signal_group(group, 0)]:
            del self._groups[group]
        return bool(self._groups)

    def layered(self) -> frozenset[str]:
        return frozenset()

    def limits(self) -> list[str]:
        return list(LIMITS)

    def close(self) -> None:
        if self._reaper is not None:
            self._reaper.communicate()
            self._reaper = None
        if self._short_temp:
            with logged(OSError):  # what commands left there is theirs
                os.rmdir(self._short_temp)

    def _hosts_ports(self) -> set[tuple[str, int]]:
        from sandbox_core.confine.macos import loopback

        self.busy()  # The number of a group that has ended may be another program's by now.
        # The probe has made these two files, and only this sandbox treats them so.
        writable, hidden = (real_path(f"{self._folder}/{n}") for n in ("scratch/probe", "probe"))
        return loopback.hosts_ports(
            partial(loopback.is_confined, groups=self._groups, writable=writable, hidden=hidden)
        )

    def _temp_under(self, plan: Plan) -> str | None:
        """Return a folder for commands' sockets, with a short path: a socket's has 103 bytes."""
        shared = real_path("/tmp")
        if plan.files.write(f"{shared}/pf-").allowed:
            self._short_temp = self._short_temp or tempfile.mkdtemp(prefix="pf-", dir=shared)
            return self._short_temp
        scratch = str(self._folder / "scratch")  # stands for a private /tmp, which needs a mount
        return scratch if plan.files.write(scratch).allowed else None

    def _written(self, plan: Plan, terminals: tuple[str, ...]) -> str:
        locate = Volume(plan.files.write_roots()).locate if plan.files.folding else as_written
        return profile(plan, locate, self._own_temp, terminals)


def _prepare(adopt: Callable[[], object] | None, bounds: Bounds) -> None:
    """Take the terminal and set the file size limit, in the child before it runs sandbox-exec."""
    if adopt:
        adopt()
    if size := bounds.file_bytes:
        inherited = resource.getrlimit(resource.RLIMIT_FSIZE)
        soft, hard = (size if old < 0 else min(old, size) for old in inherited)
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))


def _failure(text: str) -> str:
    """Say why sandbox-exec cannot run a program under this profile, or return "" if it can."""
    if len(os.fsencode(text)) > MAX_PROFILE_BYTES:
        return f"it is larger than {MAX_PROFILE_BYTES} bytes"
    try:
        done = subprocess.run(
            [SANDBOX_EXEC, "-p", text, "/usr/bin/true"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            cwd="/",
            env={},
            timeout=60,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"{SANDBOX_EXEC}: {getattr(error, 'strerror', 'it did not answer')}"
    said = done.stderr.decode(errors="replace").strip()[:500]
    return (said or f"status {done.returncode}") if done.returncode else ""


def launch(
    profile: str, argv: Sequence[str], environ: Mapping[str, str], own_temp: str | None
) -> tuple[list[str], dict[str, str]]:
    """Return the arguments and the environment that start one command under `profile`."""
    # The loader's variables could put code into sandbox-exec before it confines itself.
    loader = [f"{name}={value}" for name, value in environ.items() if name.startswith("DYLD_")]
    variables = {name: value for name, value in environ.items() if not name.startswith("DYLD_")}
    if own_temp:
        # zsh keeps here-documents under TMPPREFIX, which does not follow TMPDIR.
        variables |= {"TMPDIR": own_temp, "TMPPREFIX": f"{own_temp}/zsh"}
    # Seatbelt's "localhost" does not match the JVM's IPv4-in-IPv6 addresses.
    java = variables.get("JAVA_TOOL_OPTIONS", "")
    variables["JAVA_TOOL_OPTIONS"] = f"{java} -Djava.net.preferIPv4Stack=true".strip()
    if "=" in argv[0]:  # env would take it for a variable
        argv = ["/bin/sh", "-c", 'exec "$@"', "sh", *argv]
    # env gives the usual 127 and 126 for a program that is missing or cannot be run.
    return [SANDBOX_EXEC, "-p", profile, "/usr/bin/env", "--", *loader, *argv], variables
