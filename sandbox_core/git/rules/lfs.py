"""Git LFS uploads through its pre-push hook. A push without it sends pointers to nothing."""

from __future__ import annotations

import os
import re
from collections.abc import Container, Iterator
from dataclasses import replace

from sandbox_core.fs import disk
from sandbox_core.git.discovery.survey import RepositorySurvey, rule
from sandbox_core.policy.files import Effect, PathRule
from sandbox_core.policy.patterns import join

_WHY = "Git LFS lacks its pre-push hook, so a push would send pointers without their objects"
_FIX = "Ask the user to run `git lfs install` in this repository, in their own terminal."
# This is the hook as git-lfs writes it. Only the message varies, and it is inert in its quotes.
_STOCK = (
    rb"#!/bin/sh\ncommand -v git-lfs >/dev/null 2>&1 \|\| \{ "
    rb'(?:echo >&2|printf >&2 "\\n%s\\n\\n") "(?:[\w .,/()\'-]|\\n){0,400}"; exit 2; \}\n'
    rb'git lfs pre-push "\$@"\n?'
)


def lfs_rules(
    survey: RepositorySurvey, guarded: Container[str], brokered: bool
) -> Iterator[PathRule]:
    """Shut LFS's store where the hook is missing and cannot be installed, so that `add` fails."""
    writable = survey.writable
    for folder, git_dir in sorted(survey.checkouts.items()):
        common_dir = survey.common_dir(git_dir)
        sources = (survey.users, survey.git_dirs[common_dir])
        filters = (each.values("filter.*.clean", "filter.*.process") for each in sources)
        if git_dir not in guarded or not any("lfs" in line for lines in filters for line in lines):
            continue
        named = [each.path(folder, p) for each in sources for p in each.values("core.hookspath")]
        hook = os.path.normpath(join((join(common_dir, "hooks"), *named)[-1], "pre-push"))
        store = join(common_dir, "lfs/objects")
        if (brokered and writable.now(hook)) or not writable.now(store):
            continue
        if not disk.kind(survey.watch.add(hook)):
            shut = rule(Effect.DENY_WRITE, store, _WHY)
            yield replace(shut, origin=replace(shut.origin, way_out=_FIX))


def is_upload_hook(path: str, data: bytes) -> bool:
    """Whether a hook runs the user's own git-lfs, and nothing that a command chose."""
    return path.endswith("hooks/pre-push") and bool(re.fullmatch(_STOCK, data))
