"""Serves an entry that is only `sh`, by taking its script, variables and output from /proc.

That spares the usual command an interpreter's start. Whatever cannot be taken exactly is
declined, and the entry then sends it through the relay.
"""

from __future__ import annotations

import os
import re
import select
import signal
import socket
import stat
import threading
from contextlib import ExitStack

from sandbox_core.claude import client_process
from sandbox_core.claude.entry.commands import ScriptRequest
from sandbox_core.claude.wire import CANNOT_RUN, SIGNALS
from sandbox_core.log import logged

_SIGNALS = {name.removeprefix("SIG").encode(): signal.Signals[name] for name in SIGNALS}
# These are descriptors of hooks/entry, which has redirected its own 0, 1 and 2.
_SLOT, _OUTPUTS, _INPUT = 3, (6, 7), 8


class ProcCaller:
    """An `EntryCaller` that is reached through /proc. Raises OSError if that will not do."""

    def __init__(self, pid: int, incoming: int, outgoing: int) -> None:
        self._pid, self._receiving, self._closed = pid, threading.Lock(), False
        with ExitStack() as held:

            def hold(fd: int) -> int:
                held.callback(os.close, fd)
                return fd

            self._ended = hold(client_process.handle(pid))
            self._folder = hold(os.open(f"/proc/{pid}", os.O_RDONLY))
            # In a process namespace, its number means another process here.
            theirs = os.stat(f"fd/{_SLOT}", dir_fd=self._folder)
            if not os.path.samestat(theirs, os.fstat(incoming)):
                raise OSError("another process")
            script = self._read("cmdline").split(b"\0")[-2]
            cwd = os.readlink(b"cwd", dir_fd=self._folder)
            self.call = ScriptRequest.of([script, cwd, *self._read("environ").split(b"\0")])
            if not os.path.isdir(cwd):
                raise OSError("its folder has been removed")
            source, *_ = map(hold, self._input())
            self.fds = [source, *(hold(self._log(fd)) for fd in _OUTPUTS)]
            self._incoming, self._outgoing = hold(os.dup(incoming)), hold(os.dup(outgoing))
            self._held = held.pop_all()

    def send(self, *fields: str | bytes) -> None:
        with logged(OSError):
            os.write(self._outgoing, b"%d %s\n" % (self._pid, os.fsencode(fields[-1])))

    def print(self, fd: int, text: str) -> None:
        with logged(OSError), open(self.fds[fd], "wb", closefd=False) as file:
            lines = text.removesuffix("\n") + "\n" if text else ""
            file.write(lines.encode(errors="backslashreplace"))

    def refuse(self, reason: str) -> None:
        self.print(2, f"pinfold: {reason.removeprefix('pinfold: ')}")
        self.send("exit", str(CANNOT_RUN))

    def receive(self) -> list[bytes] | None:
        """Wait for the next signal. Return None once the entry has gone, or the call is over."""
        with self._receiving:
            if self._closed:
                return None
            watch = select.poll()
            for fd in (self._incoming, self._ended):
                watch.register(fd, select.POLLIN)
            if self._incoming not in dict(watch.poll()):
                return None
            number = _SIGNALS.get(os.read(self._incoming, 4).strip())
        return [b"signal", b"%d" % number] if number else None

    def release_fds(self) -> None:
        """Do nothing, since the outputs are files, and nobody waits for a file to be closed."""

    def close(self) -> None:
        with logged(OSError):
            os.write(self._incoming, b"over")  # This wakes `receive`.
        with self._receiving:
            self._closed = True
            self._held.close()

    def _read(self, name: str) -> bytes:
        with open(os.open(name, os.O_RDONLY, dir_fd=self._folder), "rb", 0) as file:
            return file.readall()

    def _input(self) -> list[int]:
        """Return the command's input, and then any descriptor that has to stay open with it.

        Where a command has a here-document or a `<`, Claude Code leaves it a socket on which
        nothing ever comes. A socket cannot be opened again, but a new one is just as silent.
        """
        script = self.call.script
        if not script.reads_input:
            return [os.open(os.devnull, os.O_RDWR)]
        is_socket = stat.S_ISSOCK(os.stat(f"fd/{_INPUT}", dir_fd=self._folder).st_mode)
        if not (script.command and is_socket):
            raise OSError("something may come on its input")
        return [end.detach() for end in socket.socketpair()]

    def _log(self, fd: int) -> int:
        """Open the entry's output `fd` again, which is the same only for a file in append mode."""
        flags = re.search(rb"flags:\s*([0-7]+)", self._read(f"fdinfo/{fd}"))
        is_file = stat.S_ISREG(os.stat(f"fd/{fd}", dir_fd=self._folder).st_mode)
        if not (is_file and flags and int(flags[1], 8) & os.O_APPEND):
            raise OSError("its output is not a log")
        return os.open(f"fd/{fd}", os.O_WRONLY | os.O_APPEND, dir_fd=self._folder)
