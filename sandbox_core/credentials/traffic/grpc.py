"""Redacts a gRPC reply, which is a run of messages, each after a flag and its length.

A plain search would not do. It would miss a compressed message, spoil the lengths, and hold back
the end of a message that looks like the start of a secret, while the client waits for just that.
"""

from __future__ import annotations

from collections.abc import Iterator

from sandbox_core.credentials.masking import Withheld
from sandbox_core.credentials.replacer import Replacer, StreamReplacer
from sandbox_core.credentials.traffic import compression
from sandbox_core.credentials.traffic import headers as fields
from sandbox_core.credentials.traffic.headers import Headers

MAX_COMPRESSED = 16 << 20
_PREFIX = 5


def is_grpc(headers: Headers) -> bool:
    media_type = fields.value(headers, b"content-type").partition(b";")[0].strip().lower()
    return media_type.partition(b"+")[0] == b"application/grpc"


class MessageRedactor:
    """`coding` is the reply's grpc-encoding."""

    def __init__(self, redactor: Replacer, coding: bytes) -> None:
        self._redactor = redactor.fitted()  # A message has lengths of its own inside.
        self._stream, self._coding = StreamReplacer(self._redactor), coding
        self._prefix = b""
        self._left = 0  # So many bytes of the current message are still to come.
        self._compressed = bytearray()

    def feed(self, data: bytes, *, final: bool = False) -> Iterator[bytes]:
        rest = memoryview(data)
        while rest:
            if missing := _PREFIX - len(self._prefix):
                self._prefix, rest = self._prefix + rest[:missing], rest[missing:]
                if len(self._prefix) < _PREFIX:
                    break
                yield self._begin()
            piece, rest = bytes(rest[: self._left]), rest[self._left :]
            yield self._take(piece)
        if final and self._prefix:
            raise Withheld("its gRPC reply ends in the middle of a message")

    def _begin(self) -> bytes:
        flag, self._left = self._prefix[0], int.from_bytes(self._prefix[1:], "big")
        if flag == 0:
            return self._prefix
        if flag != 1 or self._coding not in compression.WINDOW_BITS or self._left > MAX_COMPRESSED:
            raise Withheld(
                f"a compressed gRPC message can be searched for masked secrets only as gzip or "
                f"deflate, and up to {MAX_COMPRESSED >> 20} MiB"
            )
        return b""

    def _take(self, piece: bytes) -> bytes:
        self._left -= len(piece)
        is_compressed = self._prefix[0]
        if not self._left:
            self._prefix = b""
        if not is_compressed:
            return self._stream.feed(piece, final=not self._left)
        self._compressed += piece
        if self._left:
            return b""
        whole = compression.redact_whole(self._coding, self._redactor, bytes(self._compressed))
        self._compressed.clear()
        return b"\1" + len(whole).to_bytes(4, "big") + whole
