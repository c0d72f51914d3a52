"""The YAML at the top of a skill, an agent or a command, which can give it hooks."""

from __future__ import annotations

import re

MAX_BYTES = 64 << 10
_FRONT_MATTER = re.compile(rb"\A(?:\xef\xbb\xbf)?\s*---(.*?)(?:^---|\Z)", re.DOTALL | re.MULTILINE)
_MAY_HAVE_HOOKS = re.compile(rb"hooks|\\[xuU\r\n]")  # YAML can spell a key with escapes.


def front_matter_in(text: bytes) -> bytes:
    found = _FRONT_MATTER.match(text)
    return found[1] if found else b""


def may_have_hooks(front_matter: bytes) -> bool:
    return len(front_matter) > MAX_BYTES // 2 or bool(_MAY_HAVE_HOOKS.search(front_matter))
