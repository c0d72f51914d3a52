"""The supervisor's end of a connection from the relay."""

from __future__ import annotations

import array
import os
import socket
import time
from typing import Protocol

from sandbox_core.claude import wire
from sandbox_core.log import logged

_MAX_FDS = 3


class EntryCaller(Protocol):
    """The entry that waits for a script to be run. `fds` are its input and its two outputs."""

    fds: list[int]

    def send(self, *fields: str | bytes) -> None: ...

    def print(self, fd: int, text: str) -> None: ...

    def refuse(self, reason: str) -> None: ...

    def receive(self) -> list[bytes] | None: ...

    def release_fds(self) -> None: ...

    def close(self) -> None: ...


class SocketCaller:
    """An `EntryCaller` that is reached through the relay's socket."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._decoder = wire.Decoder()
        self.fds: list[int] = []  # These came with the request.

    def fileno(self) -> int:
        return self._socket.fileno()

    def request(self) -> list[bytes]:
        """Read the first message, which has to arrive whole within the time limit."""
        deadline = time.monotonic() + wire.STALL_SECONDS
        try:
            while (message := self._decoder.take()) is None:
                self._socket.settimeout(max(deadline - time.monotonic(), 0.001))
                self._receive_with_fds()
        except TimeoutError:
            raise wire.BadMessage(f"the call took over {wire.STALL_SECONDS} s to arrive") from None
        self._socket.settimeout(None)
        return message

    def receive(self) -> list[bytes] | None:
        """Read a later message. Return None once the relay has gone, or has sent a bad one."""
        with logged(OSError, wire.BadMessage):
            while (message := self._decoder.take()) is None:
                if not (data := self._socket.recv(4096)):
                    return None
                self._decoder.feed(data)
            return message
        return None

    def send(self, *fields: str | bytes) -> None:
        with logged(OSError):  # `receive` will report that the relay has gone.
            self._socket.sendall(wire.encode(*map(os.fsencode, fields)))

    def send_socket(self, sent: socket.socket) -> None:
        socket.send_fds(self._socket, [wire.encode(b"socket")], [sent.fileno()])

    def print(self, fd: int, text: str) -> None:
        if text:
            self.send("print", str(fd), _shown(text.removesuffix("\n") + "\n"))

    def refuse(self, reason: str) -> None:
        self.send("refused", _shown(reason))

    def release_fds(self) -> None:
        while self.fds:
            os.close(self.fds.pop())

    def close(self) -> None:
        self.release_fds()
        with logged(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # This wakes a thread that waits in `receive`.
        self._socket.close()

    def _receive_with_fds(self) -> None:
        fds = array.array("i")
        room = socket.CMSG_LEN((_MAX_FDS - len(self.fds)) * fds.itemsize)
        data, ancillary, _, _ = self._socket.recvmsg(1 << 16, room)
        for level, kind, content in ancillary:
            if (level, kind) == (socket.SOL_SOCKET, socket.SCM_RIGHTS):
                fds.frombytes(content[: len(content) - len(content) % fds.itemsize])
        for fd in fds:
            os.set_inheritable(fd, False)
            self.fds.append(fd)
        if not data:
            raise EOFError
        self._decoder.feed(data)


def _shown(text: str) -> bytes:
    return text.replace("\0", "\\0").encode(errors="backslashreplace")
