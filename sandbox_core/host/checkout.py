"""Finds the git checkout around a folder, by reading its files (gitrepository-layout(5))."""

from __future__ import annotations

import os
from typing import NamedTuple

from sandbox_core.fs import disk, nofollow
from sandbox_core.fs.links import real_path
from sandbox_core.policy.patterns import join, lineage


class Checkout(NamedTuple):
    """A working tree. For a linked worktree, `main_root` is the repository's first one."""

    root: str
    main_root: str
    git_dir: str | None = None
    common_dir: str | None = None


def find_checkout(start: str) -> Checkout | None:
    for root in lineage(start):
        marker = join(root, ".git")
        git_dir = (
            real_path(marker) if disk.is_folder(marker) else pointer_target(marker, "gitdir: ")
        )
        if git_dir and disk.lexists(join(git_dir, "HEAD")):
            return _checked(root, git_dir)
    return None


def _checked(root: str, git_dir: str) -> Checkout:
    """The checkout at `root`. A `.git` that points into another checkout gives no claim on it."""
    marker = join(root, ".git")
    if git_dir == marker:
        return Checkout(root, root, git_dir, git_dir)
    common_dir = pointer_target(join(git_dir, "commondir"))
    if common_dir is None:  # It is a submodule, or was made with `--separate-git-dir`.
        anothers = os.path.basename(git_dir) == ".git"
        return Checkout(root, root) if anothers else Checkout(root, root, git_dir, git_dir)
    registered = os.path.dirname(git_dir) == join(common_dir, "worktrees")
    if not registered or pointer_target(join(git_dir, "gitdir")) != marker:
        return Checkout(root, root)
    main_root, name = os.path.split(common_dir)
    return Checkout(root, main_root if name == ".git" else root, git_dir, common_dir)


def pointer_target(file: str, prefix: str = "") -> str | None:
    """The real path that one of git's pointer files names."""
    try:
        text = os.fsdecode(nofollow.read(real_path(file)).data).rstrip("\r\n")
    except OSError:
        return None
    if text == prefix or not text.startswith(prefix) or "\0" in text:
        return None
    return real_path(os.path.join(os.path.dirname(file), text.removeprefix(prefix)))
