"""Range requests, which could otherwise fetch a stored secret a few bytes at a time.

The server is asked for a margin on both sides, so that a secret on the edge is seen whole.
The margin is cut off again after redaction.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from sandbox_core.credentials.masking import Withheld

_RANGE = re.compile(rb"bytes=(\d{0,18})-(\d{0,18})")
_CONTENT_RANGE = re.compile(rb"bytes (\d{1,18})-(\d{1,18})/(\d{1,18})")


@dataclass
class Window:
    """The part of a reply's body that the client gets."""

    skip: int
    length: int
    content_range: bytes

    def cut(self, data: bytes) -> bytes:
        """Take the body's next piece, and return what of it lies in the window."""
        kept = data[self.skip : self.skip + self.length]
        self.skip = max(0, self.skip - len(data))
        self.length -= len(kept)
        return kept


@dataclass(frozen=True)
class ByteRange:
    """The range that a client asked for (RFC 9110, section 14.1.2).

    Without `first`, `last` counts bytes from the end.
    """

    first: int | None
    last: int | None
    margin: int

    @classmethod
    def parse(cls, header: bytes, margin: int) -> ByteRange | None:
        """Read a Range header. Return None if it is malformed, or has several ranges."""
        if not (match := _RANGE.fullmatch(header)) or not any(match.groups()):
            return None
        first, last = (int(number) if number else None for number in match.groups())
        if first is not None and last is not None and last < first:
            return None
        return cls(first, last, margin)

    def widened(self) -> bytes:
        """Return the Range header for the server, which has the margin on both sides."""
        first = b"" if self.first is None else b"%d" % max(0, self.first - self.margin)
        last = b"" if self.last is None else b"%d" % (self.last + self.margin)
        return b"bytes=%s-%s" % (first, last)

    def window(self, content_range: bytes) -> Window:
        """Find the client's range in the server's reply.

        If it lies past the end, the length is 0.
        """
        if not (match := _CONTENT_RANGE.fullmatch(content_range)):
            raise Withheld("its partial reply does not say which bytes of how many it holds")
        start, end, total = map(int, match.groups())
        if self.first is None:
            first, last = max(0, total - (self.last or 0)), total
        else:
            first, last = self.first, total if self.last is None else self.last
        if first >= total:
            return Window(0, 0, b"bytes */%d" % total)
        # A secret that the reply's edge cuts in two is not recognised, so the margins stay back.
        last = min(last, end if end == total - 1 else end - self.margin)
        if start > max(0, first - self.margin) or last < first:
            raise Withheld("its partial reply is too narrow to be searched for masked secrets")
        return Window(first - start, last - first + 1, b"bytes %d-%d/%d" % (first, last, total))
