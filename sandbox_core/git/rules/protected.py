"""The rules that keep the user's repositories from running the sandbox's code."""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace

from sandbox_core.fs import disk
from sandbox_core.git.discovery import other_systems
from sandbox_core.git.discovery.configuration import hook_code
from sandbox_core.git.discovery.survey import RepositorySurvey, rule
from sandbox_core.git.formats import layout, metadata
from sandbox_core.git.worktrees import is_recorded
from sandbox_core.host.place import Place
from sandbox_core.log import logged
from sandbox_core.policy.files import Effect, PathRule
from sandbox_core.policy.patterns import ANY_DEPTH, PathPattern, inside, join, lineage
from sandbox_core.policy.tool_names import is_an_installers

_HOOKS = "git hooks, which run outside the sandbox"
_CONFIG = "git configuration, which can name programs to run"
_POINTER = "a pointer to git's hooks and configuration"
_OF_A_WORKTREE = {
    "commondir": _POINTER,
    "gitdir": _POINTER,
    layout.TICKET_MARK: "the mark of a ticket's worktree",
}
_OTHERS = "the settings, hooks and pointers of Mercurial, Sapling or jj"
_WHY = "a repository's own files, which only commands may write"
_EDITABLE = (
    "HEAD",
    "description",
    "COMMIT_EDITMSG",
    "MERGE_MSG",
    "info/exclude",
    "info/attributes",
)
MIGRATION = "`git refs migrate`, which would stop halfway and leave no repository"


def for_commands(place: Place, survey: RepositorySurvey, brokered: bool) -> Iterator[PathRule]:
    """The rules for hooks, configuration and pointers.

    A broker guards the usual names in every repository, and unlike a rule it leaves a clone
    removable. So with a broker, only the project's own repository gets rules, along with whatever a
    configuration or a link names.
    """
    # A ticket is the user's even if it began while a job ran, and may be only half made.
    tickets = {
        join(git_dir, name): why
        for git_dir in sorted(survey.git_dirs)
        if _is_a_tickets(place, survey, git_dir)
        for name, why in _OF_A_WORKTREE.items()
    }
    for path, why in (*_shut(place, survey, brokered), *tickets.items()):
        route = layout.route(path, survey.watch)
        # A link to a folder on the way is left to the session, which pins it. Git's own
        # spelling may hold `..`, which a rule cannot.
        for spelling in dict.fromkeys((os.path.normpath(path), route.end)):
            if spelling and survey.writable.ever(spelling):
                shut = rule(
                    Effect.DENY_WRITE, spelling, why, holds=why in (_HOOKS, _CONFIG, _OTHERS)
                )
                yield replace(shut, binds_absent=path not in tickets)
    if not brokered and place.common_dir:
        scratch = PathPattern(place.common_dir, (f"{layout.MIGRATION_PREFIX}*",))
        yield replace(rule(Effect.DENY_WRITE, "/", MIGRATION), pattern=scratch)


def guarded_git_dirs(place: Place, survey: RepositorySurvey) -> tuple[str, ...]:
    """The git folders that get rules. On macOS, a package manager's own clones get none.

    SwiftPM makes two for each dependency. With rules it could neither update nor remove them, and
    the rules would outgrow a Seatbelt profile.
    """

    def is_left_out(git_dir: str) -> bool:
        is_ours = sys.platform == "darwin" and inside(git_dir, place.root)
        is_main = git_dir in (place.git_dir, place.common_dir)
        return is_ours and not is_main and is_an_installers(git_dir[len(place.root) :])

    return tuple(git_dir for git_dir in sorted(survey.git_dirs) if not is_left_out(git_dir))


def _is_a_tickets(place: Place, survey: RepositorySurvey, git_dir: str) -> bool:
    is_linked = os.path.basename(os.path.dirname(git_dir)) == "worktrees"
    return is_linked and survey.watch.see(is_recorded, place.folders, git_dir)


def _shut(place: Place, survey: RepositorySurvey, brokered: bool) -> Iterator[tuple[str, str]]:
    """Each path to protect, with the reason."""
    checked_out = {git_dir: folder for folder, git_dir in survey.checkouts.items()}
    for git_dir in guarded_git_dirs(place, survey):
        is_linked = survey.common_dir(git_dir) != git_dir
        beyond = (
            is_linked and git_dir in checked_out and not survey.writable.now(checked_out[git_dir])
        )
        ruled = not brokered or beyond or git_dir in (place.git_dir, place.common_dir)
        usual = [
            *_hooks(join(git_dir, "hooks"), survey),
            *((join(git_dir, name), _CONFIG) for name in layout.CONFIGS),
            (join(git_dir, "commondir"), _POINTER),
            *((join(git_dir, name), why) for name, why in _OF_A_WORKTREE.items() if is_linked),
        ]
        yield from (each for each in usual if survey.watch.kind(each[0]) == stat.S_IFLNK or ruled)
        yield from ((path, _CONFIG) for path in survey.git_dirs[git_dir].included)
    for path in sorted(survey.pointers):
        ruled = not brokered or path == join(place.root, ".git")
        # A rule on a link would shut the whole git folder.
        if ruled and disk.kind(path) == stat.S_IFREG:
            yield path, _POINTER
    yield from ((path, _CONFIG) for path in survey.users.included)
    yield from _users_own(place, survey)
    yield from _configured_hooks(survey)
    yield from ((path, _OTHERS) for path in _of_other_systems(place, survey, brokered))
    if place.git_dir:
        for folder in lineage(place.start):
            if folder != place.root and inside(folder, place.root):
                yield join(folder, ".git"), "a repository that would take the project's place"


def _of_other_systems(place: Place, survey: RepositorySurvey, brokered: bool) -> Iterator[str]:
    """The paths of Mercurial, Sapling and jj that no broker guards by their names."""
    for folder in sorted(survey.other_systems):
        is_link = survey.watch.kind(folder) == stat.S_IFLNK
        for name in other_systems.SETTINGS[os.path.basename(folder).lower()]:
            path = join(folder, name)
            if survey.watch.kind(path) == stat.S_IFLNK or is_link or not brokered:
                yield path
        if is_link or not brokered:
            yield from (file for file, _ in other_systems.pointers(folder, survey.watch))
        yield from other_systems.named_code(folder, place.home, survey.watch)


def _users_own(place: Place, survey: RepositorySurvey) -> Iterator[tuple[str, str]]:
    """The templates and hooks that the user's git uses everywhere, even if the project is none."""
    for template in survey.users.templates(place.root):
        yield from _hooks(join(template, "hooks"), survey)
        yield from ((join(template, name), _CONFIG) for name in layout.CONFIGS)
        yield join(template, "commondir"), _POINTER
    for path in filter(os.path.isabs, survey.users.programs("")):
        for each in hook_code(path, place.root):
            yield from _hooks(each, survey)


def _configured_hooks(survey: RepositorySurvey) -> Iterator[tuple[str, str]]:
    # The hooks of a push run in the git folder, and the others in the working tree.
    bare = {(git_dir, git_dir) for git_dir in survey.remotes}
    for folder, git_dir in sorted({*survey.checkouts.items(), *bare}):
        for path in survey.programs(folder, git_dir):
            for each in hook_code(path, folder):
                yield from _hooks(each, survey)


def _hooks(folder: str, survey: RepositorySurvey) -> Iterator[tuple[str, str]]:
    """A folder of hooks, and each link in it, whose target must be protected too."""
    yield folder, _HOOKS
    real = layout.route(folder, survey.watch).end
    with logged(OSError):
        for entry in layout.entries(real, survey.watch) if real else ():
            if entry.is_symlink():
                yield entry.path, _HOOKS


def for_file_tools(
    place: Place, survey: RepositorySurvey, markers: Iterable[str]
) -> Iterator[PathRule]:
    """The rules that keep Edit and Write out of repositories' data, since no broker checks them.

    In the project's own git folders, a few plain files stay open, and the rules for commands decide
    about hooks and configuration.
    """
    own = sorted({folder for folder in (place.git_dir, place.common_dir) if folder})
    for name in (*metadata.TABLES, "HEAD"):
        yield replace(_shut_to_tools("/", own), pattern=PathPattern("/", (ANY_DEPTH, name)))
    spared = [join(each, name) for each in own for name in (*_EDITABLE, "hooks", *layout.CONFIGS)]
    yield from (_shut_to_tools(git_dir, spared) for git_dir in own)
    for git_dir in sorted(survey.git_dirs.keys() - own):
        if not layout.is_dot_git(git_dir):
            yield _shut_to_tools(git_dir, own)
    # These would complete a bare repository.
    heads = {os.path.dirname(marker) for marker in markers if marker.lower().endswith("/head")}
    for folder in sorted(heads - survey.git_dirs.keys()):
        yield from (
            _shut_to_tools(join(folder, name), ()) for name in ("objects", "refs", "commondir")
        )


def _shut_to_tools(path: str, spared: Iterable[str]) -> PathRule:
    unless = [each for each in spared if inside(each, path)]
    return replace(
        rule(Effect.DENY_WRITE, path, _WHY, unless=unless), tools_only=True, binds_absent=False
    )
