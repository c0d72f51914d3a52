"""The rules that keep the user's repositories from running the sandbox's code."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from sandbox_core.config.place import Place
from sandbox_core.config.worktrees import is_recorded
from sandbox_core.policy.files import Effect, PathRule
from sandbox_core.policy.patterns import inside, join, lineage
from sandbox_core.repo import hooks, layout, untrusted
from sandbox_core.repo.ledger import Record
from sandbox_core.repo.survey import Survey
from sandbox_core.repo.writable import Writable, rule

_HOOKS = "git hooks, which run outside the sandbox"
_CONFIG = "git configuration, which can name programs to run"
_POINTER = "a pointer to git's hooks and configuration"
_OF_A_WORKTREE = {
    "commondir": _POINTER,
    "gitdir": _POINTER,
    layout.TICKET_MARK: "the mark of a ticket's worktree",
}


def locks(place: Place, survey: Survey, users: Record, writable: Writable) -> Iterator[PathRule]:
    # A ticket is the user's even if it began while a job ran, and may be only half made.
    tickets = {
        join(git_dir, name): why
        for git_dir in sorted(survey.git_dirs)
        if is_recorded(place.folders, git_dir)
        for name, why in _OF_A_WORKTREE.items()
    }
    for path, why in (*_shut(place, survey, users), *tickets.items()):
        route = layout.route(path, survey.watch)
        # A link to a folder on the way is left to the session, which pins it. Git's own
        # spelling may hold `..`, which a rule cannot.
        for spelling in dict.fromkeys((os.path.normpath(path), route.end)):
            if spelling and writable.ever(spelling):
                yield replace(rule(Effect.DENY_WRITE, spelling, why), evicts=path not in tickets)


def _shut(place: Place, survey: Survey, users: Record) -> Iterator[tuple[str, str]]:
    for git_dir in sorted(users.git_dirs):
        yield from _hooks(join(git_dir, "hooks"), survey)
        yield from ((join(git_dir, name), _CONFIG) for name in layout.CONFIGS)
        yield from ((path, _CONFIG) for path in survey.git_dirs[git_dir].included)
        yield join(git_dir, "commondir"), _POINTER
        if survey.common_dir(git_dir) != git_dir:
            yield from ((join(git_dir, name), why) for name, why in _OF_A_WORKTREE.items())
    for path in sorted(users.pointers):
        # A rule on a link would shut the whole git folder. The sweep checks where it leads.
        if untrusted.kind(path) == stat.S_IFREG:
            yield path, _POINTER
    yield from ((path, _CONFIG) for path in survey.users.included)
    yield from _users_own(place, survey)
    yield from _configured_hooks(survey, users)
    if place.git_dir:
        for folder in lineage(place.start):
            if folder != place.root and inside(folder, place.root):
                yield join(folder, ".git"), "a repository that would take the project's place"


def _users_own(place: Place, survey: Survey) -> Iterator[tuple[str, str]]:
    """What the user's git runs in any repository, so also if the project is none."""
    for template in survey.users.templates(place.root):
        yield from _hooks(join(template, "hooks"), survey)
        yield from ((join(template, name), _CONFIG) for name in layout.CONFIGS)
        yield join(template, "commondir"), _POINTER
    for path in filter(os.path.isabs, survey.users.programs("")):
        for each in hooks.code_of(path, place.root):
            yield from _hooks(each, survey)


def _configured_hooks(survey: Survey, users: Record) -> Iterator[tuple[str, str]]:
    # The hooks of a push run in the git folder, and the others in the working tree.
    bare = {(git_dir, git_dir) for git_dir in survey.remotes}
    for folder, git_dir in sorted({*survey.checkouts.items(), *bare}):
        for path in hooks.configured(survey, folder, git_dir) if git_dir in users.git_dirs else ():
            for each in hooks.code_of(path, folder):
                yield from _hooks(each, survey)


def _hooks(folder: str, survey: Survey) -> Iterator[tuple[str, str]]:
    yield folder, _HOOKS
    real = layout.route(folder, survey.watch).end
    with suppress(OSError):
        for entry in layout.entries(real, survey.watch) if real else ():
            if entry.is_symlink():
                yield entry.path, _HOOKS
