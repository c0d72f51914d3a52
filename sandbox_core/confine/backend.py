"""What every backend offers, as protocols that the Linux and macOS backends implement."""

from __future__ import annotations

import socket
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from sandbox_core.broker.operations import Operation
from sandbox_core.broker.verdicts import Verdict
from sandbox_core.confine.plan import Plan
from sandbox_core.policy.decision import PinfoldError

# `Sandbox.limits` may return these two, and they also explain a command's failure.
NO_DATAGRAM_SOCKETS = (
    "This kernel has no Landlock right for Unix sockets, so the broker connects them, and commands "
    "can make no datagram Unix socket. Linux 7.1 has the right. "
    "sandbox.network.allowAllUnixSockets lifts the limit, but opens all of the host's sockets."
)
NO_UNIX_SOCKETS = (
    "This kernel has no Landlock right for Unix sockets and the broker is off, so commands can "
    "make none: allowUnixSockets has no effect, and tsx, ssh-agent, Chromium and Python's "
    "multiprocessing managers fail. `pinfold doctor` says why the broker is off. "
    "sandbox.network.allowAllUnixSockets lifts the limit, but opens all of the host's sockets."
)


class Unavailable(PinfoldError):
    """The sandbox cannot start on this machine. The message holds the cause and the fix."""


class Process(Protocol):
    def signal(self, number: int) -> None:
        """Signal the command and its children. Does nothing once it has ended."""

    def wait(self) -> int:
        """Wait, and return the exit status or the negated number of the signal that ended it."""


class Bounds(NamedTuple):
    """The limits that a command starts with, and that its children inherit. 0 means none."""

    job: int = 0  # By this number, a `ProcessTable` tells the command's processes from others.
    tasks: int = 0  # with this many processes and threads in the sandbox, it can start no more
    file_bytes: int = 0


UNBOUNDED = Bounds()


class Member(NamedTuple):
    """A process in a sandbox, by the host's numbers."""

    pid: int
    job: int
    group: int
    tasks: int


class Usage(NamedTuple):
    commands: dict[int, str]  # by process
    memory: int  # in bytes
    ports: list[int]  # on which they listen for TCP


class ProcessTable(Protocol):
    """A sandbox's processes, seen from outside. It needs nothing of the sandbox's own programs."""

    countable: bool  # whether `scan` gives every process and thread
    capped: bool  # whether the kernel holds commands to `Bounds.tasks`

    def address(self) -> Any:
        """Return JSON from which `platforms.process_table` opens it in another process."""

    def scan(self) -> list[Member]: ...

    def memory(self, member: Member, exact: bool = False) -> int:
        """Return its bytes. Unless `exact`, which is slow, shared pages count for each user."""

    def usage(self, members: Sequence[Member]) -> Usage: ...

    def signal(self, member: Member, number: int, group: bool = False) -> bool:
        """Signal it, or with `group` its process group. Return whether it was still there."""


class Network(Protocol):
    """The sandbox's own network, which has only `lo`. Any thread may use it."""

    def socket(self, family: int, kind: int, protocol: int = 0) -> socket.socket:
        """Make a socket in that network. Whoever holds it has all rights there."""


class Copy(NamedTuple):
    """A file or folder that commands see, and write, in place of a protected one."""

    source: str
    device: int
    inode: int


class Judge(Protocol):
    def __call__(self, operation: Operation, content: int = -1) -> Verdict:
        """Called on a thread of its own, while the command waits."""

    def explain(self, path: str, error: int, action: str, reason: str, rule: str, fix: str) -> None:
        """Tell of a call that the broker has refused by itself. With no `error`, it is never
        left out as one that has been told before."""


class Broker(Protocol):
    def alive(self) -> bool:
        """Once it is not, every trapped call fails."""

    def check(self) -> None:
        """Raises PinfoldError if it has ended, or hangs. Call it often while commands run."""

    def show(self, copies: Mapping[str, Copy]) -> None:
        """Show every command these copies, by real path, and no others. The judge may call it."""

    def flush(self) -> None:
        """Have the judge see all that commands have written to drafts so far."""

    def record(self, store: str, roots: Mapping[str, int], limit: int) -> None:
        """Keep journals in `store`, each with `limit` bytes of copies, for what is in `roots`."""

    def renew(self, old: str, new: str) -> None:
        """Record the further changes of the job that `old` describes as those of the call `new`."""

    def tally(self) -> int:
        """Close the journals of what has ended. Returns how many calls could not be recorded."""


class Sandbox(Protocol):
    """One session's sandbox. Only `Process`, `Network` and `ProcessTable` are for other threads."""

    def start(self) -> Network | None:
        """Start it, and return its own network, or None if it has none. Raises Unavailable."""

    def start_broker(self, judge: Judge, turn: str) -> Broker:
        """Straight after `start`. Brokers with the same file `turn` make one call at a time.

        Raises Unavailable with the cause, and any fix. The sandbox can then work without one.
        """

    def alive(self) -> bool:
        """Whether it still runs. One that was killed must be closed and replaced."""

    def apply(self, plan: Plan) -> None:
        """Hold the next commands to `plan`. Called before each one, so cheap if it is the same."""

    def tighten(self, plan: Plan) -> None:
        """Add the denials of `plan` to running commands, where the backend can."""

    def layered(self) -> frozenset[str]:
        """Return the paths of those of the plan's layers that could be mounted."""

    def terminal(self) -> tuple[int, int]:
        """Both ends of a new pseudo-terminal that commands can use."""

    def prepare(self) -> None:
        """Begin what `spawn` would, while nothing runs. For a moment it may then count as busy."""

    def spawn(
        self,
        argv: Sequence[str],
        environ: Mapping[str, str],
        cwd: str,
        fds: Sequence[int],
        bounds: Bounds = UNBOUNDED,
    ) -> Process:
        """Run `argv`, found on the PATH of `environ`, in a new session; 127 if there is none.

        `fds` become 0, 1 and 2, and stay the caller's. A terminal among them that no session
        controls becomes the command's.
        """

    def processes(self) -> ProcessTable:
        """Return the table of the started sandbox's processes."""

    def busy(self) -> bool:
        """Whether any command, or any job that one left behind, still runs."""

    def limits(self) -> list[str]:
        """Describe what this machine cannot enforce or offer, for `doctor`."""

    def close(self) -> None:
        """End every sandboxed process. They also end if this process is killed."""
