"""The broker's loop. It makes one call at a time, so no rename can come between check and call."""

from __future__ import annotations

import _socket
import errno
import fcntl
import os
import select
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from sandbox_core.confine.linux import call_numbers, channel, seccomp, syscalls
from sandbox_core.confine.linux.broker import ptrace
from sandbox_core.confine.linux.broker.caller import Caller, WouldBlock, enter, failure, signed
from sandbox_core.confine.linux.broker.interruptions import InterruptibleCaller
from sandbox_core.confine.linux.broker.listener import Listener, Notification
from sandbox_core.confine.linux.broker.operations import Opened, Operations
from sandbox_core.confine.linux.broker.tracer import TracerClient
from sandbox_core.confine.linux.syscalls import AT_FDCWD, AT_REMOVEDIR
from sandbox_core.confine.screen import Screen
from sandbox_core.confine.verdicts import FAIL, GO, Question, Verdict

_RETRY_MS = 4
_PATIENCE_MS = 5000
_CREAT = os.O_CREAT | os.O_WRONLY | os.O_TRUNC

Handler = Callable[[Notification], Opened | None]


def _handlers(do: Operations) -> dict[str, Handler]:
    """A call's arguments begin at index 3."""
    here = AT_FDCWD
    return {
        "open": lambda c: do.open(here, c[3], c[4], c[5]),
        "openat": lambda c: do.open(signed(c[3]), c[4], c[5], c[6]),
        "creat": lambda c: do.open(here, c[3], _CREAT, c[4]),
        "truncate": lambda c: do.truncate(c[3], c[4]),
        "chmod": lambda c: do.chmod(here, c[3], c[4]),
        "fchmod": lambda c: do.fchmod(signed(c[3]), c[4]),
        "fchmodat": lambda c: do.chmod(signed(c[3]), c[4], c[5]),
        "fchmodat2": lambda c: do.chmod(signed(c[3]), c[4], c[5], signed(c[6])),
        "mkdir": lambda c: do.mkdir(here, c[3], c[4]),
        "mkdirat": lambda c: do.mkdir(signed(c[3]), c[4], c[5]),
        "mknod": lambda c: do.mknod(here, c[3], c[4], c[5]),
        "mknodat": lambda c: do.mknod(signed(c[3]), c[4], c[5], c[6]),
        "symlink": lambda c: do.symlink(c[3], here, c[4]),
        "symlinkat": lambda c: do.symlink(c[3], signed(c[4]), c[5]),
        "unlink": lambda c: do.unlink(here, c[3], 0),
        "rmdir": lambda c: do.unlink(here, c[3], AT_REMOVEDIR),
        "unlinkat": lambda c: do.unlink(signed(c[3]), c[4], c[5] & 0xFFFFFFFF),
        "link": lambda c: do.link(here, c[3], here, c[4], 0),
        "linkat": lambda c: do.link(signed(c[3]), c[4], signed(c[5]), c[6], signed(c[7])),
        "rename": lambda c: do.rename(here, c[3], here, c[4], 0),
        "renameat": lambda c: do.rename(signed(c[3]), c[4], signed(c[5]), c[6], 0),
        "renameat2": lambda c: do.rename(signed(c[3]), c[4], signed(c[5]), c[6], c[7]),
        "bind": lambda c: do.bind(signed(c[3]), c[4], signed(c[5])),
        "connect": lambda c: do.connect(signed(c[3]), c[4], signed(c[5])),
        "chdir": lambda c: do.enter(c[3]),
    }


class Broker:
    """The supervisor speaks on `control` and answers on `judge`. Commands report on `arrivals`.

    `turn` is a file that the brokers of one repository's sessions lock for each call.
    """

    def __init__(
        self,
        control: _socket.socket,
        judge: _socket.socket,
        arrivals: _socket.socket,
        proc: int,
        turn: int,
    ) -> None:
        self._control, self._judge, self._arrivals, self._turn = control, judge, arrivals, turn
        self._interruptible = None if seccomp.waits_killably() else InterruptibleCaller(proc)
        self._caller = self._interruptible or Caller(proc)
        self._do = Operations(self._caller, self._ask)
        self._recorder = self._do.recorder
        numbers = call_numbers.HERE
        self._handlers = {numbers[n]: h for n, h in _handlers(self._do).items() if n in numbers}
        self._chdir, self._ptrace = numbers["chdir"], numbers["ptrace"]
        self._listeners: dict[int, Listener] = {}
        self._inside = 0  # the view that this process is in, and so keeps its number taken
        self._received: deque[tuple[Listener, Notification]] = deque()
        self._doubted: set[str] = set()  # by verdicts, which a screen may not yet know of
        self._blocked: list[tuple[Listener, Notification, WouldBlock]] = []
        self._poll, self._poll_asking = select.poll(), select.poll()
        self._poll.register(control, select.POLLIN)
        self._poll.register(arrivals, select.POLLIN)
        self._poll_asking.register(judge, select.POLLIN)

    def serve(self) -> None:
        try:
            self._serve()
        finally:
            self._recorder.release_all()

    def _serve(self) -> None:
        control, received, drafts = self._control.fileno(), self._received, self._do.drafts
        recorder = self._recorder
        while True:
            wait: float | None = None
            if received:
                wait = 0
            elif self._blocked or drafts.open:
                wait = _RETRY_MS
            elif recorder.due:
                wait = max(recorder.due - time.monotonic(), 0) * 1000
            for fd, event in self._poll.poll(wait):
                if fd in self._listeners:
                    self._receive(fd, event)
                elif fd == control:
                    self._obey(*channel.receive(self._control))
                    break  # it may have closed a listener that the next event names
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
        order, arguments, reply = message[0], message[1:], None
        if order == "screen":
            self._do.screen = Screen(arguments)  # type: ignore[arg-type]
            self._do.screen.doubted |= self._doubted
        elif order == "record":
            self._recorder.configure(*arguments, *fds)  # type: ignore[arg-type]
        elif order == "tally":
            for fd, event in self._poll.poll(0):
                if fd in self._listeners:
                    self._receive(fd, event)
            reply = self._recorder.take_failures()
        else:
            self._settle_drafts(True)
        channel.send(self._control, reply)

    def _admit(self) -> None:
        call, fds = channel.receive(self._arrivals)
        listener = Listener(self._recorder.admit(call), *fds)
        self._listeners[listener.fd] = listener
        self._poll.register(listener.fd, select.POLLIN)
        self._poll_asking.register(listener.fd, select.POLLIN)

    def _receive(self, fd: int, event: int) -> None:
        listener = self._listeners[fd]
        if event & select.POLLIN:
            if call := listener.receive():
                self._received.append((listener, call))
        elif event & select.POLLHUP:  # the command and all that it started have ended
            self._poll.unregister(fd)
            with suppress(KeyError):
                self._poll_asking.unregister(fd)
            self._blocked = [each for each in self._blocked if each[0] is not listener]
            for each in [each for each in self._received if each[0] is listener]:
                self._received.remove(each)
            if self._interruptible:
                self._interruptible.forget(listener)
            self._recorder.release(listener.call)
            self._listeners.pop(fd).close()

    def _carry_out(self, listener: Listener, call: Notification) -> None:
        self._caller.thread, self._recorder.call = call[1], listener.call
        if self._interruptible and not self._interruptible.begin(listener, call):
            return
        if listener.tracer:
            if call[2] == self._ptrace:
                self._make_way_for_debugger(listener, listener.tracer, call)
                return
            listener.tracer.notice(call[1])
        if listener.view_number != self._inside:
            enter(listener.view)
            self._inside = listener.view_number
        opened, error = None, 0
        fcntl.flock(self._turn, fcntl.LOCK_EX)
        try:
            opened = self._handlers[call[2]](call)
        except WouldBlock as wait:
            self._blocked.append((listener, call, wait))
            return
        except OSError as refusal:
            error = refusal.errno or errno.EIO
        except (ValueError, IndexError, OverflowError, RecursionError):
            error = errno.EINVAL  # an argument that no kernel would take, or a caller that is dying
        finally:
            fcntl.flock(self._turn, fcntl.LOCK_UN)
            self._caller.finish()
        self._answer(listener, call, opened, error)

    def _make_way_for_debugger(
        self, listener: Listener, tracer: TracerClient, call: Notification
    ) -> None:
        """Lets a call that starts to trace a thread go on, once the tracer has let go of it."""
        traced = tracer.release(call[1], 0 if call[3] == ptrace.TRACEME else signed(call[4]) or -1)
        if traced is None:
            listener.let_through(call[0])
        elif traced == call[1]:  # It can only be let go outside the call, which it then repeats.
            listener.answer(call[0], error=syscalls.ERESTARTNOINTR)
        else:
            self._blocked.append((listener, call, WouldBlock(interruptible=False)))

    def _answer(
        self, listener: Listener, call: Notification, opened: Opened | None, error: int
    ) -> None:
        if call[2] == self._chdir:
            listener.let_through(call[0])
        elif self._interruptible:
            self._interruptible.deliver(opened, error)
        elif opened:
            try:
                listener.give(call[0], *opened)
            except OSError as refusal:  # the caller has no free number, or has died
                listener.answer(call[0], error=refusal.errno or errno.EIO)
        else:
            listener.answer(call[0], error=error)

    def _retry(self) -> None:
        blocked, self._blocked = self._blocked, []
        for listener, call, wait in blocked:
            if listener.awaits(call[0]):
                self._caller.thread = call[1]
                with suppress(ProcessLookupError, FileNotFoundError, ValueError):  # it has died
                    if wait.interruptible and (error := self._caller.interruption(listener.tracer)):
                        listener.answer(call[0], error=error)
                    else:
                        self._carry_out(listener, call)

    def _settle_drafts(self, unfinished_too: bool) -> None:
        fcntl.flock(self._turn, fcntl.LOCK_EX)
        self._do.drafts.settle(unfinished_too)
        fcntl.flock(self._turn, fcntl.LOCK_UN)

    def _ask(self, question: Question, fds: list[int]) -> Verdict:
        """Takes in other calls meanwhile: until then, a signal would fail them with EINTR."""
        channel.send(self._judge, question.packed(), fds)
        gave_way = answered = False
        while not answered:
            events = self._poll_asking.poll(None if gave_way else _PATIENCE_MS)
            if not events:  # a stopped supervisor must not stop the other sessions
                fcntl.flock(self._turn, fcntl.LOCK_UN)
                gave_way = True
            for fd, event in events:
                if fd not in self._listeners:
                    answered = True
                elif event & select.POLLIN:
                    self._receive(fd, event)
                elif event & select.POLLHUP:  # the main loop closes it, once this call is over
                    self._poll_asking.unregister(fd)
        verdict = Verdict(*channel.receive(self._judge)[0])
        self._do.screen.doubted.update(verdict.doubted)
        self._doubted.update(verdict.doubted)
        if gave_way:
            fcntl.flock(self._turn, fcntl.LOCK_EX)
            if verdict.how == GO:
                raise WouldBlock(interruptible=False)
        if verdict.how == FAIL:
            raise failure(verdict.error)
        return verdict
