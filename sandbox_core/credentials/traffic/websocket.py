"""Redacts the frames that a WebSocket server sends (RFC 6455, section 5)."""

from __future__ import annotations

from sandbox_core.credentials.masking import Withheld
from sandbox_core.credentials.replacer import Replacer, StreamReplacer

_FIN, _RESERVED, _CONTROL, _OPCODE = 0x80, 0x70, 0x08, 0x0F
_MASKED = 0x80
_MAX_CONTROL = 125
_LENGTH_BYTES = {126: 2, 127: 8}
# A longer frame goes on in fragments, as section 5.4 lets an intermediary send it.
MAX_HELD_FRAME = 1 << 20


class FrameRedactor:
    """Reads a server's frames as they arrive, and writes them again without the secrets."""

    def __init__(self, redactor: Replacer) -> None:
        self._redactor = redactor
        self._message = StreamReplacer(redactor)  # A secret may span the fragments of a message.
        self._buffer = bytearray()
        self._flags: int | None = None  # This is the first byte of the frame being read.
        self._remaining = 0

    def feed(self, data: bytes) -> bytes:
        self._buffer += data
        frames = []
        while (flags := self._read_head()) is not None:
            size = min(self._remaining, MAX_HELD_FRAME)
            if len(self._buffer) < size:
                break
            payload = bytes(self._buffer[:size])
            del self._buffer[:size]
            self._remaining -= size
            # The rest of a long frame goes on as a continuation, whose opcode is 0.
            self._flags = flags & ~_OPCODE if self._remaining else None
            if flags & _CONTROL:
                payload = self._redactor.replace(payload)[:_MAX_CONTROL]
            else:
                flags = flags & ~_FIN if self._remaining else flags
                payload = self._message.feed(payload, final=bool(flags & _FIN))
            frames.append(_frame(flags, payload))
        return b"".join(frames)

    def _read_head(self) -> int | None:
        """Return the current frame's first byte, or None until its whole head has arrived."""
        if self._flags is None and len(self._buffer) >= 2:
            flags, length = self._buffer[:2]
            if flags & _RESERVED or length & _MASKED or (flags & _CONTROL and length > 125):
                raise Withheld(
                    "it sent a WebSocket frame that cannot be searched for masked secrets"
                )
            end = 2 + _LENGTH_BYTES.get(length, 0)
            if len(self._buffer) >= end:
                self._remaining = int.from_bytes(self._buffer[2:end], "big") if end > 2 else length
                self._flags = flags
                del self._buffer[:end]
        return self._flags


def _frame(flags: int, payload: bytes) -> bytes:
    if len(payload) <= _MAX_CONTROL:
        return bytes([flags, len(payload)]) + payload
    code = 126 if len(payload) < 1 << 16 else 127
    return bytes([flags, code]) + len(payload).to_bytes(_LENGTH_BYTES[code], "big") + payload
