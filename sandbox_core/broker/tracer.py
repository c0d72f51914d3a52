"""The process that keeps a signal from failing a trapped call.

A trapped call sleeps interruptibly until the broker has received it. A signal whose handler lacks
SA_RESTART would then fail `cd` or `mkdir` with EINTR, which no program expects of them. No flag
of seccomp closes that window. So the tracer follows every command with ptrace(2), and when a
signal is about to fail a trapped call, it holds all signals back until the call has been repeated.

It enforces nothing. A process that it lets go is as confined as before.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import errno
import fcntl
import os
import time
from contextlib import suppress

from sandbox_core.broker import seccomp
from sandbox_core.host.linux import channel, ptrace, syscalls
from sandbox_core.host.linux.call_numbers import HERE


def _mask_of(*signals: int) -> int:
    return sum(1 << number - 1 for number in signals)


_ALL_SIGNALS = (1 << 64) - 1
_IGNORED_BY_DEFAULT = _mask_of(_signal.SIGCHLD, _signal.SIGCONT, _signal.SIGURG, _signal.SIGWINCH)
_RAISED_BY_WRITING = (_signal.SIGPIPE, _signal.SIGXFSZ)
_WRITES = (HERE.get("write"), HERE.get("sendto"))  # Both begin with descriptor, buffer and length.
_F_SETSIG = 10
_FAIR_EVERY = 16
_QUICK_SECONDS, _LONG_RUN = 0.002, 32
_GRACE_SECONDS = 5  # A debugger has this long to attach to a thread that was let go for it.


class _Repeat:
    """A call that a thread is making again, with signals held back.

    `mask` is the thread's own signal mask, and `held` the one that it has meanwhile. If the call
    is the rest of a write, `written` is the number of bytes that the first attempt wrote, and
    `arguments` are that attempt's.
    """

    def __init__(self, mask: int, held: int, written: int, arguments: list[int]) -> None:
        self.mask, self.held, self.written, self.arguments = mask, held, written, arguments


class Tracer:
    """Traces `runner`, and so each command that it forks.

    `code` is the commands' seccomp filter, which says what is trapped. `requests` come from the
    broker, and `proc` is the host's /proc. Raises OSError if the kernel forbids the tracing.
    """

    def __init__(self, runner: int, code: bytes, requests: _socket.socket, proc: int) -> None:
        ptrace.seize(runner)
        self._runner, self._code, self._requests, self._proc = runner, code, requests, proc
        # Each traced thread, with its number inside the sandbox once that has been looked up.
        self._threads: dict[int, int] = {}
        self._repeats: dict[int, _Repeat] = {}
        self._interrupted: set[int] = set()  # Their calls really wait, so a signal may end them.
        self._leaving: set[int] = set()
        self._quick_events = 0
        self._let_go: dict[int, float] = {}  # When each was last wanted by a debugger.
        # waitpid cannot also wait for a socket. So each request sends the runner a signal that it
        # ignores, and the runner's stop is what wakes this process.
        fcntl.fcntl(requests, fcntl.F_SETOWN, runner)
        fcntl.fcntl(requests, _F_SETSIG, _signal.SIGURG)
        fcntl.fcntl(requests, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)

    def serve(self) -> None:
        """Returns when the runner has ended. The kernel then kills what is still traced."""
        with suppress(ChildProcessError):
            while True:
                for _ in range(_FAIR_EVERY):
                    self._handle(*self._next_event())
                # waitpid prefers the newest threads, so a fork bomb could starve the runner.
                events = [self._next_event()]
                while (event := os.waitpid(-1, ptrace.ALL_THREADS | os.WNOHANG))[0]:
                    events.append(event)
                for event in events:
                    self._handle(*event)

    def _next_event(self) -> tuple[int, int]:
        """Wait for a thread to stop or end.

        A fork stops its two processes four times, and waking an idle processor for each costs more
        than all else here. So in a long run of quick events, as from a loop of forks, it looks for
        a moment without sleeping. In a build, that would take time from the compilers.
        """
        began = time.monotonic()
        while self._quick_events >= _LONG_RUN and time.monotonic() - began < _QUICK_SECONDS:
            if (event := os.waitpid(-1, ptrace.ALL_THREADS | os.WNOHANG))[0]:
                return event
            os.sched_yield()
        event = os.waitpid(-1, ptrace.ALL_THREADS)
        is_quick = time.monotonic() - began < _QUICK_SECONDS
        self._quick_events = self._quick_events + 1 if is_quick else 0
        return event

    def _handle(self, thread: int, status: int) -> None:
        if status & 0xFF != 0x7F:  # It has ended.
            if thread == self._runner:
                raise ChildProcessError
            self._forget(thread)
            return
        event, signal = status >> 16, status >> 8 & 0xFF
        try:
            if event == ptrace.EVENT_STOP:
                self._at_trap(thread, signal)
            elif event:  # It has started a process or a thread, which is traced already.
                self._resume(thread)
            elif signal == ptrace.SYSCALL_STOP:
                self._at_call(thread)
            elif thread == self._runner and signal == _signal.SIGURG:
                self._resume(thread)
                self._answer_requests()
            else:
                self._resume(thread, self._at_signal(thread, signal))
        except (ProcessLookupError, FileNotFoundError):
            pass  # It was killed while it was stopped, and its end is the next event.

    def _resume(self, thread: int, signal: int = 0) -> None:
        follows_calls = thread in self._repeats or thread in self._interrupted
        ptrace.request(ptrace.SYSCALL if follows_calls else ptrace.CONT, thread, signal)

    def _at_trap(self, thread: int, signal: int) -> None:
        """The thread is new, or has been interrupted from here, or job control has stopped it."""
        self._threads.setdefault(thread, 0)
        if thread in self._leaving and thread not in self._repeats:
            ptrace.request(ptrace.DETACH, thread)
            self._forget(thread)
        elif signal == _signal.SIGTRAP:
            self._resume(thread)
        else:  # It stays stopped until SIGCONT, as it would without a tracer.
            ptrace.request(ptrace.LISTEN, thread)

    def _at_call(self, thread: int) -> None:
        if ptrace.is_entering_a_call(thread):
            self._interrupted.discard(thread)  # Another thread has taken the signal.
        else:
            self._end_repeat(thread)
            if thread in self._leaving:  # This stop has used up the interrupt that was to come.
                ptrace.request(ptrace.INTERRUPT, thread)
        self._resume(thread)

    def _at_signal(self, thread: int, signal: int) -> int:
        """Returns the signal to pass on. The kernel queues one that is blocked again."""
        self._end_repeat(thread)
        if thread in self._interrupted:
            self._interrupted.discard(thread)
            return signal
        registers = ptrace.Registers(thread)
        if registers.is_restartable():
            if seccomp.traps(self._code, registers.number, registers.arguments):
                self._begin_repeat(thread, _ALL_SIGNALS)
            return signal
        # The kernel drops an ignored signal at once, unless the process is traced. Then it ends
        # calls that are never restarted, such as epoll_wait, and cuts a blocked write short.
        number, result, arguments = registers.number, registers.result(), registers.arguments
        has_failed = result == -errno.EINTR and number != HERE["close"]
        is_short = number in _WRITES and result is not None and 0 < result < arguments[2]
        if not (has_failed or is_short) or signal in _RAISED_BY_WRITING:
            return signal
        status = self._status(thread)
        ignored = (_IGNORED_BY_DEFAULT | int(status["SigIgn"], 16)) & ~int(status["SigCgt"], 16)
        if not ignored & _mask_of(signal):
            return signal
        # With those signals held back, a timeout starts again at most once.
        rest, written = [*arguments], max(result or 0, 0)
        rest[1:3] = rest[1] + written, rest[2] - written
        registers.rewrite(-syscalls.ERESTARTNOHAND, rest)
        self._begin_repeat(thread, ignored, written, arguments)
        return 0

    def _begin_repeat(
        self, thread: int, held_back: int, written: int = 0, arguments: list[int] | None = None
    ) -> None:
        mask = ptrace.blocked_signals(thread)
        ptrace.block_signals(thread, mask | held_back)
        self._repeats[thread] = _Repeat(
            mask, ptrace.blocked_signals(thread), written, arguments or []
        )

    def _end_repeat(self, thread: int) -> None:
        repeat = self._repeats.pop(thread, None)
        # Another mask means another thread, which has taken over the number by an exec.
        if repeat and ptrace.blocked_signals(thread) == repeat.held:
            ptrace.block_signals(thread, repeat.mask)
            if repeat.written:
                registers = ptrace.Registers(thread)
                total = repeat.written + max(registers.result() or 0, 0)
                registers.rewrite(total, repeat.arguments)

    def _answer_requests(self) -> None:
        """Each method that the broker names is described in `TracerClient`."""
        with suppress(BlockingIOError, ConnectionError):
            while True:
                (name, *arguments), _ = channel.receive(self._requests)
                try:
                    reply = getattr(self, name)(*arguments)
                except (ProcessLookupError, FileNotFoundError):  # The thread has ended.
                    reply = None
                channel.send(self._requests, reply)

    def interrupt(self, thread: int) -> bool | None:
        if thread not in self._threads:
            return None
        status, repeat = self._status(thread), self._repeats.get(thread)
        pending = int(status["SigPnd"], 16) | int(status["ShdPnd"], 16)
        if not pending & ~(repeat.mask if repeat else int(status["SigBlk"], 16)):
            return False
        ptrace.request(ptrace.INTERRUPT, thread)
        self._interrupted.add(thread)
        return True

    def release(self, caller: int, number: int) -> int | None:
        found = (each for each in [*self._threads] if self._number_inside(each) == number)
        thread = next(found, 0) if number else caller
        if thread not in self._threads or self._status(thread)["State"].startswith("Z"):
            return None
        ptrace.request(ptrace.INTERRUPT, thread)
        self._leaving.add(thread)
        self._let_go[thread] = time.monotonic()
        return thread

    def adopt(self, thread: int) -> None:
        since = time.monotonic() - _GRACE_SECONDS
        self._let_go = {each: when for each, when in self._let_go.items() if when > since}
        if thread not in self._threads and thread not in self._let_go:
            with suppress(PermissionError):  # A debugger has it.
                ptrace.seize(thread)
                self._threads[thread] = 0

    def _number_inside(self, thread: int) -> int:
        if not self._threads[thread] and thread != self._runner:
            try:
                self._threads[thread] = int(self._status(thread)["NSpid"].split()[-1])
            except (ProcessLookupError, FileNotFoundError):  # An exec gave it its leader's number.
                self._forget(thread)
        return self._threads.get(thread, 0)

    def _status(self, thread: int) -> dict[str, str]:
        file = os.open(f"{thread}/status", os.O_RDONLY, dir_fd=self._proc)
        try:
            lines = os.read(file, 1 << 16).decode(errors="replace").split("\n")
        finally:
            os.close(file)
        return dict(line.partition(":\t")[::2] for line in lines)

    def _forget(self, thread: int) -> None:
        self._threads.pop(thread, None)
        self._repeats.pop(thread, None)
        self._interrupted.discard(thread)
        self._leaving.discard(thread)


class TracerClient:
    """The broker's way to the tracer of one command. A tracer that has died traces nothing."""

    def __init__(self, fd: int) -> None:
        self._socket = _socket.socket(fileno=fd)
        self._has_let_go = False

    def interrupt(self, thread: int) -> bool | None:
        """Let a pending signal end a call that really waits, such as the opening of a FIFO.

        True means that there is one, and that the call must now be answered with ERESTARTSYS.
        None means that the thread is not traced.
        """
        reply = self._request("interrupt", thread)
        return None if reply is None else bool(reply)

    def release(self, caller: int, number: int) -> int | None:
        """Let go of a thread, since it can have only one tracer and a debugger wants it.

        `number` is the thread's number inside the sandbox, or 0 for `caller` itself. Returns its
        number on the host for as long as it is still traced. It is let go when it next stops.
        """
        self._has_let_go = True
        return self._request("release", caller, number)

    def notice(self, thread: int) -> None:
        """Have a caller traced again if a debugger has left it, or the process that started it."""
        if self._has_let_go:
            self._request("adopt", thread)

    def close(self) -> None:
        self._socket.close()

    def _request(self, *request: object) -> int | None:
        try:
            channel.send(self._socket, request)
            reply: int | None = channel.receive(self._socket)[0]
        except ConnectionError:
            return None
        return reply
