"""The supervisor's end of the keeper and of its runners."""

from __future__ import annotations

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
from sandbox_core.host.linux import channel

_PYTHON = (sys.executable, "-I", "-S", "-X", "utf8")
_START = (
    "import sys; sys.path.append(sys.argv[1])\n"
    "from {module} import {name}\n"
    "from sandbox_core.confine.linux.keeper import main; main(int(sys.argv[2]), {name})"
)


class KeeperClient:
    """Starts the keeper, and passes on requests to the methods of `Keeper`. Thread-safe."""

    def __init__(self, recorder: str) -> None:
        """`recorder` is the full name of the `Recorder` class that the broker is to use."""
        module, _, name = recorder.rpartition(".")
        start = _START.format(module=module, name=name)
        self._lock = threading.Lock()
        self._control, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [*_PYTHON, "-c", start, PACKAGE.parent, str(theirs.fileno())],
                stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE,
                pass_fds=[theirs.fileno()], env={}, cwd="/", start_new_session=True,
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
        """End the keeper, and log how any of its processes has ended that should not have."""
        with suppress(OSError):  # It is the keeper itself that has ended.
            self.request("reap")
        with self._lock:
            self._control.close()
        self._process.wait()
        assert self._process.stderr
        with self._process.stderr as reports:
            os.set_blocking(reports.fileno(), False)
            for line in (reports.read() or b"").decode(errors="replace").splitlines():
                if line.startswith("the "):  # Python's own last words could hold anything.
                    log.error("%s", line)


class OwnNetwork:
    """The sandbox's network namespace. Its maker may bind low ports and add addresses there."""

    def __init__(self, keeper: KeeperClient) -> None:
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

    def spawn(
        self,
        argv: Sequence[str],
        environ: Mapping[str, str],
        cwd: str,
        fds: Sequence[int],
        bounds: Bounds,
    ) -> Command:
        """Start a command. `fds` are its view, and then its three streams."""
        ours, theirs = socket.socketpair()
        with theirs:
            request = (list(map(os.fspath, argv)), dict(environ), cwd, tuple(bounds))
            channel.send(self._control, request, [theirs.fileno(), *fds])
        return Command(ours, self._lost)

    def alive(self) -> bool:
        try:
            self._control.recv(1, socket.MSG_DONTWAIT)  # It speaks only once, so this is its end.
        except BlockingIOError:
            return not self._lost.is_set()
        except OSError:
            pass
        return False

    def close(self) -> None:
        self._control.close()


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
