"""The hooks that a repository's configuration places in its working tree, as husky's does."""

from __future__ import annotations

import os

from sandbox_core.git.discovery.survey import Survey
from sandbox_core.policy.patterns import inside, join

_NAMES = """
    applypatch-msg pre-applypatch post-applypatch pre-commit pre-merge-commit prepare-commit-msg
    commit-msg post-commit pre-rebase post-checkout post-merge pre-push pre-receive update
    proc-receive post-receive post-update reference-transaction push-to-checkout pre-auto-gc
    post-rewrite sendemail-validate fsmonitor-watchman post-index-change
"""


def configured(survey: Survey, folder: str, git_dir: str) -> list[str]:
    """The hook folders and monitors that git uses when it works in `folder`."""
    own = (survey.git_dirs[each] for each in {git_dir, survey.common_dir(git_dir)})
    return sorted({path for each in (survey.users, *own) for path in each.programs(folder)})


def code_of(path: str, folder: str) -> list[str]:
    """The files and folders that hold the code, for one of the `configured` paths."""
    above, name = os.path.split(os.path.normpath(path))
    if inside(folder, join(above, name)):  # that would be the whole project
        return [join(path, hook) for hook in _NAMES.split()]
    # Each of husky's hooks, in .husky/_, runs its namesake one folder up.
    return [above if above.endswith("/.husky") else path]
