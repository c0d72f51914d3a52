"""Makes commands' connections, on a kernel whose Landlock cannot tell Unix sockets apart.

It makes all of them, TCP too: once a call is let through, its descriptor and address can change.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import ctypes
import errno
import os
import struct
import time

from sandbox_core.broker.caller import AF_UNIX, Caller, WouldBlock
from sandbox_core.broker.endpoints import Endpoints
from sandbox_core.broker.resolving import locate_target
from sandbox_core.host.linux import syscalls
from sandbox_core.host.linux.syscalls import AT_FDCWD, failure

_MAX_UNIX_ADDRESS = 110
_UNDER_WAY = (errno.EINPROGRESS, errno.EALREADY)
_NOT_YET = (*_UNDER_WAY, errno.EAGAIN, errno.EINTR)
_WATCHDOG_SECONDS = 0.02
_MAX_DEADLINES = 1024
_TIMEVAL = struct.Struct("qq")


class Connections:
    def __init__(self, caller: Caller, endpoints: Endpoints) -> None:
        self._caller, self._endpoints = caller, endpoints
        self._deadlines: dict[int, float] = {}  # By inode, for the sockets that have a timeout.
        _signal.signal(_signal.SIGALRM, lambda *_: None)

    def connect(self, fd: int, address: int, length: int) -> None:
        caller = self._caller
        socket = caller.descriptor(fd)
        name, path = caller.socket_address(address, length)
        if not path:  # The socket's network namespace confines it, and an abstract name too.
            self._connect(socket, name)
            return
        if length > _MAX_UNIX_ADDRESS:
            raise failure(errno.EINVAL)
        pin = self._endpoints.pin_for_connecting(locate_target(caller, AT_FDCWD, path))
        with caller.naming(pin) as pinned:
            self._connect(socket, AF_UNIX + pinned.encode())

    def _connect(self, socket: int, name: bytes) -> None:
        """The broker serves every command, so a call that would wait is tried again instead."""
        waits = os.get_blocking(socket)
        # The caller shares the flag, and could clear it again. The timer then ends the wait.
        _signal.setitimer(_signal.ITIMER_REAL, _WATCHDOG_SECONDS, _WATCHDOG_SECONDS)
        try:
            os.set_blocking(socket, False)
            error = _attempt(socket, name)
            if waits and error == errno.EINPROGRESS:  # On loopback, it is usually over already.
                error = _attempt(socket, name)
        finally:
            _signal.setitimer(_signal.ITIMER_REAL, 0)
            if waits:
                os.set_blocking(socket, True)
        if waits and error in _NOT_YET:
            if not self._is_overdue(socket):
                raise WouldBlock
            error = errno.EINPROGRESS if error in _UNDER_WAY else errno.EAGAIN
        if self._deadlines:
            self._deadlines.pop(os.fstat(socket).st_ino, None)
        if error:
            raise failure(error)

    def _is_overdue(self, socket: int) -> bool:
        """Whether the socket's SO_SNDTIMEO has passed, which limits a connect too."""
        value = ctypes.create_string_buffer(_TIMEVAL.size)
        size = ctypes.create_string_buffer(struct.pack("I", _TIMEVAL.size))
        syscalls.call("getsockopt", socket, _socket.SOL_SOCKET, _socket.SO_SNDTIMEO, value, size)
        seconds, microseconds = _TIMEVAL.unpack(value.raw)
        if not (limit := seconds + microseconds / 1e6):
            return False
        if len(self._deadlines) >= _MAX_DEADLINES:  # Callers that were killed leave theirs.
            del self._deadlines[next(iter(self._deadlines))]
        now = time.monotonic()
        return now >= self._deadlines.setdefault(os.fstat(socket).st_ino, now + limit)


def _attempt(socket: int, name: bytes) -> int:
    try:
        syscalls.call("connect", socket, name, len(name))
    except OSError as error:
        return error.errno or errno.EIO
    return 0
