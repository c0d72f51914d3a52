"""Keeps commands from removing, replacing or reaching the socket of a program outside."""

from __future__ import annotations

import _socket
import errno
import os
import resource
import stat
from collections.abc import Callable

from sandbox_core.confine.linux.broker.caller import Caller, failure
from sandbox_core.confine.linux.broker.resolving import Entry
from sandbox_core.confine.linux.view import SOCKETS
from sandbox_core.confine.socket_locks import LOCK_ENDINGS, sockets_of
from sandbox_core.confine.verdicts import Question, Verdict

_FIRST_SWEEP = 64


class HostSockets:
    """It looks at the moment of each call, so it also knows one that is newer than the command."""

    def __init__(self, caller: Caller, ask: Callable[[Question, list[int]], Verdict]) -> None:
        self._caller, self._ask = caller, ask
        # Each with a handle, so that no socket of the host's can take its number.
        self._own: dict[tuple[int, int], int] = {}
        self._next_sweep = _FIRST_SWEEP

    def bound(self, entry: Entry) -> None:
        """A command has just made this one."""
        found = os.fstat(pin := entry.pin(self._caller))
        if len(self._own) >= self._next_sweep:
            self._sweep()
        self._own[found.st_dev, found.st_ino] = os.dup(pin)

    def pin_for_connecting(self, entry: Entry) -> int:
        """Raises OSError unless a command has made it, or it is listed."""
        found = os.fstat(pin := entry.pin(self._caller))
        if (found.st_dev, found.st_ino) in self._own:
            return pin
        # A view mounts each listed socket there, and no command can write that folder.
        if entry.folder == SOCKETS and os.path.samestat(found, os.lstat(entry.path)):
            return pin
        if not self._is_the_hosts(pin):  # programs take this error as leave to replace it
            raise failure(errno.ECONNREFUSED)
        self._ask(Question("connect", entry.path, stat.S_IFSOCK), [])  # to have it explained
        raise failure(errno.EACCES)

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

    def _sweep(self) -> None:
        """If too many still listen, the oldest then pass for the host's."""
        own, most = self._own, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4
        for key in [
            key for key, pin in own.items() if not (os.fstat(pin).st_nlink and self._is_held(pin))
        ]:
            os.close(own.pop(key))
        while len(own) > most:
            os.close(own.pop(next(iter(own))))
        self._next_sweep = max(2 * len(own), _FIRST_SWEEP)

    def _is_the_hosts(self, pin: int) -> bool:
        found = os.fstat(pin)
        is_own = (found.st_dev, found.st_ino) in self._own
        return stat.S_ISSOCK(found.st_mode) and not is_own and self._is_held(pin)

    def _is_held(self, pin: int) -> bool:
        # No server notices a datagram socket's connect: it sends nothing, and a stream's is refused
        # for its type. Only a socket that nothing holds, in any namespace, gives ECONNREFUSED.
        probe = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM)
        try:
            os.fchdir(self._caller.own_fds)
            return probe.connect_ex(str(pin)) != errno.ECONNREFUSED
        finally:
            probe.close()
            os.chdir("/")
