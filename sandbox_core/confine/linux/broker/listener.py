"""One command's seccomp notifications, and the ways to answer them (seccomp_unotify(2))."""

from __future__ import annotations

import fcntl
import os
import struct
from contextlib import suppress

from sandbox_core.confine.linux.broker.recorder import Call
from sandbox_core.confine.linux.broker.tracer import TracerClient

_RECEIVE, _SEND, _IS_VALID, _ADD_FD, _SET_FLAGS = (
    0xC0502100, 0xC0182101, 0x40082102, 0x40182103, 0x40082104,
)  # fmt: skip
_WAKE_ON_THIS_CPU = _CONTINUE = 1
_ADD_AND_SEND = 2
_NOTIFICATION = struct.Struct("QI4xi12x6Q")  # its id, the thread, the call, the arguments
_RESPONSE = struct.Struct("QqiI")
_ADDITION = struct.Struct("QIIII")
_BLANK = bytes(_NOTIFICATION.size)

Notification = tuple[int, ...]


def try_adding(fd: int) -> None:
    """Raises EINVAL before Linux 5.14, which cannot add a descriptor and answer in one step."""
    with suppress(FileNotFoundError):  # there is no such call
        fcntl.ioctl(fd, _ADD_FD, _ADDITION.pack(0, _ADD_AND_SEND, fd, 0, 0))


class Listener:
    """`view` is the command's mount namespace. An answer to a caller that has died is dropped."""

    def __init__(self, call: Call, fd: int, view: int, tracer: int = -1) -> None:
        self.call, self.fd, self.view = call, fd, view
        self.tracer = TracerClient(tracer) if tracer >= 0 else None
        self.view_number = os.fstat(view).st_ino
        with suppress(OSError):  # before Linux 6.6, each call is only slower
            fcntl.ioctl(fd, _SET_FLAGS, _WAKE_ON_THIS_CPU)

    def receive(self) -> Notification | None:
        try:
            return _NOTIFICATION.unpack(fcntl.ioctl(self.fd, _RECEIVE, _BLANK))
        except FileNotFoundError:  # a signal took it back
            return None

    def awaits(self, call: int) -> bool:
        try:
            fcntl.ioctl(self.fd, _IS_VALID, struct.pack("Q", call))
        except FileNotFoundError:
            return False
        return True

    def answer(self, call: int, value: int = 0, error: int = 0, flags: int = 0) -> bool:
        """Whether the caller still waited for it."""
        try:
            fcntl.ioctl(self.fd, _SEND, _RESPONSE.pack(call, value, -error, flags))
        except FileNotFoundError:
            return False
        return True

    def let_through(self, call: int) -> None:
        """The kernel reads the arguments again, so this is only for calls that need no check."""
        self.answer(call, flags=_CONTINUE)

    def give(self, call: int, fd: int, flags: int, at_once: bool) -> None:
        """Make `fd` the call's result, and close it.

        `at_once` saves two context switches, but the caller then runs while `fd` is still open
        here, which would make a program that it has just written fail with ETXTBSY.
        """
        try:
            number = self.add(call, fd, flags, at_once)
        finally:
            os.close(fd)
        if not at_once:
            self.answer(call, number)

    def add(self, call: int, fd: int, flags: int, at_once: bool) -> int:
        """The number that the caller's copy of `fd` has. `at_once` makes that the call's result."""
        how = _ADD_AND_SEND if at_once else 0
        request = bytearray(_ADDITION.pack(call, how, fd, 0, flags & os.O_CLOEXEC))
        number: int = fcntl.ioctl(self.fd, _ADD_FD, request)
        return number

    def close(self) -> None:
        os.close(self.fd)
        os.close(self.view)
        if self.tracer:
            self.tracer.close()
