"""The supervisor's end of the keeper and of its runners."""

from __future__ import annotations

import marshal
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress

from sandbox_core import log
from sandbox_core.confine.backend import Bounds
from sandbox_core.host.folders import PACKAGE
from sandbox_core.host.linux import channel, syscalls

_PYTHON = (sys.executable, "-I", "-S", "-X", "utf8")
_FIND_PACKAGE = "import sys; sys.path.append(sys.argv[1])\n"
_START = (
    "from {module} import {name}\n"
    "from sandbox_core.confine.linux.keeper import main; main(int(sys.argv[2]), {name})"
)


class ProgramClient:
    """Starts a program of pinfold's that serves `channel.answer`. Thread-safe.

    The Python code `start` finds the numbers of its socket and of `fds` from `sys.argv[2]` on.
    """

    def __init__(self, start: str, fds: Sequence[int] = ()) -> None:
        self._lock = threading.Lock()
        self._control, theirs = socket.socketpair()
        with theirs:
            passed = [theirs.fileno(), *fds]
            self._process = subprocess.Popen(
                [*_PYTHON, "-c", _FIND_PACKAGE + start, PACKAGE.parent, *map(str, passed)],
                stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE,
                pass_fds=passed, env={}, cwd="/", start_new_session=True,
            )  # fmt: skip

    def request(self, *request: object) -> list[int]:
        with self._lock:
            channel.send(self._control, request)
            failure, fds = channel.receive(self._control)
        if failure:
            raise OSError(*failure)
        return fds

    def alive(self) -> bool:
        return self._process.poll() is None

    def close(self) -> None:
        """End it, and log how any of its processes has ended that should not have."""
        with self._lock:
            self._control.close()
        self._process.wait()
        assert self._process.stderr
        with self._process.stderr as reports:
            os.set_blocking(reports.fileno(), False)
            for line in (reports.read() or b"").decode(errors="replace").splitlines():
                if line.startswith("the "):  # Python's own last words could hold anything.
                    log.error("%s", line)


class KeeperClient(ProgramClient):
    """Starts the keeper, and passes on requests to the methods of `Keeper`."""

    def __init__(self, recorder: str) -> None:
        """`recorder` is the full name of the `Recorder` class that the broker is to use."""
        module, _, name = recorder.rpartition(".")
        super().__init__(_START.format(module=module, name=name))

    def close(self) -> None:
        with suppress(OSError):  # It is the keeper itself that has ended.
            self.request("reap")
        super().close()


class OwnNetwork:
    """The network namespace that `keeper` is in. Its maker may bind low ports and add addresses."""

    def __init__(self, keeper: ProgramClient) -> None:
        self._keeper = keeper

    def socket(self, family: int, kind: int, protocol: int = 0) -> socket.socket:
        (fd,) = self._keeper.request("new_socket", int(family), int(kind), int(protocol))
        return socket.socket(fileno=fd)


class RunnerClient:
    def __init__(self, keeper: KeeperClient, all_unix_sockets: bool) -> None:
        self._control = socket.socket(fileno=keeper.request("runner", all_unix_sockets)[0])
        self.is_traced: bool = channel.receive(self._control)[0]
        # A command's own socket can show that the runner has ended before this one does.
        self._lost = threading.Event()
        self._prepared: _NewProcess | None = None
        self._tasks = 0  # This is the last command's limit.

    def prepare(self, view: int) -> None:
        """Fork a process for a command like the last. It soon ends by itself if none comes."""
        self._drop_prepared()
        self._prepared = _NewProcess(view, self._tasks)
        self._prepared.fork(self._control)

    def spawn(
        self,
        argv: Sequence[str],
        environ: Mapping[str, str],
        cwd: str,
        fds: Sequence[int],
        bounds: Bounds,
    ) -> Command:
        """Start a command. `fds` are its view, and then its three streams."""
        view, *streams = fds
        job, self._tasks, file_bytes = bounds
        order = marshal.dumps((list(map(os.fspath, argv)), dict(environ), cwd, job, file_bytes))
        if self._prepared and self._prepared.suits(view, self._tasks):
            with suppress(ConnectionError):  # It has waited too long.
                self._prepared.give(order, streams)
                process, self._prepared = self._prepared, None
                return Command(process.caller, self._lost)
        self._drop_prepared()
        process = _NewProcess(view, self._tasks)
        process.give(order, streams)
        process.fork(self._control)
        return Command(process.caller, self._lost)

    def alive(self) -> bool:
        try:
            self._control.recv(1, socket.MSG_DONTWAIT)  # It speaks only once, so this is its end.
        except BlockingIOError:
            return not self._lost.is_set()
        except OSError:
            pass
        return False

    def close(self) -> None:
        self._drop_prepared()
        self._control.close()

    def _drop_prepared(self) -> None:
        if self._prepared:
            self._prepared.close()
        self._prepared = None


class _NewProcess:
    """A command's process, which can be forked before or after it is given its order."""

    def __init__(self, view: int, tasks: int) -> None:
        self._view, self._namespace, self._tasks = view, os.fstat(view).st_ino, tasks
        self.caller, self._their_caller = socket.socketpair()
        self._orders, self._their_orders = socket.socketpair()

    def suits(self, view: int, tasks: int) -> bool:
        return (os.fstat(view).st_ino, tasks) == (self._namespace, self._tasks)

    def fork(self, runner: socket.socket) -> None:
        with self._their_caller as caller, self._their_orders as orders:
            channel.send(runner, self._tasks, [caller.fileno(), self._view, orders.fileno()])

    def give(self, order: bytes, streams: Sequence[int]) -> None:
        """The order goes in a file, since a job could stop the process in the middle of a read."""
        with self._orders, open(syscalls.memfd_create("pinfold-order"), "wb") as file:
            file.write(order)
            file.flush()
            channel.send(self._orders, len(order), [file.fileno(), *streams])

    def close(self) -> None:
        self._orders.close()
        self.caller.close()


class Command:
    """A running command. The runner takes signals for it on a socket, and sends its status."""

    def __init__(self, runner: socket.socket, lost: threading.Event) -> None:
        self._runner, self._lost = runner, lost
        self._lock = threading.RLock()  # A signal handler may call `signal`.

    def signal(self, number: int) -> None:
        with self._lock, suppress(OSError):  # It has ended, and the socket is closed.
            self._runner.send(bytes([number]))

    def wait(self) -> int:
        try:
            return int(channel.receive(self._runner)[0])
        except OSError:  # The runner was killed. Closing the sandbox ends the command too.
            self._lost.set()
            return -signal.SIGKILL
        finally:
            with self._lock:
                self._runner.close()
