"""Drops the sandbox's changes to an environment once the user has changed their own.

A layer would otherwise show files of two installations together, such as two versions of a package.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Iterator
from fnmatch import filter as matching

from sandbox_core.fs import atomic, disk, nofollow
from sandbox_core.fs.walk import remove_tree
from sandbox_core.log import logged

_PACKAGES = ("lib", "*", "site-packages")  # Every installation changes this folder's time.


def drop_outdated(own: str, user: str, globs: Iterable[str]) -> int:
    """Remove what `globs` match in `own` wherever `user` has a later change under that name.

    Returns a number that changes whenever any session has removed something. The layer then has to
    be mounted anew, since overlayfs holds on to a removed folder that is still in use.
    """
    mark = f"{own}.dropped"
    for glob in globs:
        for path in _matches(own, glob.split("/")):
            theirs = user + path[len(own) :]
            with logged(OSError):
                if (changed := _changed(theirs)) and changed > _changed(path):
                    remove_tree(path)
                    atomic.replace(mark, b"")
                elif disk.kind(path) == stat.S_IFLNK and os.readlink(path) == theirs:
                    nofollow.remove(path)  # It stood in for the layer, and would lead to itself.
    return found.st_mtime_ns if (found := disk.status(mark)) else 0


def _changed(path: str) -> int:
    """When the environment or the file was last changed, or 0 if it is absent."""
    paths = [*_matches(path, _PACKAGES)] or [path]
    return max(found.st_mtime_ns if (found := disk.status(each)) else 0 for each in paths)


def _matches(folder: str, parts: Iterable[str]) -> Iterator[str]:
    """Yield the paths below `folder` that have these names. No link is followed."""
    first, *rest = parts
    if disk.kind(folder) == stat.S_IFDIR:
        for name in matching([entry.name for entry in disk.entries(folder)], first):
            path = f"{folder}/{name}"
            yield from _matches(path, rest) if rest else (path,)
