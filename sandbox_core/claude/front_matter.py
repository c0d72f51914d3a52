"""The YAML at the top of a skill, an agent or a command, as unparsed text."""

from __future__ import annotations

import os
import re

from sandbox_core.log import logged

MAX_BYTES = 64 << 10
_FRONT_MATTER = re.compile(rb"\A(?:\xef\xbb\xbf)?\s*---(.*?)(?:^---|\Z)", re.DOTALL | re.MULTILINE)


def front_matter(file: str) -> bytes:
    """As far as it lies within the file's first MAX_BYTES."""
    if os.path.isfile(file):
        with logged(OSError), open(os.open(file, os.O_RDONLY | os.O_NONBLOCK), "rb") as stream:
            return front_matter_in(stream.read(MAX_BYTES) or b"")
    return b""


def front_matter_in(text: bytes) -> bytes:
    found = _FRONT_MATTER.match(text)
    return found[1] if found else b""
