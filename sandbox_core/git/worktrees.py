"""The other worktrees of a place's repository, and which worktrees are tickets."""

from __future__ import annotations

import os
from pathlib import Path

from sandbox_core.fs import disk
from sandbox_core.fs.observations import Observations, names_in
from sandbox_core.git.formats.layout import TICKET_MARK
from sandbox_core.host.checkout import find_checkout, pointer_target
from sandbox_core.host.folders import Folders
from sandbox_core.host.place import Place
from sandbox_core.log import logged
from sandbox_core.policy.patterns import join


def is_ticket(place: Place) -> bool:
    """Whether `pinfold ticket start` made this worktree."""
    linked = place.git_dir not in (None, place.common_dir)
    marked = linked and disk.lexists(f"{place.git_dir}/{TICKET_MARK}")
    return marked or is_recorded(place.folders, place.root)


def is_recorded(folders: Folders, path: str) -> bool:
    """Whether `path` is a ticket's worktree or git folder. No sandbox can change the answer."""
    return disk.lexists(str(_record(folders, path)))


def record_ticket(folders: Folders, *paths: str) -> None:
    for path in paths:
        record = _record(folders, path)
        folders.make_private(record.parent)
        record.write_text("version 1\n")


def forget_ticket(folders: Folders, *paths: str) -> None:
    for path in paths:
        record = _record(folders, path)
        with logged(OSError):
            record.unlink()
            record.parent.rmdir()


def _record(folders: Folders, path: str) -> Path:
    """The file that records a ticket. It is named after `path`, so that `sh` can find it too."""
    return Path(f"{folders.private}/tickets{path}/{TICKET_MARK}")


def is_worktree_of(folder: str, place: Place) -> bool:
    """Whether `folder` is a worktree of the place's repository.

    It must point back at the repository, since a command can forge git's list of worktrees.
    """
    checkout = find_checkout(folder) if place.common_dir else None
    if checkout is None:
        return False
    return checkout.root == folder and checkout.common_dir == place.common_dir


def other_worktrees(place: Place, observations: Observations) -> list[str]:
    """The folders that git lists as the repository's other worktrees."""
    if place.common_dir is None:
        return []
    folder = join(place.common_dir, "worktrees")
    pointers = (f"{folder}/{name}/gitdir" for name in observations.see(names_in, folder))
    markers = filter(None, (observations.see(pointer_target, pointer) for pointer in pointers))
    roots = dict.fromkeys((place.main_root, *map(os.path.dirname, markers)))
    return [root for root in roots if root != place.root]
