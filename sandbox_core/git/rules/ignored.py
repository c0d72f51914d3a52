"""Hides what git ignores, since that is where people keep what they would not commit."""

from __future__ import annotations

import os
from collections.abc import Iterator

from sandbox_core.fs.observations import Observations
from sandbox_core.git.discovery.survey import rule
from sandbox_core.git.process import GitError, git
from sandbox_core.git.worktrees import other_worktrees
from sandbox_core.host.place import Place
from sandbox_core.policy.files import Effect, PathRule
from sandbox_core.policy.origin import Scope
from sandbox_core.policy.patterns import inside, join

_DEPENDENCIES_AND_BUILDS = """
    node_modules bower_components .pnpm-store .yarn .pnp.cjs .pnp.loader.mjs vendor Pods deps
    .venv venv .tox .nox .eggs __pycache__ __pypackages__ .mypy_cache .pytest_cache .ruff_cache
    build _build .build dist out target bin obj coverage .cache .gradle .dart_tool .stack-work
    .next .nuxt .svelte-kit .turbo .parcel-cache .claude
"""
_NEEDED = frozenset(_DEPENDENCIES_AND_BUILDS.split())


def ignored_rules(place: Place) -> tuple[PathRule, ...]:
    """A rule for each ignored path in every worktree, except dependencies and build output."""
    if place.git_dir is None:
        return ()
    paths = [*_ignored_in(place.root, place)]
    for folder in filter(os.path.isdir, other_worktrees(place, Observations())):
        try:
            paths += _ignored_in(folder, place)
        except GitError:  # In a broken worktree, any file may be an ignored one.
            paths.append(folder)
    why = "a git-ignored file that was there when the session started"
    return tuple(
        rule(Effect.DENY_READ, path, why, scope=Scope.DEFAULT)
        for path in paths
        if not inside(place.root, path)  # Worktrees are often kept in an ignored folder.
    )


def _ignored_in(root: str, place: Place) -> Iterator[str]:
    query = ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"]
    listed = git(query, root, env=place.git_sources.environment()).stdout
    names = os.fsdecode(listed).split("\0")[:-1]
    # git also lists a folder that only holds ignored files, and then those files as well.
    holders = {os.path.dirname(name.rstrip("/")) for name in names}
    paths = (name.rstrip("/") for name in names)
    return (
        join(root, path)
        for path in paths
        if path not in holders and not any(map(_is_needed, path.split("/")))
    )


def _is_needed(name: str) -> bool:
    return name in _NEEDED or name.endswith(".egg-info")
