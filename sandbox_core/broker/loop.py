"""The broker's loop. It makes one call at a time, so no rename can come between check and call."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import errno
import mmap
import os
import select
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from sandbox_core.broker import seccomp
from sandbox_core.broker.attributes import Attributes
from sandbox_core.broker.caller import (
    PATH_MAX,
    Caller,
    Opened,
    WouldBlock,
    enter,
    signed,
)
from sandbox_core.broker.connections import Connections
from sandbox_core.broker.endpoints import Endpoints
from sandbox_core.broker.hard_links import HardLinks
from sandbox_core.broker.interruptions import InterruptibleCaller
from sandbox_core.broker.judging import AskAgain, Judging
from sandbox_core.broker.listener import (
    ARCHITECTURE,
    ARGUMENTS,
    ID,
    NUMBER,
    THREAD,
    Listener,
    Notification,
)
from sandbox_core.broker.lock import BrokerLock
from sandbox_core.broker.names import Names
from sandbox_core.broker.opening import Opening, ReaderWaits
from sandbox_core.broker.recorder import Recorder
from sandbox_core.broker.tracer import TracerClient
from sandbox_core.host.linux import channel, ptrace, syscalls
from sandbox_core.host.linux.call_numbers import HERE, MACHINE, MACHINES
from sandbox_core.host.linux.syscalls import AT_FDCWD, AT_REMOVEDIR, AT_SYMLINK_NOFOLLOW

_RETRY_MS = 4
_CREAT = os.O_CREAT | os.O_WRONLY | os.O_TRUNC
# These need no lock, or take it once they know that they change a file. So `cd`, `2>/dev/null`
# and the network go on working while another process has it.
_LOCK_LATER = ("open", "openat", "creat", "openat2", "bind", "connect", "ioctl", "chdir", "ptrace")

_PTRACE = HERE.get("ptrace")
_LET_THROUGH = (HERE.get("chdir"), _PTRACE)

Handler = Callable[..., Opened | None]


def _handlers(
    files: Opening, names: Names, attributes: Attributes, connections: Connections
) -> dict[str, Handler]:
    """What to do for each call, given its six arguments."""
    here, itself, at, opened = AT_FDCWD, AT_SYMLINK_NOFOLLOW, attributes.at, attributes.opened
    return {
        "open": lambda *a: files.open(here, a[0], a[1], a[2]),
        "openat": lambda *a: files.open(signed(a[0]), a[1], a[2], a[3]),
        "creat": lambda *a: files.open(here, a[0], _CREAT, a[1]),
        "openat2": lambda *a: files.openat2(signed(a[0]), a[1], a[2], a[3]),
        "truncate": lambda *a: files.truncate(a[0], a[1]),
        "mkdir": lambda *a: names.mkdir(here, a[0], a[1]),
        "mkdirat": lambda *a: names.mkdir(signed(a[0]), a[1], a[2]),
        "mknod": lambda *a: names.mknod(here, a[0], a[1], a[2]),
        "mknodat": lambda *a: names.mknod(signed(a[0]), a[1], a[2], a[3]),
        "symlink": lambda *a: names.symlink(a[0], here, a[1]),
        "symlinkat": lambda *a: names.symlink(a[0], signed(a[1]), a[2]),
        "unlink": lambda *a: names.unlink(here, a[0], 0),
        "rmdir": lambda *a: names.unlink(here, a[0], AT_REMOVEDIR),
        "unlinkat": lambda *a: names.unlink(signed(a[0]), a[1], signed(a[2])),
        "link": lambda *a: names.link(here, a[0], here, a[1], 0),
        "linkat": lambda *a: names.link(signed(a[0]), a[1], signed(a[2]), a[3], signed(a[4])),
        "rename": lambda *a: names.rename(here, a[0], here, a[1], 0),
        "renameat": lambda *a: names.rename(signed(a[0]), a[1], signed(a[2]), a[3], 0),
        "renameat2": lambda *a: names.rename(signed(a[0]), a[1], signed(a[2]), a[3], a[4]),
        "bind": lambda *a: names.bind(signed(a[0]), a[1], signed(a[2])),
        "chdir": lambda *a: names.enter(a[0]),
        "chmod": lambda *a: attributes.chmod(at(here, a[0]), a[1]),
        "fchmod": lambda *a: attributes.chmod(opened(a[0]), a[1]),
        "fchmodat": lambda *a: attributes.chmod(at(signed(a[0]), a[1]), a[2]),
        "fchmodat2": lambda *a: attributes.chmod(at(signed(a[0]), a[1], signed(a[3])), a[2]),
        "chown": lambda *a: attributes.chown(at(here, a[0]), a[1], a[2]),
        "lchown": lambda *a: attributes.chown(at(here, a[0], itself), a[1], a[2]),
        "fchown": lambda *a: attributes.chown(opened(a[0]), a[1], a[2]),
        "fchownat": lambda *a: attributes.chown(at(signed(a[0]), a[1], signed(a[4])), a[2], a[3]),
        "setxattr": lambda *a: attributes.setxattr(at(here, a[0]), *a[1:5]),
        "lsetxattr": lambda *a: attributes.setxattr(at(here, a[0], itself), *a[1:5]),
        "fsetxattr": lambda *a: attributes.setxattr(opened(a[0]), *a[1:5]),
        "removexattr": lambda *a: attributes.removexattr(at(here, a[0]), a[1]),
        "lremovexattr": lambda *a: attributes.removexattr(at(here, a[0], itself), a[1]),
        "fremovexattr": lambda *a: attributes.removexattr(opened(a[0]), a[1]),
        "ioctl": lambda *a: attributes.ioctl(a[0], a[1], a[2]),
        "connect": lambda *a: connections.connect(signed(a[0]), a[1], signed(a[2])),
    }


class BrokerLoop:
    """Serves every command of one sandbox.

    The supervisor gives orders on `control`, and answers questions on `judge`. Each new command
    sends its listener to `arrivals`. `proc` is the host's /proc, and `ids` are the user's own.
    `progress` is a file in memory through which the supervisor sees a broker that hangs: it holds
    the path that was read last, and then a number for this round of the loop, or 0 while it waits.
    """

    def __init__(
        self,
        control: _socket.socket,
        judge: _socket.socket,
        arrivals: _socket.socket,
        proc: int,
        lock: BrokerLock,
        progress: int,
        ids: tuple[int, int],
        recorder: Recorder,
    ) -> None:
        self._control, self._arrivals, self._lock = control, arrivals, lock
        shared = memoryview(mmap.mmap(progress, 0))
        self._round = shared[PATH_MAX:].cast("Q")
        kind = Caller if seccomp.waits_killably() else InterruptibleCaller
        caller = self._caller = kind(proc, shared[:PATH_MAX])
        judging = self._judging = Judging(caller, judge, lock, recorder.holding)
        recorder.request = judging.request
        self._recorder, self._hard_links = recorder, HardLinks(caller, judging)
        endpoints = Endpoints(caller, judging)
        parts = (caller, judging, self._recorder, endpoints, self._hard_links)
        files = Opening(*parts)
        handlers = _handlers(
            files, Names(*parts, files), Attributes(*parts, ids), Connections(caller, endpoints)
        )
        self._drafts = files.drafts
        self._handlers = {HERE[name]: each for name, each in handlers.items() if name in HERE}
        self._lock_later = {HERE.get(name) for name in _LOCK_LATER}
        self._architecture = MACHINES[MACHINE][0]
        self._listeners: dict[int, Listener] = {}
        self._commands: dict[Listener, object] = {}
        self._inside = 0  # The view that this process is in, which keeps its number from reuse.
        self._received: deque[tuple[Listener, Notification]] = deque()
        self._blocked: list[tuple[Listener, Notification, WouldBlock]] = []
        self._poll = select.poll()
        self._poll.register(control, select.POLLIN)
        self._poll.register(arrivals, select.POLLIN)

    def serve(self) -> None:
        """Ends with ConnectionError, when the supervisor has gone."""
        seccomp.confine_broker()
        try:
            self._serve()
        finally:
            self._recorder.release_all()

    def _serve(self) -> None:
        control, received, drafts = self._control.fileno(), self._received, self._drafts
        recorder, rounds = self._recorder, 0
        while True:
            wait: float | None = None
            if received:
                wait = 0
            elif self._blocked or drafts.open:
                wait = _RETRY_MS
            elif recorder.due:
                wait = max(recorder.due - time.monotonic(), 0) * 1000
            self._round[0] = 0
            events = self._poll.poll(wait)
            self._round[0] = rounds = rounds + 1
            for fd, event in events:
                if fd in self._listeners:
                    self._receive(fd, event)
                elif fd == control:
                    self._obey(*channel.receive(self._control))
                    break  # It may have closed a listener that the next event names.
                else:
                    self._admit()
            if recorder.due and time.monotonic() >= recorder.due:
                recorder.settle(drafts.open.values())
            if drafts.open:
                self._settle_drafts(False)
            if received:
                self._carry_out(*received.popleft())
            if self._blocked:
                self._retry()

    def _obey(self, message: tuple[object, ...], fds: list[int]) -> None:
        """Each order is described at the method of `backend.Broker` that gives it."""
        order, arguments, reply = message[0], message[1:], None
        if order == "screen":
            self._judging.follow(arguments)  # type: ignore[arg-type]
        elif order == "record":
            self._recorder.configure(*arguments, *fds)  # type: ignore[arg-type]
        elif order == "renew":
            for listener, call in self._commands.items():
                self._commands[listener] = self._recorder.renew(call, *map(str, arguments))
        elif order == "tally":
            for fd, event in self._poll.poll(0):
                if fd in self._listeners:
                    self._receive(fd, event)
            reply = self._recorder.take_failures()
        else:
            self._settle_drafts(True)
        channel.send(self._control, reply)

    def _admit(self) -> None:
        description, fds = channel.receive(self._arrivals)
        listener = self._listeners[fds[0]] = Listener(*fds)
        self._commands[listener] = self._recorder.admit(description)
        self._hard_links.expect_new_names()
        self._poll.register(listener.fd, select.POLLIN)

    def _receive(self, fd: int, event: int) -> None:
        listener = self._listeners[fd]
        if event & select.POLLIN:
            if call := listener.receive():
                self._received.append((listener, call))
        elif event & select.POLLHUP:  # The command and all that it started have ended.
            self._poll.unregister(fd)
            for blocked in [each for each in self._blocked if each[0] is listener]:
                self._blocked.remove(blocked)
                blocked[2].abandon()
            for received in [each for each in self._received if each[0] is listener]:
                self._received.remove(received)
            self._caller.forget(listener)
            self._recorder.release(self._commands.pop(listener))
            self._listeners.pop(fd).close()

    def _carry_out(
        self, listener: Listener, call: Notification, wait: WouldBlock | None = None
    ) -> None:
        """Make a call and answer it, or set it aside. `wait` is why it was set aside before."""
        caller, opened, error = self._caller, None, 0
        if not caller.begin(listener, call):
            return
        if listener.view_number != self._inside:
            enter(listener.view)
            self._inside = listener.view_number
        self._recorder.call = self._commands[listener]
        self._judging.be_patient(isinstance(wait, AskAgain))
        try:
            opened = wait.opened() if isinstance(wait, ReaderWaits) else self._make(listener, call)
        except WouldBlock as again:
            self._set_aside(listener, call, again)
            return
        except OSError as refusal:
            error = refusal.errno or errno.EIO
        except (ValueError, IndexError, OverflowError):
            error = errno.EINVAL  # No kernel would take this argument, or the caller is dying.
        else:
            if opened:  # It is handed over under the lock, since that may yet empty or remove it.
                caller.deliver(opened, 0)
                return
        finally:
            self._lock.release()
            caller.finish()
        if call[NUMBER] in _LET_THROUGH and call[ARCHITECTURE] == self._architecture:
            self._let_through(listener, call, error)
        else:
            caller.deliver(None, error)

    def _make(self, listener: Listener, call: Notification) -> Opened | None:
        number = call[NUMBER]
        if call[ARCHITECTURE] != self._architecture:
            # With no call that works, it could not even exit.
            refusal = self._judging.refusal("32-bit", self._caller.executable(), errno.ENOSYS)
            self._caller.send_signal(_signal.SIGSYS)
            raise refusal
        if listener.tracer:
            if number == _PTRACE:
                _make_way_for_debugger(listener.tracer, call)
                return None
            listener.tracer.notice(call[THREAD])
        if number not in self._lock_later:
            self._judging.lock()
        return self._handlers[number](*call[ARGUMENTS:])

    def _let_through(self, listener: Listener, call: Notification, error: int) -> None:
        """Have the kernel make a call that needs no check, and give its own errors."""
        if error == syscalls.ERESTARTNOINTR:
            listener.answer(call[ID], error=error)
        else:
            listener.let_through(call[ID])

    def _set_aside(self, listener: Listener, call: Notification, wait: WouldBlock) -> None:
        """Keep a call that has to wait, unless a signal ends the wait.

        As in the kernel, a signal counts only after the call was tried. A FIFO's writer that has
        come and gone, and whose end has sent SIGCHLD, would otherwise be missed.
        """
        error = errno.ESRCH
        with suppress(ProcessLookupError, FileNotFoundError, ValueError):  # The caller has died.
            error = wait.interruptible and self._caller.interruption(listener, call)
        if error:
            listener.answer(call[ID], error=error)
            wait.abandon()
        else:
            self._blocked.append((listener, call, wait))

    def _retry(self) -> None:
        blocked, self._blocked = self._blocked, []
        for listener, call, wait in blocked:
            if listener.awaits(call[ID]):
                self._carry_out(listener, call, wait)
            else:
                wait.abandon()

    def _settle_drafts(self, unfinished_too: bool) -> None:
        # Nothing can start a draft over, so each is judged under the lock, however long it takes.
        if (due := self._drafts.due(unfinished_too)) and self._lock.take():
            self._judging.be_patient(True)
            self._drafts.submit(due)
            self._lock.release()


def _make_way_for_debugger(tracer: TracerClient, call: Notification) -> None:
    """Returns once the tracer has let go of the thread that this call starts to trace."""
    request, target = call[ARGUMENTS], signed(call[ARGUMENTS + 1])
    traced = tracer.release(call[THREAD], 0 if request == ptrace.TRACEME else target or -1)
    if traced == call[THREAD]:  # It can be let go only outside the call, which it then repeats.
        raise syscalls.failure(syscalls.ERESTARTNOINTR)
    if traced is not None:
        raise WouldBlock(interruptible=False)
