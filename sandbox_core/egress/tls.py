"""TLS on top of a stream.

It works on memory buffers and not on the socket, since the proxy has already read the hello.
"""

from __future__ import annotations

import ssl

from sandbox_core.egress.stream import Stream
from sandbox_core.log import logged

_RECORD = 16 * 1024  # RFC 8446, section 5.1


class TlsStream(Stream):
    """The client's end of a TLS connection if it gets a server's `name`, else the server's."""

    def __init__(self, below: Stream, context: ssl.SSLContext, name: str | None = None) -> None:
        super().__init__(below.socket)
        self._below = below
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, name is None, name)
        self._ended = self._ended_below = False

    @property
    def wire(self) -> Stream:
        return self._below.wire

    @property
    def speaks_http2(self) -> bool:
        return self._tls.selected_alpn_protocol() == "h2"

    def handshake(self, deadline: float) -> None:
        while True:
            try:
                return self._tls.do_handshake()
            except ssl.SSLWantReadError:
                pass
            finally:
                self._below.write(self._outgoing.read())  # After a failure, this sends the alert.
            if self._ended_below:
                raise ConnectionResetError("the connection closed during the TLS handshake")
            self._feed(self._below.receive(deadline))

    def read(self) -> bytes | None:
        if self._unread:
            return super().read()
        while (data := self._decrypt()) is None:
            if (sealed := self._below.read()) is None:
                return None
            self._feed(sealed)
        return data

    def write(self, data: bytes) -> None:
        if data:
            self._tls.write(data)
            self._below.write(self._outgoing.read())

    def end(self) -> None:
        if self._ended:
            return
        self._ended = True
        # OpenSSL fails a shutdown that finds records waiting, so they are read first.
        while data := self._decrypt():
            self._unread += data
        with logged(ssl.SSLError):
            self._tls.unwrap()
        self._below.write(self._outgoing.read())
        self._below.end()

    def _feed(self, sealed: bytes) -> None:
        if sealed:
            self._incoming.write(sealed)
        else:
            self._ended_below = True

    def _decrypt(self) -> bytes | None:
        records = []
        # Many peers hang up without a close_notify. HTTP's own framing shows what was cut short.
        finished = self._ended_below
        try:
            while record := self._tls.read(_RECORD):
                records.append(record)
            finished = True
        except ssl.SSLZeroReturnError:
            finished = True
        except ssl.SSLWantReadError:
            pass
        self._below.write(self._outgoing.read())
        return b"".join(records) if records or finished else None
