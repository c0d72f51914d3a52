"""The hooks that a repository's configuration places in its working tree, as husky's does."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator

from sandbox_core.policy.patterns import inside, join
from sandbox_core.repo import layout, untrusted
from sandbox_core.repo.findings import SET_ASIDE, Finding
from sandbox_core.repo.ledger import Record
from sandbox_core.repo.survey import Survey
from sandbox_core.repo.watch import Watch

_NAMES = """
    applypatch-msg pre-applypatch post-applypatch pre-commit pre-merge-commit prepare-commit-msg
    commit-msg post-commit pre-rebase post-checkout post-merge pre-push pre-receive update
    proc-receive post-receive post-update reference-transaction push-to-checkout pre-auto-gc
    post-rewrite sendemail-validate fsmonitor-watchman post-index-change
"""
_WHY = "git would run it outside the sandbox, and it is not a copy of one of the user's hooks"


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


def foreign(survey: Survey, users: Record, folder: str, watch: Watch) -> Iterator[Finding]:
    """In a checkout that the sandbox made, no rule shuts them: it must be able to remove it."""
    git_dir = survey.checkouts[folder]
    models = [
        other
        for other, its in survey.checkouts.items()
        if its in users.git_dirs and survey.common_dir(its) == survey.common_dir(git_dir)
    ]
    for path in configured(survey, folder, git_dir):
        if not (inside(os.path.normpath(path), folder) and untrusted.kind(watch.add(path))):
            continue
        pending = [os.path.normpath(each) for each in code_of(path, folder)]
        while pending:
            each = pending.pop()
            if links := [link for link in layout.route(each, watch).links if inside(link, folder)]:
                yield Finding(links[0], _WHY, in_use=True)
            elif (kind := untrusted.kind(watch.add(each))) == stat.S_IFDIR:
                try:
                    found = layout.entries(each, watch)
                    pending += (e.path for e in found if not e.name.startswith(SET_ASIDE))
                except OSError:
                    yield Finding(each, "it cannot be listed", shut=True)
            elif kind and not any(_same(each, m + each[len(folder) :], watch) for m in models):
                # A checkout that is under way has written only part of it.
                yield Finding(each, _WHY, in_use=True)


def _same(path: str, model: str, watch: Watch) -> bool:
    try:
        return untrusted.read(path).data == untrusted.read(watch.add(model)).data
    except OSError:
        return False
