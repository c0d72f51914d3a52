"""Following a path, and noting the links on the way."""

from __future__ import annotations

import errno
import os
import sys

from sandbox_core.fs.faults import raise_if_fault
from sandbox_core.fs.observations import Observations
from sandbox_core.fs.remote_mounts import outage
from sandbox_core.policy.patterns import MAX_LINKS, inside, join

_DATA_VOLUME = "/System/Volumes/Data"


def real_path(path: str | os.PathLike[str]) -> str:
    return plain_spelling(os.path.realpath(path))


def plain_spelling(path: str) -> str:
    """macOS shows each user file a second time under the data volume; Seatbelt sees the first."""
    if sys.platform == "darwin" and inside(path, _DATA_VOLUME):
        return path.removeprefix(_DATA_VOLUME) or "/"
    return path


def trace(path: str, observations: Observations) -> tuple[str, tuple[str, ...]]:
    """The real path, which need not exist, and where each link that leads to it lies.

    Each step is a look of its own, so that paths with the same parents share them.
    """
    real, links, ahead = "/", list[str](), path.split("/")[::-1]
    missing = None
    while ahead:
        name = ahead.pop()
        if name in ("", ".", ".."):
            real = os.path.dirname(real) if name == ".." else real
            continue
        step = join(real, name)
        pointless = len(links) >= MAX_LINKS or (missing and inside(step, missing))
        target = "" if pointless else observations.see(link_target, step)
        if not target:
            real, missing = step, step if target is None else missing
        else:
            links.append(step)
            real = "/" if target.startswith("/") else real
            ahead += target.split("/")[::-1]
    return plain_spelling(real), tuple(links)


def link_target(path: str) -> str | None:
    """Empty for what is no link, and None where there is nothing."""
    if outage(path):
        return None
    try:
        return os.readlink(path)
    except OSError as error:
        raise_if_fault(error, path)
        return "" if error.errno == errno.EINVAL else None
