"""Before Linux 5.19, a signal can take back a call that the broker has already begun.

The caller then moves on, so what is read from it may no longer be the call's. Or it makes the
call again, and a second `mkdir` would fail for what the first has made.
"""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable

from sandbox_core.confine.linux import call_numbers
from sandbox_core.confine.linux.broker.caller import Caller, failure
from sandbox_core.confine.linux.broker.listener import Listener, Notification
from sandbox_core.confine.linux.broker.operations import Opened

# The calls that must not be made twice, and how many arguments each has.
_ARGUMENTS = {
    "open": 3, "openat": 4, "creat": 2, "mkdir": 2, "mkdirat": 3, "mknod": 3, "mknodat": 4,
    "symlink": 2, "symlinkat": 3, "unlink": 1, "rmdir": 1, "unlinkat": 3, "link": 2, "linkat": 5,
    "rename": 2, "renameat": 4, "renameat2": 5, "bind": 3, "connect": 3,
}  # fmt: skip
_HAD_EFFECT = (0, errno.EINPROGRESS)

Reading = tuple[Callable[..., object], tuple[int, ...], object]  # a method, arguments and result


class _Undelivered:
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
            os.close(opened[0])


class InterruptibleCaller(Caller):
    """Confirms after each look at the caller that it still waits, and keeps what it missed."""

    def __init__(self, proc: int) -> None:
        super().__init__(proc)
        numbers = call_numbers.HERE
        self._arguments = {numbers[n]: count for n, count in _ARGUMENTS.items() if n in numbers}
        self._undelivered: dict[int, _Undelivered] = {}  # by thread
        self._readings: list[Reading] = []
        self._listener: Listener
        self._call: Notification

    def begin(self, listener: Listener, call: Notification) -> bool:
        """False if it repeats the thread's last call, and has been given that one's result."""
        self._listener, self._call, self._readings = listener, call, []
        if not (missed := self._undelivered.pop(call[1], None)):
            return True
        if self._repeats(missed):
            self._readings = missed.readings
            self.deliver(*missed.result)
            return False
        if not listener.awaits(call[0]):  # taken back as well, so there is no telling
            self._undelivered[call[1]] = missed
            return False
        missed.discard()
        self._readings = []
        return True

    def deliver(self, opened: Opened | None, error: int, value: int = 0) -> None:
        listener, call = self._listener, self._call[0]
        if opened:
            fd, flags, at_once = opened
            try:
                value = listener.add(call, fd, flags, at_once)
            except (FileNotFoundError, ProcessLookupError):
                # Any other can be opened again, and a pipe that stayed open here would never end.
                if flags & os.O_CREAT and stat.S_ISREG(os.fstat(fd).st_mode):
                    self._keep(opened, 0, 0)
                else:
                    os.close(fd)
                return
            except OSError as refusal:  # the caller has no free number
                error = refusal.errno or errno.EIO
            os.close(fd)
            if at_once and not error:
                return
        is_lost = not listener.answer(call, value, error)
        if is_lost and error in _HAD_EFFECT and self._call[2] in self._arguments:
            self._keep(None, error, value)

    def forget(self, listener: Listener) -> None:
        for thread in [t for t, each in self._undelivered.items() if each.listener is listener]:
            self._undelivered.pop(thread).discard()

    def text(self, address: int) -> str:
        found = super().text(address)
        self._readings.append((super().text, (address,), found))
        return found

    def socket_address(self, address: int, length: int) -> tuple[bytes, str]:
        found = super().socket_address(address, length)
        self._readings.append((super().socket_address, (address, length), found))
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
        if not self._listener.awaits(self._call[0]):
            raise failure(errno.EINTR)

    def _keep(self, opened: Opened | None, error: int, value: int) -> None:
        missed = _Undelivered(self._listener, self._call, self._readings, (opened, error, value))
        self._undelivered[self._call[1]] = missed

    def _repeats(self, missed: _Undelivered) -> bool:
        end = 3 + self._arguments[missed.call[2]]
        if missed.listener is not self._listener or missed.call[2:end] != self._call[2:end]:
            return False
        try:
            return all(read(*arguments) == found for read, arguments, found in missed.readings)
        except OSError:  # its memory is no longer what it was, or it has stopped waiting
            return False
