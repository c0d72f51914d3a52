"""Whether a settings.local.json is the user's own, or came with the repository."""

from __future__ import annotations

import hashlib
import os
from functools import lru_cache
from pathlib import Path

from sandbox_core.fs import disk
from sandbox_core.fs.links import real_path
from sandbox_core.fs.stamps import target_stamp
from sandbox_core.host.checkout import Checkout, find_checkout
from sandbox_core.host.git import GitError, git
from sandbox_core.host.place import Place
from sandbox_core.log import logged
from sandbox_core.policy.patterns import fold, inside, join, lineage


def is_tracked(place: Place, file: str) -> bool:
    """Whether git tracks `file`, or was ever seen to: a sandboxed command can edit the index."""
    checkout = _checkout(place, os.path.dirname(os.path.dirname(file)))
    mark = tracked_mark(place, file)
    if disk.lexists(str(mark)):
        return True
    if checkout is None or checkout.git_dir is None:
        return False
    try:
        if not _in_index(
            checkout, file, target_stamp(join(checkout.git_dir, "index")), target_stamp(file)
        ):
            return False
    except GitError:
        return True
    with logged(OSError):  # inside the sandbox, where nothing is enforced from here
        place.folders.make_private(mark.parent)
        mark.touch()
    return True


@lru_cache(maxsize=64)
def tracked_mark(place: Place, file: str) -> Path:
    """The empty file that remembers it. Only the user can remove it."""
    name = hashlib.sha256(os.fsencode(file)).hexdigest()[:16]
    return place.folders.private / "tracked-v1" / name


@lru_cache(maxsize=64)
def _checkout(place: Place, folder: str) -> Checkout | None:
    if folder in (place.root, place.start) and place.git_dir:
        return Checkout(place.root, place.main_root, place.git_dir, place.common_dir)
    return find_checkout(folder) if place.git_dir else None


@lru_cache(maxsize=64)
def _in_index(checkout: Checkout, file: str, *stamps: object) -> bool:
    """It counts too if a tracked link or a submodule leads to it, or if it links to such a file."""
    paths = {path for path in (file, real_path(file)) if inside(path, checkout.root)}
    names = {os.path.relpath(path, checkout.root) for path in paths}
    folders = {os.path.dirname(name) or name for name in names}
    where = [f"--git-dir={checkout.git_dir}", f"--work-tree={checkout.root}"]
    specs = [f":(literal,icase){folder}" for folder in folders]
    listed = git([*where, "ls-files", "-z", "--", *specs], checkout.root, timeout=10).stdout
    tracked = {fold("/" + name) for name in os.fsdecode(listed).split("\0") if name}
    return any(step in tracked for name in names for step in lineage(fold("/" + name)))
