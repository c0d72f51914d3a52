"""Where Git LFS could not install its hook, it may store nothing: it would go on in silence."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace

from sandbox_core.fs import disk
from sandbox_core.git.discovery.survey import Survey, Writable, rule
from sandbox_core.policy.files import Effect, PathRule
from sandbox_core.policy.patterns import join

_WHY = "Git LFS lacks its pre-push hook, so a push would send pointers without their objects"
_FIX = "Ask the user to run `git lfs install` in this repository, in their own terminal."


def lfs_rules(survey: Survey, writable: Writable, brokered: bool) -> Iterator[PathRule]:
    for folder, git_dir in sorted(survey.checkouts.items()):
        common_dir = survey.common_dir(git_dir)
        sources = (survey.users, survey.git_dirs[common_dir])
        filters = (each.values("filter.*.clean", "filter.*.process") for each in sources)
        if not any("lfs" in line for lines in filters for line in lines):
            continue
        named = [each.path(folder, p) for each in sources for p in each.values("core.hookspath")]
        hook = os.path.normpath(join((join(common_dir, "hooks"), *named)[-1], "pre-push"))
        store = join(common_dir, "lfs/objects")
        if (brokered and writable.now(hook)) or not writable.now(store):
            continue
        if not disk.kind(survey.watch.add(hook)):
            shut = rule(Effect.DENY_WRITE, store, _WHY)
            yield replace(shut, origin=replace(shut.origin, way_out=_FIX))
