"""Resolves symbolic links. Two resolvers that disagreed about a path would be a hole.

Only the broker has another, since it must hold each step by a descriptor, in a command's view.
"""

from __future__ import annotations

import errno
import os
import sys
from collections.abc import Callable, Container
from typing import NamedTuple

from sandbox_core.fs.faults import DiskFault, raise_if_fault
from sandbox_core.fs.remote_mounts import Outage, any_remote, outage
from sandbox_core.policy.patterns import MAX_LINKS, inside, join

DATA_VOLUME = "/System/Volumes/Data"
PATH_MAX = 1024 if sys.platform == "darwin" else 4096
# This is the reason to refuse a path, any part of which could be a link that nobody has seen.
UNSEEN = "a folder on its way cannot be entered, or lies too deep to be checked"


class Route(NamedTuple):
    """Where a path leads. `path` need not exist, and holds no link unless the walk ended early.

    `links` has the place of each link on the way. The walk ends early at the step `stopped_at`,
    which the caller picked, or because the path `loops`.
    """

    path: str
    links: tuple[str, ...] = ()
    stopped_at: str = ""
    loops: bool = False

    @property
    def end(self) -> str | None:
        return None if self.stopped_at or self.loops else self.path


def link_target(path: str, unless: Container[int | None] = ()) -> str | None:
    """Where the link at `path` leads. It is empty for what is no link, and None for nothing.

    A name that cannot be seen counts as nothing, but the error numbers in `unless` are raised.
    """
    if outage(path):
        return None
    try:
        return os.readlink(path)
    except OSError as error:
        raise_if_fault(error, path)
        if error.errno in unless:
            raise
        return "" if error.errno == errno.EINVAL else None


def resolve(
    path: str,
    target_of: Callable[[str], str | None] = link_target,
    stop: Callable[[str], object] | None = None,
    start: Route = Route("/"),  # noqa: B008  A Route is immutable.
) -> Route:
    """Walk `path` as the kernel would, from `start`, up to the first step that `stop` picks."""
    real, links, ahead = start.path, list(start.links), path.split("/")[::-1]
    missing = None
    while ahead:
        name = ahead.pop()
        if name in ("", ".", ".."):
            real = os.path.dirname(real) if name == ".." else real
            continue
        step = join(real, name)
        if stop and stop(step):
            return Route(step, tuple(links), stopped_at=step)
        target = None if missing and inside(step, missing) else target_of(step)
        if not target:
            real, missing = step, step if target is None else None
        elif len(links) >= MAX_LINKS:
            return Route(os.path.join(step, *ahead[::-1]), tuple(dict.fromkeys(links)), loops=True)
        else:
            links.append(step)
            real = "/" if target.startswith("/") else real
            ahead += target.split("/")[::-1]
    return Route(plain_spelling(real), tuple(links), loops=start.loops)


def real_path(path: str | os.PathLike[str]) -> str:
    text = os.fspath(path)
    return resolve(text if text.startswith("/") else join(os.getcwd(), text)).path


def follow(path: str) -> Route:
    """Resolve a path that another program will open. It has no `end` if that could differ."""
    return resolve(path, stop=_depends_on_the_caller)


def is_too_long(path: str) -> bool:
    """Whether no system call takes `path`, though a program further down can reach the file."""
    return len(os.fsencode(path)) >= PATH_MAX


def plain_spelling(path: str) -> str:
    """Drop the prefix under which macOS shows each user file again. Seatbelt sees none."""
    if sys.platform == "darwin" and inside(path, DATA_VOLUME):
        return path.removeprefix(DATA_VOLUME) or "/"
    return path


def outage_through_links(path: str) -> Outage | None:
    """The mount that is down on the way to `path`, if there is one."""
    stopped_at = any_remote() and resolve(path, stop=outage).stopped_at
    return outage(stopped_at) if stopped_at else None


def require_answering(path: str) -> None:
    """Raise DiskFault if a mount on the way to `path` is down."""
    if down := outage_through_links(path):
        raise DiskFault(*down)


def _depends_on_the_caller(step: str) -> bool:
    """Whether another process may resolve `step` otherwise.

    Each has its own /proc/self, and one that starts further down can reach what is too long for
    pinfold to name.
    """
    return step in ("/proc", "/dev/fd") or is_too_long(step)
