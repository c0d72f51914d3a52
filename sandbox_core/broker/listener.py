"""One command's seccomp notifications, and the ways to answer them (seccomp_unotify(2))."""

from __future__ import annotations

import fcntl
import os
import struct
from contextlib import suppress

from sandbox_core.broker import ioctls
from sandbox_core.broker.tracer import TracerClient

_WAKE_ON_THIS_CPU = _CONTINUE = 1
_ADD_AND_SEND = 2
_NOTIFICATION = struct.Struct("QI4xiI8x6Q")
_RESPONSE = struct.Struct("QqiI")
_ADDITION = struct.Struct("QIIII")
_BLANK = bytes(_NOTIFICATION.size)

# A notification is a plain tuple, for speed. These are its fields, and the call's arguments follow.
Notification = tuple[int, ...]
ID, THREAD, NUMBER, ARCHITECTURE, ARGUMENTS = range(5)


def try_adding(fd: int) -> None:
    """Raises EINVAL before Linux 5.14, which cannot add a descriptor and answer in one step."""
    with suppress(FileNotFoundError):  # There is no such call, so this error means success.
        fcntl.ioctl(fd, ioctls.ADD_FD, _ADDITION.pack(0, _ADD_AND_SEND, fd, 0, 0))


class Listener:
    """The calls of one command, and of all that it starts. `view` is its mount namespace."""

    def __init__(self, fd: int, view: int, tracer: int = -1) -> None:
        self.fd, self.view = fd, view
        self.view_number = os.fstat(view).st_ino
        self.tracer = TracerClient(tracer) if tracer >= 0 else None
        with suppress(OSError):  # Linux 6.6 added this. Without it, each call is only slower.
            fcntl.ioctl(fd, ioctls.SET_LISTENER_FLAGS, _WAKE_ON_THIS_CPU)

    def receive(self) -> Notification | None:
        try:
            return _NOTIFICATION.unpack(fcntl.ioctl(self.fd, ioctls.RECEIVE, _BLANK))
        except FileNotFoundError:  # A signal has taken the call back.
            return None

    def awaits(self, call: int) -> bool:
        """Whether the caller still waits for the answer to this call."""
        try:
            fcntl.ioctl(self.fd, ioctls.IS_VALID, struct.pack("Q", call))
        except FileNotFoundError:
            return False
        return True

    def answer(self, call: int, value: int = 0, error: int = 0, flags: int = 0) -> bool:
        """Returns whether the caller still waited for it."""
        try:
            fcntl.ioctl(self.fd, ioctls.SEND, _RESPONSE.pack(call, value, -error, flags))
        except FileNotFoundError:
            return False
        return True

    def let_through(self, call: int) -> None:
        """The kernel reads the arguments again, so this is only for calls that need no check."""
        self.answer(call, flags=_CONTINUE)

    def add(self, call: int, fd: int, flags: int, at_once: bool) -> int:
        """Give the caller a copy of `fd`, and return its number. `at_once` also ends the call."""
        how = _ADD_AND_SEND if at_once else 0
        request = bytearray(_ADDITION.pack(call, how, fd, 0, flags & os.O_CLOEXEC))
        number: int = fcntl.ioctl(self.fd, ioctls.ADD_FD, request)
        return number

    def close(self) -> None:
        os.close(self.fd)
        os.close(self.view)
        if self.tracer:
            self.tracer.close()
