"""The smallest opening that lets a refused path through."""

from __future__ import annotations

import os
from dataclasses import replace

from sandbox_core.fs.links import real_path
from sandbox_core.policy.decision import Decision
from sandbox_core.policy.patterns import depth_of, inside, join, lineage
from sandbox_core.report.explain.masked_secrets import offering_a_mask
from sandbox_core.report.explain.safe_fixes import without_way_out
from sandbox_core.snapshot import Snapshot

# Under home, and used by many programs.
_SHARED = (
    ".cache", ".config", ".local", ".local/share", ".local/state", "Library", "Library/Caches",
    "Library/Application Support", "Library/Preferences", "Desktop", "Documents", "Downloads",
)  # fmt: skip


def is_shared(folder: str, home: str) -> bool:
    """Whether much else uses it, so that it is never suggested whole."""
    shared = (home, *(join(home, name) for name in _SHARED))
    return depth_of(folder) < 2 or any(inside(other, folder) for other in shared)


def with_narrowest_fix(now: Snapshot, decision: Decision, path: str) -> Decision:
    if decision.allowed or not decision.grantable:
        return decision
    policy = now.settings
    if policy.private_tmp and inside(real_path(path), now.place.temp[0]):
        fix = "To reach what a command left in its /tmp, use a command, or a file in the project."
        return replace(decision, fixes=(fix,))
    if lock := policy.grant_locks.get(decision.action):
        fix = f"No grant can open it, because of {lock}."
        return replace(decision, fixes=(fix, *filter(None, [lock.way_out])), grantable=False)
    if masking := offering_a_mask(now, decision, path):
        return masking
    target = real = real_path(path)
    if decision.action != "write" or os.path.lexists(real):
        return without_way_out(now, decision, real, real)
    # A new name needs its folder. In a shared one, the first new name below it is enough.
    for folder in list(lineage(target))[1:]:
        if os.path.lexists(folder):
            alone = target == real_path(path) and not is_shared(folder, now.place.home)
            target = folder if alone else target
            break
        if not is_shared(folder, now.place.home):
            target = folder
    decision = replace(decision, fixes=policy.files.grant_fixes("write", target))
    return without_way_out(now, decision, real, target)
