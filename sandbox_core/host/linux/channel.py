"""Messages, with descriptors, between the supervisor and the programs that it starts.

Both ends are pinfold's own and out of the sandbox's reach, so marshal is safe here.
"""

from __future__ import annotations

import _socket
import marshal
import os
import sys
from collections.abc import Callable, Sequence

TYPE_CHECKING = False  # importing `typing`, like `socket`, would slow the keeper's start
if TYPE_CHECKING:
    from typing import Any

_MAX_FDS = 8


def send(peer: _socket.socket, message: Any, fds: Sequence[int] = ()) -> None:
    body = marshal.dumps(message)
    whole = len(body).to_bytes(4, "big") + body
    if (sent := peer.sendmsg([whole], _rights(fds))) < len(whole):
        peer.sendall(whole[sent:])


def _rights(fds: Sequence[int]) -> list[tuple[int, int, bytes]]:
    rights = b"".join(fd.to_bytes(4, sys.byteorder) for fd in fds)
    return [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)] if fds else []


def receive(peer: _socket.socket) -> tuple[Any, list[int]]:
    """Raises ConnectionError once the other end is gone."""
    head, extras, _, _ = peer.recvmsg(4, _socket.CMSG_SPACE(4 * _MAX_FDS), _socket.MSG_CMSG_CLOEXEC)
    fds = [fd for _, _, data in extras for fd in memoryview(data).cast("i")]
    missing, parts = int.from_bytes(head, "big"), []
    while missing and (part := peer.recv(missing)):
        parts.append(part)
        missing -= len(part)
    if missing or not head:
        close_all(fds)
        raise ConnectionResetError("the other end has gone")
    return marshal.loads(b"".join(parts)), fds


def answer(peer: _socket.socket, carry_out: Callable[..., list[int]]) -> None:
    """Answer each request with None, or with the error's number, text and path.

    `carry_out` returns the descriptors to hand over. This returns once the other end has gone.
    """
    try:
        while True:
            request, _ = receive(peer)
            fds: list[int] = []
            failure = None
            try:
                fds = carry_out(*request)
            except OSError as error:
                failure = (error.errno, error.strerror, error.filename)
            send(peer, failure, fds)
            close_all(fds)
    except ConnectionError:
        return


def close_all(fds: Sequence[int]) -> None:
    for fd in fds:
        os.close(fd)
