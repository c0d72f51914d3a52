"""The hook through which Git LFS uploads. A push without it sends pointers to nothing."""

from __future__ import annotations

import re

# As git-lfs writes it. Only the message varies, and it is inert within its quotes.
_STOCK = (
    rb"#!/bin/sh\ncommand -v git-lfs >/dev/null 2>&1 \|\| \{ "
    rb'(?:echo >&2|printf >&2 "\\n%s\\n\\n") "(?:[\w .,/()\'-]|\\n){0,400}"; exit 2; \}\n'
    rb'git lfs pre-push "\$@"\n?'
)


def is_upload_hook(path: str, data: bytes) -> bool:
    """Whether it runs the user's own git-lfs, and nothing that a command chose."""
    return path.endswith("hooks/pre-push") and bool(re.fullmatch(_STOCK, data))
