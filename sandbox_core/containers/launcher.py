"""The program that makes the engine's namespaces, and acts in them on the supervisor's behalf.

They lie beside the sandbox's own, so the sandbox needs no subordinate ids, and no restart when
containers are turned on. Like the keeper, the launcher is in no process namespace of theirs.

    launcher ─ outer init ─ inner init ─ dockerd ─ containers

The outer init builds the root, and then enters a nested user namespace. That locks the mounts, so
not even a privileged container can look beneath one, or make it writable.
"""

from __future__ import annotations

import _socket
import fcntl
import os
import resource
import select
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from sandbox_core.broker import seccomp
from sandbox_core.containers import rootlesskit
from sandbox_core.containers.namespaces import enter_user_namespace
from sandbox_core.containers.requirements import IDS
from sandbox_core.containers.root import Root, show_inner_namespaces
from sandbox_core.host.linux import channel, rlimits, syscalls
from sandbox_core.host.linux.syscalls import CLONE_NEWNS, PR_SET_DUMPABLE

GRACE_SECONDS = 3  # Containers have this long to end by themselves, as a database wants to.
_NEWUTS, _NEWIPC, _NEWUSER, _NEWPID, _NEWNET = (1 << bit for bit in range(26, 31))
_PR_SET_PDEATHSIG = 1
_LISTENER = 3  # This is where socket activation has it. See sd_listen_fds(3).


class Launcher:
    """Each public method is a request of the supervisor's, and returns descriptors to hand over.

    They come in this order. `listener` is the engine's socket, and `output` takes its messages.
    """

    def __init__(self, listener: int, output: int) -> None:
        self._listener, self._output = listener, output
        self._init = -1
        for fd in (listener, output):
            os.set_inheritable(fd, False)

    def mount(self, bubblewrap: str, store: str, lock: str, direct: list[str]) -> list[int]:
        """Returns the descriptor that the file server has to serve."""
        # It is held until the last process has gone, which may be after the session has.
        fcntl.flock(os.open(lock, os.O_RDONLY | os.O_CREAT, 0o600), fcntl.LOCK_EX)
        enter_user_namespace(bubblewrap)
        syscalls.call("unshare", CLONE_NEWNS)
        syscalls.mount_setattr(syscalls.open_path("/"), propagation=syscalls.MS_PRIVATE)
        self._root = Root(store, direct)
        return [self._root.device]

    def build(
        self,
        own_files: dict[str, bytes],
        argv: list[str],
        environ: dict[str, str],
        bounds: tuple[int, int, int],
    ) -> list[int]:
        """Returns the outer init's pidfd, and the engine's process and network namespaces."""
        self._to_init, theirs = _socket.socketpair()
        syscalls.call("unshare", _NEWPID)
        pid = _fork(lambda: self._be_init(theirs, own_files, argv, environ, bounds))
        self._init = syscalls.pidfd_open(pid)
        theirs.close()
        if not self._to_init.recv(1):
            raise OSError(0, "its root could not be built")
        for kind in ("uid", "gid"):
            with open(f"/proc/{pid}/{kind}_map", "w") as ids:
                ids.write(f"0 0 {IDS}")
        spaces = [os.open(f"/proc/{pid}/ns/{name}", os.O_RDONLY) for name in ("pid", "net")]
        syscalls.setns(spaces[1])
        return [os.dup(self._init), *spaces]

    def new_socket(self, family: int, kind: int, protocol: int) -> list[int]:
        return [_socket.socket(family, kind, protocol).detach()]

    def start(self) -> list[int]:
        self._to_init.send(b"1")
        return []

    def end(self) -> None:
        """Ask the engine to end, and return once every process of it has gone."""
        if self._init >= 0:
            for number, seconds in ((signal.SIGTERM, GRACE_SECONDS), (signal.SIGKILL, None)):
                with suppress(ProcessLookupError):
                    syscalls.syscall("pidfd_send_signal", self._init, number, 0, 0)
                select.select([self._init], [], [], seconds)
            os.wait()

    def _be_init(
        self,
        launcher: _socket.socket,
        own_files: dict[str, bytes],
        argv: list[str],
        environ: dict[str, str],
        bounds: tuple[int, int, int],
    ) -> None:
        """Take every step of the engine's confinement, in order."""
        for number in (1, 2):
            os.dup2(self._output, number)
        os.setsid()
        os.umask(0o022)
        rlimits.impose(*bounds)
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]  # Docker's own service has as many.
        resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))
        rlimits.volunteer_for_oom_kill(syscalls.open_path("/proc"))
        os.setgid(0)
        os.setuid(0)
        syscalls.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # A change of user would clear it.
        syscalls.call("unshare", CLONE_NEWNS)
        self._root.enter(own_files)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        syscalls.close_all_but(launcher.fileno(), self._listener)
        syscalls.call("unshare", _NEWUSER | CLONE_NEWNS | _NEWNET | _NEWIPC | _NEWUTS | _NEWPID)
        syscalls.prctl(PR_SET_DUMPABLE, 1)  # The launcher can then write its maps of ids.
        launcher.send(b"1")
        if not launcher.recv(1):
            return
        launcher.close()
        syscalls.prctl(PR_SET_DUMPABLE, 0)
        seccomp.install(seccomp.engine_program())

        def be_inner_init() -> None:
            show_inner_namespaces()
            with rootlesskit.listen() as api:
                _fork(lambda: rootlesskit.serve(api))
            _wait_for(_fork(lambda: self._run(argv, environ)))

        _wait_for(_fork(be_inner_init))

    def _run(self, argv: list[str], environ: dict[str, str]) -> None:
        os.dup2(self._listener, _LISTENER)
        os.set_inheritable(_LISTENER, True)
        syscalls.close_all_but(_LISTENER)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these.
            signal.signal(number, signal.SIG_DFL)
        os.execve(argv[0], argv, {**environ, "LISTEN_FDS": "1", "LISTEN_PID": str(os.getpid())})


def _fork(work: Callable[[], None]) -> int:
    if (pid := os.fork()) == 0:
        try:
            work()
        except BaseException as error:
            os.write(2, os.fsencode(f"{error}\n"))
        finally:
            os._exit(1)
    return pid


def _wait_for(child: int) -> NoReturn:
    """Act as an init: pass SIGTERM on, reap orphans, and end with the child."""
    signal.signal(signal.SIGTERM, lambda number, _: os.kill(child, number))
    while os.wait()[0] != child:
        pass
    os._exit(0)


def main(control: int, listener: int, output: int) -> None:
    launcher = Launcher(listener, output)
    try:
        channel.answer(
            _socket.socket(fileno=control), lambda name, *given: getattr(launcher, name)(*given)
        )
    finally:
        launcher.end()
