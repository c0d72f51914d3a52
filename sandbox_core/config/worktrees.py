"""The other worktrees of a place's repository."""

from __future__ import annotations

import os

from sandbox_core.config.checkout import pointer_target
from sandbox_core.config.place import Place
from sandbox_core.config.witness import Witness, names_in
from sandbox_core.policy.patterns import join

TICKET_MARK = "pinfold-ticket"


def is_ticket(place: Place) -> bool:
    """Whether `pinfold ticket start` made this worktree."""
    linked = place.git_dir not in (None, place.common_dir)
    return linked and os.path.lexists(f"{place.git_dir}/{TICKET_MARK}")


def other_worktrees(place: Place, witness: Witness) -> list[str]:
    if place.common_dir is None:
        return []
    folder = join(place.common_dir, "worktrees")
    pointers = (f"{folder}/{name}/gitdir" for name in witness.see(names_in, folder))
    markers = filter(None, (witness.see(pointer_target, pointer) for pointer in pointers))
    roots = dict.fromkeys((place.main_root, *map(os.path.dirname, markers)))
    return [root for root in roots if root != place.root]
