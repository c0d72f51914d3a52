"""The gateway's own thread, which waits on every listening socket."""

from __future__ import annotations

import errno
import selectors
import socket
import threading
import time
from collections.abc import Callable

from sandbox_core.egress.outbound.connecting import family_of
from sandbox_core.log import logged

OnConnection = Callable[[socket.socket], None]
OnDatagram = Callable[[bytes], bytes | None]  # It returns the reply, if there is one.
_DATAGRAM_BYTES = 4096


def listen(
    address: str,
    port: int,
    new_socket: Callable[[int, int], socket.socket] = socket.socket,
    kind: int = socket.SOCK_STREAM,
) -> socket.socket:
    """Return a bound socket that does not block. `new_socket` decides whose network it is in."""
    sock = new_socket(family_of(address), kind)
    try:
        if kind == socket.SOCK_STREAM:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sock.bind((address, port))
        if kind == socket.SOCK_STREAM:
            sock.listen(socket.SOMAXCONN)
        sock.setblocking(False)
    except OSError:
        sock.close()
        raise
    return sock


class Acceptor:
    """Calls back when a socket is ready. Callbacks share one thread, so none may wait."""

    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._lock = threading.Lock()
        self._closed = False
        self._stop, self._stopped = socket.socketpair()
        self._selector.register(self._stopped, selectors.EVENT_READ)
        self._thread = threading.Thread(target=self._run, name="gateway", daemon=True)
        self._thread.start()

    def accept(self, listener: socket.socket, callback: OnConnection) -> None:
        def ready() -> None:
            with self._lock:
                client = listener.accept()[0]
            callback(client)

        self.watch(listener, ready)

    def answer(self, sock: socket.socket, callback: OnDatagram) -> None:
        def ready() -> None:
            question, sender = sock.recvfrom(_DATAGRAM_BYTES)
            if reply := callback(question):
                sock.sendto(reply, sender)

        self.watch(sock, ready)

    def watch(self, sock: socket.socket, ready: Callable[[], None]) -> None:
        with self._lock:
            if self._closed:
                sock.close()
            else:
                self._selector.register(sock, selectors.EVENT_READ, ready)

    def remove(self, sock: socket.socket) -> None:
        with self._lock:
            if not self._closed:
                self._selector.unregister(sock)
            sock.close()

    def close(self) -> None:
        with self._lock:
            if self._closed:
                return
            self._closed = True
        with logged(OSError):
            self._stop.send(b".")
        self._thread.join()
        with self._lock:
            for key in list(self._selector.get_map().values()):
                assert isinstance(key.fileobj, socket.socket)
                key.fileobj.close()
            self._selector.close()
            self._stop.close()

    def _run(self) -> None:
        while True:
            for key, _ in self._selector.select():
                if key.data is None:
                    return
                try:
                    key.data()
                except OSError as error:
                    # The listener stays ready while descriptors are short, so do not spin on it.
                    if error.errno in (errno.EMFILE, errno.ENFILE):
                        time.sleep(0.05)
                except Exception:  # one bad message must not take the network from the session
                    import traceback

                    traceback.print_exc()
