"""What the file tools may not write. Commands may, since the broker checks their content."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace

from sandbox_core.policy.files import Effect, PathRule
from sandbox_core.policy.patterns import ANY_DEPTH, PathPattern, inside, join
from sandbox_core.repo.discovery.git_survey import Survey
from sandbox_core.repo.discovery.writable import rule
from sandbox_core.repo.formats import layout

_CHECKED = ("rebase-merge", "rebase-apply", "sequencer", "remotes", "branches")
_WHY = "git's own files, which only commands may write"


def tool_locks(survey: Survey, theirs: list[str], markers: Iterable[str]) -> Iterator[PathRule]:
    """`theirs` are the project's own git folders, in which the rules for commands do the rest."""
    for name in (".git", "HEAD"):
        yield replace(_shut("/", theirs), pattern=PathPattern("/", (ANY_DEPTH, name)))
    for git_dir in theirs:
        yield from (
            _shut(join(git_dir, name), theirs) for name in (*_CHECKED, "modules", "worktrees")
        )
    for git_dir in sorted(survey.git_dirs.keys() - theirs):
        if not layout.is_dot_git(git_dir):
            yield _shut(git_dir, theirs)
    # These would complete a bare repository.
    heads = {os.path.dirname(marker) for marker in markers if not layout.is_dot_git(marker)}
    for folder in sorted(heads - survey.git_dirs.keys()):
        yield from (_shut(join(folder, name), ()) for name in ("objects", "refs", "commondir"))


def _shut(path: str, spared: Iterable[str]) -> PathRule:
    unless = [each for each in spared if inside(each, path)]
    return replace(
        rule(Effect.DENY_WRITE, path, _WHY, unless=unless), tools_only=True, evicts=False
    )
