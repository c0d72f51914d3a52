"""Keeps commands from the sockets, named pipes and locks of programs outside the sandbox.

No mount can shut those. The broker tells them from the commands' own by having
seen those being made, so it also knows one of the host's that is newer than a command.
"""

from __future__ import annotations

import _socket
import errno
import os
import resource
import stat
import time

from sandbox_core.broker import operations as op
from sandbox_core.broker.caller import Caller, WouldBlock
from sandbox_core.broker.judging import Judging
from sandbox_core.broker.resolving import Entry
from sandbox_core.host.linux.syscalls import failure
from sandbox_core.policy.lock_names import GIT_LOCKS, LOCK_ENDINGS, sockets_of

SOCKETS = "/dev/.sockets"  # Only in this folder can a command reach a socket of the host's.
_FIRST_SWEEP = 64
_BRIEF_SECONDS = 1  # An editor's own git library keeps a lock for less than this.


class Endpoints:
    def __init__(self, caller: Caller, judging: Judging) -> None:
        self._caller, self._judging = caller, judging
        # Each is kept with a handle, so that nothing of the host's can take its inode's number.
        self._own: dict[tuple[int, int], int] = {}
        self._next_sweep = _FIRST_SWEEP

    def made(self, entry: Entry) -> None:
        """A command has just made this socket, pipe or lock of git's."""
        found = os.fstat(pin := entry.pin(self._caller))
        if len(self._own) >= self._next_sweep:
            self._sweep()
        self._own[found.st_dev, found.st_ino] = os.dup(pin)

    def pin_for_connecting(self, entry: Entry) -> int:
        """A handle on the socket. Raises OSError unless a command has made it, or it is listed."""
        found = os.fstat(pin := entry.pin(self._caller))
        if self._is_own(found):
            return pin
        # A view mounts each listed socket there, and no command can write that folder.
        if entry.folder == SOCKETS and os.path.samestat(found, os.lstat(entry.path)):
            return pin
        if not self._is_the_hosts(pin):  # Programs take this error as leave to replace it.
            raise failure(errno.ECONNREFUSED)
        self._judging.ask(op.Connect(entry.path, stat.S_IFSOCK))  # This explains it.
        raise failure(errno.EACCES)

    def guard(self, entry: Entry, kind: int) -> None:
        """Raises OSError if `entry`, of that `kind`, is a socket or a lock of the host's."""
        if kind == stat.S_IFSOCK:
            if self._is_the_hosts(entry.pin(self._caller)):
                self._judging.ask(op.Displace(entry.path, kind))
        elif kind == stat.S_IFREG and entry.name.lower() in GIT_LOCKS:
            if not self._is_own(found := os.fstat(entry.pin(self._caller))):
                if abs(time.time() - found.st_ctime) < _BRIEF_SECONDS:
                    raise WouldBlock(interruptible=False)
                self._judging.ask(op.BreakLock(entry.path, kind))
        elif kind == stat.S_IFREG and entry.name.endswith(LOCK_ENDINGS):
            for socket in sockets_of(entry.path):
                try:  # A link is followed, since that is how a listed socket is shown.
                    pin = self._caller.keep(os.open(socket, os.O_PATH))
                except OSError:  # Usually it is the lock of something else.
                    continue
                if self._is_the_hosts(pin):
                    self._judging.ask(op.Displace(entry.path, kind, socket))

    def guard_pipe(self, entry: Entry) -> None:
        """Raises OSError unless a command may open this pipe for writing.

        Whether a program outside reads it cannot be found out without waking that program.
        """
        is_the_callers = entry.is_anonymous() or entry.is_open_for_writing()
        is_own = is_the_callers or self._is_own(os.fstat(entry.pin(self._caller)))
        if not (is_own or self._judging.screen.is_opened_by_name(entry.path)):
            raise self._judging.refusal("pipe", entry.path, errno.EACCES)

    def _sweep(self) -> None:
        """Let go of those out of use. If too many remain, the oldest pass for the host's."""
        own, most = self._own, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4
        for key, pin in [*own.items()]:
            found = os.fstat(pin)
            if not found.st_nlink or (stat.S_ISSOCK(found.st_mode) and not self._is_bound(pin)):
                os.close(own.pop(key))
        while len(own) > most:
            os.close(own.pop(next(iter(own))))
        self._next_sweep = max(2 * len(own), _FIRST_SWEEP)

    def _is_own(self, found: os.stat_result) -> bool:
        return (found.st_dev, found.st_ino) in self._own

    def _is_the_hosts(self, pin: int) -> bool:
        found = os.fstat(pin)
        return stat.S_ISSOCK(found.st_mode) and not self._is_own(found) and self._is_bound(pin)

    def _is_bound(self, pin: int) -> bool:
        # No server notices a datagram socket's connect: it sends nothing, and a stream's is refused
        # for its type. Only a socket that nothing holds, in any namespace, gives ECONNREFUSED.
        probe = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM)
        try:
            with self._caller.naming(pin) as path:
                return probe.connect_ex(path) != errno.ECONNREFUSED
        finally:
            probe.close()
