"""Forks each command into the sandbox, and reports how it ended.

The runner stays outside the process namespace, where no command can signal it. Commands inherit
its one Landlock domain, which is what lets them reach each other's Unix sockets.

A process is forked and enters its view before it is given its command, so that this can be done
while Claude Code is still on its way from the gate to the entry.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import fcntl
import marshal
import os
import select
import time
from contextlib import closing, suppress

from sandbox_core.broker import seccomp
from sandbox_core.broker.verdicts import CALL_VARIABLE
from sandbox_core.host.linux import channel, rlimits, syscalls

_TIOCSCTTY = 0x540E
_FORK_TRIES, _FORK_PAUSE_SECONDS = 100, 0.05
_ORDER_MILLISECONDS = 500  # A process that was forked ahead waits this long for its command.

# These are the arguments, the variables, the folder, the job and the limit on a file's size.
Order = tuple[list[str], dict[str, str], str, int, int]


class Runner:
    """Takes requests for commands on `control`, and confines each with the filter `code`.

    `user` is the user namespace for commands, if it is not the one that the runner is in.

    Each command hands its listener and its view to `broker`, if there is one, with the way to
    its `tracer`, if there is one.
    """

    def __init__(
        self,
        control: _socket.socket,
        user: int | None,
        code: bytes,
        broker: _socket.socket | None,
        tracer: int | None,
    ) -> None:
        self._broker, self._tracer = broker, tracer
        self._control = control
        self._user = user
        self._code = code
        # The kernel counts init too, and pinfold's other processes if they share the namespace.
        self._own_tasks = 7 if user is None else 1
        self._most_tasks = 0  # The limit that the last command was given.
        handlers = {number: _signal.getsignal(number) for number in _signal.valid_signals()}
        self._caught = [number for number in handlers if handlers[number] != _signal.SIG_DFL]
        self._poll = select.poll()
        # Each command's socket to the supervisor and its pid, by that socket and by its pidfd.
        self._callers: dict[int, tuple[_socket.socket, int]] = {}
        self._children: dict[int, tuple[_socket.socket, int]] = {}

    def serve(self) -> None:
        self._poll.register(self._control, select.POLLIN)
        while True:
            # One event a round: handling it can close a descriptor that the next one names.
            fd, _ = self._poll.poll()[0]
            if fd in self._children:
                self._report(fd)
            elif fd in self._callers:
                self._forward_signal(fd)
            else:
                self._fork(*channel.receive(self._control))

    def _fork(self, tasks: int, fds: list[int]) -> None:
        caller = _socket.socket(fileno=fds[0])
        try:
            pid = _fork_patiently()
        except OSError:  # The sandbox's init is gone, or no process is to be had.
            caller.close()
        else:
            if pid == 0:
                self._become(tasks, view=fds[1], orders=fds[2])
            self._most_tasks = tasks
            pidfd = syscalls.pidfd_open(pid)
            self._children[pidfd] = self._callers[fds[0]] = (caller, pid)
            self._poll.register(pidfd, select.POLLIN)
            self._poll.register(caller, select.POLLIN)
        channel.close_all(fds[1:])

    def _become(self, tasks: int, view: int, orders: int) -> None:
        """In the forked child, take every step of confinement in order, and run the command."""
        status, step = 126, "confine the command"
        try:
            try:
                os.setsid()
                if tasks and tasks != self._most_tasks:
                    rlimits.cap_process_numbers(tasks + self._own_tasks)
                syscalls.setns(view)
                if self._user is not None:
                    syscalls.setns(self._user)
                syscalls.drop_capabilities()
                for number in self._caught:
                    _signal.signal(number, _signal.SIG_DFL)
            finally:  # An error too needs the command's streams.
                argv, environ, cwd, job, file_bytes = _take_order(orders)
            rlimits.impose(job, tasks and tasks + self._own_tasks, file_bytes)
            for number in filter(os.isatty, range(3)):
                with suppress(OSError):  # Another session has it, or it has been hung up.
                    fcntl.ioctl(number, _TIOCSCTTY, 0)
            step = f"enter {cwd!r}"
            os.chdir(cwd)
            step = "confine the command"
            if self._broker:
                handles = [seccomp.install_with_listener(self._code), view]
                handles += [] if self._tracer is None else [self._tracer]
                call = environ.pop(CALL_VARIABLE, None)
                # It is short enough to go in one piece, so commands can share the socket.
                channel.send(self._broker, call, handles)
            else:
                seccomp.install(self._code)
            syscalls.close_all_but()
            status, step = 127, f"run {argv[0]!r}"
            os.execvpe(argv[0], argv, environ)
        except (OSError, ValueError) as error:
            status = status if isinstance(error, FileNotFoundError) else 126
            cause = getattr(error, "strerror", error)
            os.write(2, os.fsencode(f"pinfold: could not {step}: {cause}\n"))
        finally:
            os._exit(status)

    def _forward_signal(self, fd: int) -> None:
        caller, pid = self._callers[fd]
        try:
            number = caller.recv(1)[0]
        except (IndexError, OSError):  # Nobody waits for the command any more.
            number = _signal.SIGKILL
            self._forget(fd)
        # Claude Code stops a command's descendants too, though they left its process group.
        ending = number in (_signal.SIGTERM, _signal.SIGKILL)
        for target in {-pid, *_strays(pid, pid, descend=ending)}:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(target, number)

    def _report(self, pidfd: int) -> None:
        caller, pid = self._children.pop(pidfd)
        self._poll.unregister(pidfd)
        os.close(pidfd)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        self._forget(caller.fileno())
        with closing(caller), suppress(ConnectionError):
            channel.send(caller, status)

    def _forget(self, fd: int) -> None:
        if self._callers.pop(fd, None):
            self._poll.unregister(fd)


def _take_order(fd: int) -> Order:
    """Wait for the command, and take over its streams. If none comes, the process ends."""
    waiting = select.poll()
    waiting.register(fd, select.POLLIN)
    waiting.poll(_ORDER_MILLISECONDS)
    orders = _socket.socket(fileno=fd)
    orders.shutdown(_socket.SHUT_RD)  # An order has either been sent by now, or fails to be.
    try:
        size, (order, *streams) = channel.receive(orders)
    except ConnectionError:
        os._exit(0)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    taken: Order = marshal.loads(os.pread(order, size, 0))
    return taken


def _fork_patiently() -> int:
    """A fork bomb may have taken the last process number. The supervisor is about to kill it."""
    for _ in range(_FORK_TRIES):
        with suppress(BlockingIOError):
            return os.fork()
        time.sleep(_FORK_PAUSE_SECONDS)
    return os.fork()


def _strays(pid: int, group: int, descend: bool) -> list[int]:
    """Those of `pid` and its descendants that a signal to `group` would miss."""
    found, pending = [], [pid]
    for process in pending:
        with suppress(OSError):  # It has ended meanwhile.
            if os.getpgid(process) != group:
                found.append(process)
            for task in os.listdir(f"/proc/{process}/task") if descend else ():
                with open(f"/proc/{process}/task/{task}/children", "rb") as children:
                    pending += map(int, children.read().split())
    return found
