"""Gives a sandboxed program its three streams without handing it the user's terminal or files."""

from __future__ import annotations

import fcntl
import os
import signal
import stat
import termios
import threading
import tty
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from sandbox_core.log import logged

_TAIL_BYTES = 16384
_MAX_COPIED = 16 << 20


def _copy(source: int, target: int, watch: Callable[[bytes], None]) -> None:
    """Copy `source` to `target` until it ends, showing it to `watch`, and then close `source`."""
    # A terminal ends with EIO. If the target is gone, closing the source passes that on.
    with (
        logged(OSError),
        open(source, "rb", 0) as stream,
        open(target, "wb", closefd=False) as sink,
    ):
        while data := stream.read(65536):
            watch(data)
            sink.write(data)
            sink.flush()


class Streams:
    """The three descriptors, `fds`, for a sandboxed program, and the threads that serve them.

    A terminal is relayed to one of the sandbox's own, so nothing can read it afterwards.
    A file as input is copied or piped, since /proc/self/fd would reopen it for writing.
    Errors are relayed too, to keep their tail for an explanation.
    """

    def __init__(self, new_terminal: Callable[[], tuple[int, int]]) -> None:
        self.fds = [0, 1, 2]
        self.tail = b""
        self._theirs: list[int] = []
        self._outputs: list[threading.Thread] = []
        self._undo = ExitStack()
        if terminals := [fd for fd in self.fds if os.isatty(fd)]:
            self._share_terminal(terminals, *new_terminal())
        if _is_small_file(0):
            self._copy_the_input()
        elif 0 not in terminals and not _is_stream(0):
            self.fds[0], ours = os.pipe()
            self._theirs.append(self.fds[0])
            threading.Thread(target=_feed, args=(ours, True), daemon=True).start()
        if 2 not in terminals:
            ours, self.fds[2] = os.pipe()
            self._theirs.append(self.fds[2])
            if os.path.sameopenfile(1, 2):  # One pipe for both keeps their order.
                self.fds[1] = self.fds[2]
            self._relay(ours, 2)

    def started(self) -> None:
        """Close this process's copies of the program's ends, so that its exit ends the streams."""
        while self._theirs:
            os.close(self._theirs.pop())

    def close(self) -> None:
        """Wait for all output. The sandbox must have ended, or a job may hold a stream open."""
        self.started()
        for relay in self._outputs:
            relay.join()
        self._undo.close()

    def _relay(self, source: int, target: int) -> None:
        thread = threading.Thread(target=_copy, args=(source, target, self._keep), daemon=True)
        thread.start()
        self._outputs.append(thread)

    def _keep(self, data: bytes) -> None:
        self.tail = (self.tail + data)[-_TAIL_BYTES:]

    def _copy_the_input(self) -> None:
        """Give the program a copy, in which it can seek, and pass its final position back."""
        import tempfile

        copy = self._undo.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
        copy.write(os.pread(0, _MAX_COPIED, 0))
        copy.seek(os.lseek(0, 0, os.SEEK_CUR))
        self._undo.callback(lambda: os.lseek(0, copy.tell(), os.SEEK_SET))
        self.fds[0] = copy.fileno()

    def _share_terminal(self, terminals: Sequence[int], master: int, slave: int) -> None:
        real = terminals[-1]
        self._theirs.append(slave)
        self.fds = [slave if fd in terminals else fd for fd in self.fds]

        def resize(*_: object) -> None:
            with logged(OSError):
                size = fcntl.ioctl(real, termios.TIOCGWINSZ, bytes(8))
                fcntl.ioctl(master, termios.TIOCSWINSZ, size)

        resize()
        signal.signal(signal.SIGWINCH, resize)
        modes = termios.tcgetattr(real)
        # In a pipeline, such as before `less`, the keyboard is the other program's.
        if {0, 1} <= {*terminals} and _in_foreground():
            self._undo.callback(termios.tcsetattr, 0, termios.TCSADRAIN, termios.tcgetattr(0))
            tty.setraw(0, termios.TCSADRAIN)
        else:  # The real terminal still echoes, and translates newlines itself.
            modes[1] &= ~termios.OPOST
            modes[3] &= ~termios.ECHO
        termios.tcsetattr(slave, termios.TCSANOW, modes)
        if 0 in terminals and _in_foreground():
            threading.Thread(target=_feed, args=(os.dup(master), False), daemon=True).start()
        self._relay(master, real)


def _is_small_file(fd: int) -> bool:
    status = os.fstat(fd)
    return stat.S_ISREG(status.st_mode) and 0 < status.st_size <= _MAX_COPIED


def _is_stream(fd: int) -> bool:
    mode = os.fstat(fd).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or stat.S_ISCHR(mode)


def _in_foreground() -> bool:
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:  # It is not the controlling terminal, so reading it stops no process.
        return True


def _feed(target: int, closes: bool) -> None:
    with logged(OSError), open(target, "wb") as sink:
        while data := os.read(0, 65536):
            sink.write(data)
            sink.flush()
        if not closes:
            sink.write(b"\x04")  # A terminal's input is ended only by Ctrl-D.
