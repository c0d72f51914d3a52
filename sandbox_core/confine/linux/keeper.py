"""The program that acts inside the sandbox's namespaces on the supervisor's behalf.

A process with threads cannot enter a user namespace, so the supervisor cannot do this itself.
The keeper never joins the process namespace: no command can see it.
"""

from __future__ import annotations

import _socket
import fcntl
import os
import resource
from collections.abc import Callable
from contextlib import suppress

from sandbox_core.broker import seccomp
from sandbox_core.broker.caller import PATH_MAX
from sandbox_core.broker.endpoints import SOCKETS
from sandbox_core.broker.lock import BrokerLock
from sandbox_core.broker.loop import BrokerLoop
from sandbox_core.broker.recorder import Recorder
from sandbox_core.broker.tracer import Tracer
from sandbox_core.broker.trial import try_out
from sandbox_core.confine.linux import landlock
from sandbox_core.confine.linux.overlays import Overlays
from sandbox_core.confine.linux.runner import Runner
from sandbox_core.confine.linux.view import Copy, Record, View, attach, copy_of
from sandbox_core.host.linux import channel, rlimits, syscalls
from sandbox_core.host.linux.call_numbers import MACHINE

_MAX_VIEWS = 16
_GONE_OR_FOREIGN = (FileNotFoundError, ProcessLookupError, PermissionError)  # Reading /proc/PID.
_NS_GET_USERNS = 0xB701
_TIOCSPTLCK, _TIOCGPTPEER = 0x40045431, 0x5441


class Keeper:
    """Enters the namespaces that process `init` holds.

    Each public method is a request of the supervisor's, and returns the descriptors to hand over.
    """

    def __init__(self, control: _socket.socket, recorder: type[Recorder], init: int) -> None:
        self._control, self._recorder = control, recorder
        self._views: list[View] = []
        self._copies: dict[str, Copy] = {}
        self._arrivals: _socket.socket | None = None  # Commands send their listeners here.
        self._children: dict[int, str] = {}
        self._ids = os.getuid(), os.getgid()  # The namespaces may number them otherwise.
        self._proc = os.open("/proc", os.O_PATH)
        self._file_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (self._file_limit[1],) * 2)
        names = ("user", "mnt", "net", "ipc", "uts", "pid")
        self._spaces = {name: os.open(f"/proc/{init}/ns/{name}", os.O_RDONLY) for name in names}
        # To mount devpts, bubblewrap makes one user namespace and runs its child in a second.
        owner = fcntl.ioctl(self._spaces["mnt"], _NS_GET_USERNS)
        self._nested = not os.path.sameopenfile(owner, self._spaces["user"])
        syscalls.setns(owner)
        os.close(owner)
        for name in ("net", "ipc", "uts"):
            syscalls.setns(self._spaces[name])
        self._host = self._unshare_mounts()
        self._overlays = Overlays(self._host)
        syscalls.setns(self._spaces["mnt"])
        os.mkdir(SOCKETS)
        _lock_kernel_settings()
        self._dev = syscalls.open_path("/dev")

    def build(self, records: list[Record]) -> list[int]:
        """Make a new view, and return its namespace."""
        syscalls.setns(self._spaces["mnt"])
        own = {path: copy_of(path) for path in ("/dev", "/proc")}
        syscalls.setns(self._host)
        view = View(self._unshare_mounts())
        try:
            view.build(records, own, self._dev)
            view.show(self._copies, self._host)
        except OSError:
            view.close()
            raise
        finally:
            channel.close_all(list(own.values()))
        self._views.append(view)
        if len(self._views) > _MAX_VIEWS:
            self._drop_unused_views()
        return [os.dup(view.namespace)]

    def ensure(self, records: list[Record]) -> list[int]:
        """Add restrictions to every view, so that they reach the jobs that are running."""
        for view in self._views:
            view.ensure(records)
        return []

    def show(self, copies: dict[str, Copy]) -> list[int]:
        self._copies = copies
        for view in self._views:
            view.show(copies, self._host)
        return []

    def add_layer(self, path: str, lowers: list[str], upper: str, work: str) -> list[int]:
        self._overlays.add(path, lowers, upper, work)
        return []

    def remove_layer(self, path: str) -> list[int]:
        self._overlays.remove(path, self._views)
        return []

    def refresh_layers(self) -> list[int]:
        self._overlays.refresh()
        return []

    def retire(self) -> list[int]:
        """Let go of all views but the newest, once no job is left in them."""
        while len(self._views) > 1:
            self._views.pop(0).close()
        return []

    def new_socket(self, family: int, kind: int, protocol: int) -> list[int]:
        return [_socket.socket(family, kind, protocol).detach()]

    def listen(self, name: str) -> list[int]:
        """A listening socket that every command may connect to, and a handle on its file."""
        path, listener = f"{os.path.basename(SOCKETS)}/{name}", _socket.socket(_socket.AF_UNIX)
        with suppress(FileNotFoundError):
            os.unlink(path, dir_fd=self._dev)
        os.fchdir(self._dev)
        try:
            listener.bind(path)
        finally:
            os.chdir("/")
        listener.listen(_socket.SOMAXCONN)
        return [listener.detach(), syscalls.open_path(path, self._dev)]

    def terminal(self) -> list[int]:
        """Both ends of a new pseudo-terminal in the sandbox's own /dev/pts."""
        flags = os.O_RDWR | os.O_NOCTTY | os.O_CLOEXEC
        master = os.open("pts/ptmx", flags, dir_fd=self._dev)
        fcntl.ioctl(master, _TIOCSPTLCK, bytes(4))
        return [master, fcntl.ioctl(master, _TIOCGPTPEER, flags)]

    def runner(self, all_unix_sockets: bool) -> list[int]:
        """Starts a runner, and with a broker its tracer. The runner first says if it is traced."""
        guarded = not all_unix_sockets and landlock.guards_sockets()

        def code(traced: bool) -> bytes:
            machine, brokered = MACHINE, bool(self._arrivals)
            return seccomp.program(machine, guarded or all_unix_sockets, brokered, traced)

        ours, theirs = _socket.socketpair()
        to_tracer, tracers_end = _socket.socketpair()

        def run() -> None:
            for each in (self._control, theirs, tracers_end):
                each.close()
            # No command may be forked before the tracer has spoken, or has given up.
            traced = bool(to_tracer.recv(1))
            channel.send(ours, traced)
            self._run_commands(ours, guarded, code(traced), to_tracer.fileno() if traced else None)

        def trace() -> None:
            syscalls.close_all_but(tracers_end.fileno(), self._proc)
            syscalls.prctl(syscalls.PR_SET_DUMPABLE, 0)
            try:
                tracer = Tracer(runner, code(True), tracers_end, self._proc)
            except OSError:  # This system forbids it, which the runner learns from the silence.
                return
            seccomp.confine_tracer()
            tracers_end.send(b"1")
            tracer.serve()

        runner = self._fork("runner", run)
        if self._arrivals:
            self._fork("tracer", trace)
        for each in (ours, to_tracer, tracers_end):
            each.close()
        return [theirs.detach()]

    def broker(self, lock_file: str, patience: float) -> list[int]:
        """Start the broker, before any runner. If none is allowed, the OSError names "seccomp".

        Returns its two sockets, its pidfd, its lock, and the file that shows its progress.
        """
        try_out(self._proc)
        syscalls.setns(self._host)
        lock, progress = os.open(lock_file, os.O_RDONLY), syscalls.memfd_create("pinfold-progress")
        os.ftruncate(progress, PATH_MAX + 8)
        control, judge, arrivals = (_socket.socketpair() for _ in range(3))
        ours = (control[0], judge[0], arrivals[0])

        def serve() -> None:
            syscalls.close_all_but(*(each.fileno() for each in ours), self._proc, lock, progress)
            syscalls.prctl(syscalls.PR_SET_DUMPABLE, 0)
            turn = BrokerLock(lock, patience)
            BrokerLoop(*ours, self._proc, turn, progress, self._ids, self._recorder()).serve()

        process = syscalls.pidfd_open(self._fork("broker", serve))
        for each in ours:
            each.close()
        self._arrivals = arrivals[1]
        return [control[1].detach(), judge[1].detach(), process, lock, progress]

    def reap(self) -> list[int]:
        """Say, on the standard error, which of the keeper's children a signal has ended."""
        for pid, name in [*self._children.items()]:
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                del self._children[pid]
                if os.WIFSIGNALED(status):
                    os.write(2, f"the {name} was ended by signal {os.WTERMSIG(status)}\n".encode())
        return []

    def _fork(self, name: str, work: Callable[[], None]) -> int:
        if (pid := os.fork()) == 0:
            try:
                work()
            except ConnectionError:  # The supervisor has gone, which is how each of them ends.
                pass
            except BaseException as error:
                _report_crash(name, error)
            finally:
                os._exit(0)
        self._children[pid] = name
        return pid

    def _run_commands(
        self, control: _socket.socket, guarded: bool, code: bytes, tracer: int | None
    ) -> None:
        for view in self._views:
            view.close()
        syscalls.setns(self._host)
        syscalls.setns(self._spaces["pid"])
        resource.setrlimit(resource.RLIMIT_NOFILE, self._file_limit)
        rlimits.volunteer_for_oom_kill(self._proc)
        # Until it runs the command, a child shares the sandbox's processes but not its limits.
        syscalls.prctl(syscalls.PR_SET_DUMPABLE, 0)
        syscalls.prctl(syscalls.PR_SET_NO_NEW_PRIVS, 1)
        if guarded:
            sockets = syscalls.open_path(os.path.basename(SOCKETS), self._dev)
            landlock.restrict(syscalls.open_path("/"), sockets)
        user = self._spaces["user"] if self._nested else None
        Runner(control, user, code, self._arrivals, tracer).serve()

    def _drop_unused_views(self) -> None:
        """Close the old views that no process is in, so that a long job does not keep them all."""
        used = _mount_namespaces() | _mount_namespaces()  # A fork can escape one listing.
        for view in self._views[: -_MAX_VIEWS // 2]:
            if os.fstat(view.namespace).st_ino not in used:
                self._views.remove(view)
                view.close()

    def _unshare_mounts(self) -> int:
        syscalls.call("unshare", syscalls.CLONE_NEWNS)
        return os.open("self/ns/mnt", os.O_RDONLY, dir_fd=self._proc)


def _mount_namespaces() -> set[int]:
    """Those that the sandbox's threads are in. /proc is the sandbox's own when this is called."""
    found = set()
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(*_GONE_OR_FOREIGN):
            for task in os.listdir(f"/proc/{pid}/task"):
                with suppress(*_GONE_OR_FOREIGN):
                    found.add(os.stat(f"/proc/{pid}/task/{task}/ns/mnt").st_ino)
    return found


def _lock_kernel_settings() -> None:
    """Make /proc's settings read-only.

    Root needs no capability to write them, and core_pattern names a program for the host to run.
    """
    for entry in os.scandir("/proc"):
        if entry.name.isdecimal() or entry.is_symlink():
            continue
        if entry.is_dir() or entry.stat().st_mode & 0o222:
            attach(copy_of(entry.path), entry.path, syscalls.MOUNT_ATTR_RDONLY)


def _report_crash(name: str, error: BaseException) -> None:
    """The supervisor logs the line. It leaves out the error's text, which could hold a secret."""
    places, trace = [], error.__traceback__
    while trace:
        places.append(f"{os.path.basename(trace.tb_frame.f_code.co_filename)}:{trace.tb_lineno}")
        trace = trace.tb_next
    kind = f"{type(error).__name__} {getattr(error, 'errno', None) or ''}".rstrip()
    os.write(2, f"the {name} has crashed: {kind} at {' > '.join(places)}\n".encode())


def main(fd: int, recorder: type[Recorder]) -> None:
    import warnings  # noqa: F401  os.execvpe imports it, and a view may hide the library

    control = _socket.socket(fileno=fd)
    keeper = None

    def carry_out(name: str, *arguments: int) -> list[int]:
        nonlocal keeper
        if name == "enter":
            keeper = Keeper(control, recorder, *arguments)
            return []
        return getattr(keeper, name)(*arguments) if keeper else []

    try:
        channel.answer(control, carry_out)
    except BaseException as error:
        _report_crash("keeper", error)
    os._exit(0)
