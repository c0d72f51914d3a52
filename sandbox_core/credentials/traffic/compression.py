"""Redacts a gzip or deflate body as it streams, in bounded memory."""

from __future__ import annotations

import zlib
from collections.abc import Iterator

from sandbox_core.credentials.masking import Withheld
from sandbox_core.credentials.replacer import Replacer, StreamReplacer

WINDOW_BITS = {b"gzip": 31, b"x-gzip": 31, b"deflate": 15}
FREE_EXPANSION = 64 << 20
MAX_RATIO = 200
_PIECE = 256 << 10
_SLICE = 16 << 10  # zlib copies what is left of its input at the end of each member


class Inflater:
    """Decompresses a body piece by piece, and refuses one that expands like a zip bomb."""

    def __init__(self, coding: bytes) -> None:
        self._bits = WINDOW_BITS[coding]
        self._member = zlib.decompressobj(self._bits)
        self._read = self._written = 0

    def feed(self, data: bytes, *, final: bool = False) -> Iterator[bytes]:
        self._read += len(data)
        for start in range(0, len(data), _SLICE):
            yield from self._inflate(data[start : start + _SLICE])
        if final and self._read and not self._member.eof:
            raise Withheld("its compressed reply is cut short")

    def _inflate(self, data: bytes) -> Iterator[bytes]:
        piece = b""
        while data or (len(piece) == _PIECE and not self._member.eof):
            if self._member.eof:  # gzip allows one member after another
                self._member = zlib.decompressobj(self._bits)
            try:
                piece = self._member.decompress(data, _PIECE)
            except zlib.error:
                raise Withheld("its compressed reply is damaged") from None
            data = self._member.unused_data if self._member.eof else self._member.unconsumed_tail
            self._written += len(piece)
            if self._written > FREE_EXPANSION + MAX_RATIO * self._read:
                raise Withheld(
                    f"its compressed reply expands past {FREE_EXPANSION >> 20} MiB "
                    f"plus {MAX_RATIO} times its size"
                )
            yield piece


class Recompressor:
    """Decompresses a streamed body, redacts it, and compresses it again."""

    def __init__(self, coding: bytes, redactor: Replacer) -> None:
        self._inflater = Inflater(coding)
        self._stream = StreamReplacer(redactor)
        self._deflater = zlib.compressobj(1, wbits=WINDOW_BITS[coding])

    def feed(self, data: bytes, *, final: bool = False) -> Iterator[bytes]:
        for piece in self._inflater.feed(data, final=final):
            yield self._deflater.compress(self._stream.feed(piece))
        if final:
            yield self._deflater.compress(self._stream.feed(b"", final=True))
        yield self._deflater.flush(zlib.Z_FINISH if final else zlib.Z_SYNC_FLUSH)


def redact_whole(coding: bytes, redactor: Replacer, body: bytes) -> bytes:
    """Redact a compressed body that has arrived whole.

    One with no secret in it keeps its bytes, so that the client's checksum still holds.
    """
    # The compressed bytes count too: a gzip header has room for a name and a comment.
    found, tail = redactor.replace(body) != body, b""
    for piece in Inflater(coding).feed(body, final=True):
        text = tail + piece
        found, tail = found or redactor.replace(text) != text, text[-redactor.longest :]
    return b"".join(Recompressor(coding, redactor).feed(body, final=True)) if found else body
