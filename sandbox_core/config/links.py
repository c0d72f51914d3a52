"""Following a path, and noting the links on the way."""

from __future__ import annotations

import os
import sys

from sandbox_core.policy.patterns import inside, join

_MAX_LINKS = 40  # as in the kernel
_DATA_VOLUME = "/System/Volumes/Data"


def real_path(path: str | os.PathLike[str]) -> str:
    return plain_spelling(os.path.realpath(path))


def plain_spelling(path: str) -> str:
    """macOS shows each user file a second time under the data volume; Seatbelt sees the first."""
    if sys.platform == "darwin" and inside(path, _DATA_VOLUME):
        return path.removeprefix(_DATA_VOLUME) or "/"
    return path


def trace(path: str) -> tuple[str, tuple[str, ...]]:
    """The real path, which need not exist, and where each link that leads to it lies."""
    real, links, ahead = "/", list[str](), path.split("/")[::-1]
    while ahead:
        name = ahead.pop()
        if name in ("", ".", ".."):
            real = os.path.dirname(real) if name == ".." else real
            continue
        step = join(real, name)
        try:
            target = os.readlink(step) if len(links) < _MAX_LINKS else None
        except OSError:
            target = None
        if target is None:
            real = step
        else:
            links.append(step)
            real = "/" if target.startswith("/") else real
            ahead += target.split("/")[::-1]
    return plain_spelling(real), tuple(links)
