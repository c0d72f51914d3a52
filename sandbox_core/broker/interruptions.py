"""Before Linux 5.19, a signal can take back a call that the broker has already begun.

The caller then moves on, so what is read from it may no longer be the call's. Or it makes the
call again, and a second `mkdir` would fail for what the first has made.
"""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable

from sandbox_core.broker.caller import Caller, Opened
from sandbox_core.broker.listener import (
    ARGUMENTS,
    ID,
    NUMBER,
    THREAD,
    Listener,
    Notification,
)
from sandbox_core.host.linux.call_numbers import HERE
from sandbox_core.host.linux.syscalls import failure

# The calls that must not be made twice, and how many arguments each has.
_ONCE_ONLY = {
    "open": 3, "openat": 4, "openat2": 4, "creat": 2, "mkdir": 2, "mkdirat": 3, "mknod": 3,
    "mknodat": 4, "symlink": 2, "symlinkat": 3, "unlink": 1, "rmdir": 1, "unlinkat": 3, "link": 2,
    "linkat": 5, "rename": 2, "renameat": 4, "renameat2": 5, "bind": 3, "connect": 3,
    "setxattr": 5, "lsetxattr": 5, "fsetxattr": 5, "removexattr": 2, "lremovexattr": 2,
    "fremovexattr": 2,
}  # fmt: skip
_ARGUMENT_COUNTS = {HERE[name]: count for name, count in _ONCE_ONLY.items() if name in HERE}
_HAD_EFFECT = (0, errno.EINPROGRESS)

Reading = tuple[Callable[..., object], tuple[int, ...], object]  # A method, arguments and result.


class _Undelivered:
    """The result of a call that was made, with what was read from the caller to make it."""

    def __init__(
        self,
        listener: Listener,
        call: Notification,
        readings: list[Reading],
        result: tuple[Opened | None, int, int],
    ) -> None:
        self.listener, self.call, self.readings, self.result = listener, call, readings, result

    def discard(self) -> None:
        if opened := self.result[0]:
            os.close(opened.fd)


class InterruptibleCaller(Caller):
    """Confirms after each look at the caller that it still waits, and keeps what it missed."""

    def __init__(self, proc: int, buffer: memoryview) -> None:
        super().__init__(proc, buffer)
        self._undelivered: dict[int, _Undelivered] = {}  # Each thread has at most one.
        self._readings: list[Reading] = []

    def begin(self, listener: Listener, call: Notification) -> bool:
        """A call that repeats the thread's last one is given that one's result, and not made."""
        super().begin(listener, call)
        self._readings = []
        if not (missed := self._undelivered.pop(call[THREAD], None)):
            return True
        if self._repeats(missed):
            self._readings = missed.readings
            self.deliver(*missed.result)
            return False
        if not listener.awaits(call[ID]):  # It was taken back as well, so there is no telling.
            self._undelivered[call[THREAD]] = missed
            return False
        missed.discard()
        self._readings = []
        return True

    def forget(self, listener: Listener) -> None:
        for thread in [t for t, each in self._undelivered.items() if each.listener is listener]:
            self._undelivered.pop(thread).discard()

    def text(self, address: int) -> str:
        found = super().text(address)
        self._readings.append((super().text, (address,), found))
        return found

    def exactly(self, address: int, size: int) -> bytes:
        found = super().exactly(address, size)
        self._readings.append((super().exactly, (address, size), found))
        return found

    def memory(self, address: int, size: int) -> bytes:
        data = super().memory(address, size)
        self._confirm()
        return data

    def folder(self, fd: int) -> int:
        found = super().folder(fd)
        self._confirm()
        return found

    def descriptor(self, fd: int) -> int:
        found = super().descriptor(fd)
        self._confirm()
        return found

    def _confirm(self) -> None:
        if not self._listener.awaits(self._call[ID]):
            raise failure(errno.EINTR)

    def _missed(self, opened: Opened | None, error: int, value: int) -> None:
        if opened:
            # Any other can be opened again. Closing a pipe would end its reader's input, but one
            # that stayed open would never end, so it is kept only if the tracer repeats the call.
            kind = stat.S_IFMT(os.fstat(opened.fd).st_mode)
            is_new = kind == stat.S_IFREG and opened.flags & os.O_CREAT
            if not (is_new or (kind == stat.S_IFIFO and self._listener.tracer)):
                os.close(opened.fd)
                return
            opened.created = None  # The handle on its folder is closed with this call.
        elif error not in _HAD_EFFECT or self._call[NUMBER] not in _ARGUMENT_COUNTS:
            return
        result = (opened, error, value)
        self._undelivered[self.thread] = _Undelivered(
            self._listener, self._call, self._readings, result
        )

    def _repeats(self, missed: _Undelivered) -> bool:
        same = slice(NUMBER, ARGUMENTS + _ARGUMENT_COUNTS[missed.call[NUMBER]])
        if missed.listener is not self._listener or missed.call[same] != self._call[same]:
            return False
        try:
            return all(read(*arguments) == found for read, arguments, found in missed.readings)
        except OSError:  # Its memory is no longer what it was, or it has stopped waiting.
            return False
