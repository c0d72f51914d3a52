"""Keeps commands from removing or replacing a socket on which a program outside listens."""

from __future__ import annotations

import _socket
import errno
import os
import stat
from collections.abc import Callable

from sandbox_core.confine.linux.broker.caller import Caller
from sandbox_core.confine.linux.broker.resolving import Entry
from sandbox_core.confine.socket_locks import LOCK_ENDINGS, sockets_of
from sandbox_core.confine.verdicts import Question, Verdict

_MAX_OWN = 512  # past it, the oldest that still listens passes for the host's


class HostSockets:
    """It looks at the moment of each call, so it also knows one that is newer than the command."""

    def __init__(self, caller: Caller, ask: Callable[[Question, list[int]], Verdict]) -> None:
        self._caller, self._ask = caller, ask
        # Each with a handle, so that no socket of the host's can take its number.
        self._own: dict[tuple[int, int], int] = {}

    def bound(self, entry: Entry) -> None:
        """A command has just made this one."""
        own = self._own
        for key in [key for key, fd in own.items() if not os.fstat(fd).st_nlink]:
            os.close(own.pop(key))
        if len(own) >= _MAX_OWN:
            os.close(own.pop(next(iter(own))))
        found = os.fstat(pin := entry.pin(self._caller))
        own[found.st_dev, found.st_ino] = os.dup(pin)

    def guard(self, entry: Entry, kind: int) -> None:
        """Raises OSError if `entry`, of that `kind`, is such a socket or its lock."""
        if kind == stat.S_IFSOCK:
            if self._is_the_hosts(entry.pin(self._caller)):
                self._ask(Question("displace", entry.path, kind), [])
        elif kind == stat.S_IFREG and entry.name.endswith(LOCK_ENDINGS):
            for socket in sockets_of(entry.path):
                try:  # through a link too, which is how a listed socket is shown
                    pin = self._caller.keep(os.open(socket, os.O_PATH))
                except OSError:  # the usual case: it is some other lock
                    continue
                if self._is_the_hosts(pin):
                    self._ask(Question("displace", entry.path, kind, socket), [])

    def _is_the_hosts(self, pin: int) -> bool:
        found = os.fstat(pin)
        if not stat.S_ISSOCK(found.st_mode) or (found.st_dev, found.st_ino) in self._own:
            return False
        # No server notices a datagram socket's connect: it sends nothing, and a stream's is refused
        # for its type. Only a socket that nothing holds, in any namespace, gives ECONNREFUSED.
        probe = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM)
        try:
            os.fchdir(self._caller.own_fds)
            return probe.connect_ex(str(pin)) != errno.ECONNREFUSED
        finally:
            probe.close()
            os.chdir("/")
