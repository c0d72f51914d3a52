"""Tells what a path means to git, from its name and its neighbours."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterable, Iterator
from enum import Enum
from itertools import islice
from typing import NamedTuple

from sandbox_core.fs import atomic, disk
from sandbox_core.fs.links import follow
from sandbox_core.fs.observations import Observations
from sandbox_core.git.discovery.configuration import Configuration, hook_code
from sandbox_core.git.discovery.survey import RepositorySurvey
from sandbox_core.git.formats import layout, metadata
from sandbox_core.host.place import Place
from sandbox_core.policy.lock_names import GIT_LOCKS
from sandbox_core.policy.patterns import inside, join, lineage


class Role(Enum):
    """The kinds of file whose content is checked before it reaches the disk."""

    CONFIG = "configuration"
    INDEX = "index"
    POINTER = "pointer"  # It is a `.git`, `commondir` or `gitdir`.
    STATE = "state"  # It can name programs or other files, as the steps of a rebase do.
    REMOTE = "remote"  # It lies where git looks for a remote, so git may take it for a pointer.


# These are half of a split index, and the index that `git stash` makes for a moment.
_OTHER_INDEXES = r"sharedindex\.[^/]*|index\.stash\.\d+"
_STATE_FILES = (
    "rebase-merge/git-rebase-todo", "rebase-merge/strategy", "rebase-apply/apply-opt",
    "sequencer/opts", "merge_rr", "objects/info/alternates", "reftable/tables.list",
)  # fmt: skip
# `hg recover` and `hg rollback` cut, remove and restore the files that these name.
_JOURNAL = re.compile(
    r"/(?:\.hg|\.sl|\.git/sl)/(?:store/)?(?:journal|undo)(?:\.backupfiles)?\Z", re.IGNORECASE
)
COMPLETING = ("head", "objects", "refs", "commondir")
_IN_A_GIT_DIR = {
    **dict.fromkeys(layout.CONFIGS, Role.CONFIG),
    **dict.fromkeys(("commondir", "gitdir"), Role.POINTER),
    "index": Role.INDEX,
}
_DEEPEST_ROLE = 3  # No checked file lies more levels below its git folder.
_ANYWHERE = "/checkout"


def role_within(name: str) -> Role | None:
    """The role of a file, given its path within a git folder in lower case."""
    if name in _STATE_FILES:
        return Role.STATE
    return Role.INDEX if re.fullmatch(_OTHER_INDEXES, name) else _IN_A_GIT_DIR.get(name)


class NewTargets(NamedTuple):
    """What commands have made git follow, which the survey may not know yet. It lasts a session."""

    # The judge passes each new entry on to the broker's screen. One that ends in a slash is no
    # target, but marks a git folder.
    targets: set[str]
    relative: set[str]  # These files and git folders name something by a relative path.


class GitPaths:
    """Answers the judge's questions about paths, from a survey and a fresh look at the disk.

    A *target* is a path to which a pointer or a local remote leads, or a link on the way there.
    """

    def __init__(self, place: Place, survey: RepositorySurvey, additions: NewTargets) -> None:
        self.place, self.survey, self.writable = place, survey, survey.writable
        self.added_targets, self.added_relative = additions
        self._everywhere = _relative_hooks([self.survey.users])
        self._in_worktrees = self._everywhere | _relative_hooks([*self.survey.git_dirs.values()])

    @property
    def targets(self) -> set[str]:
        """The paths that git follows, at which no command may put a link."""
        added = (path for path in self.added_targets if not path.endswith("/"))
        return {*self.survey.targets, *self.survey.conflicts, *added}

    def watched(self) -> tuple[str, str, frozenset[str], dict[str, str]]:
        """The names and folders that the broker must ask about, in the form that `Screen` takes."""
        holders = {"hooks", *map(os.path.basename, self._in_worktrees)}
        names = {*metadata.TABLES, layout.TICKET_MARK, *COMPLETING, *_IN_A_GIT_DIR, *GIT_LOCKS}
        names.add("exclude")  # It may have a twin mounted on it, which has to make way.
        names.update(holders, map(os.path.basename, _STATE_FILES))
        patterns = (_OTHER_INDEXES, f".*{re.escape(atomic.DRAFT)}")
        return (
            "|".join((*map(re.escape, sorted(names)), *patterns)),
            "|".join(map(re.escape, sorted(holders))),
            frozenset((*self.survey.targets, *self._git_dir_marks())),
            {**metadata.TABLES, self.place.root: ".*"},
        )

    def announce(self, git_dir: str) -> None:
        """Have the broker's screen treat a folder as git's, whatever its name."""
        self.added_targets.add(f"{git_dir}/")

    def follow_rename(self, old: str, new: str) -> None:
        """Go on guarding what lies in a folder that is about to be renamed."""
        known = (*self.targets, *self.added_targets, *self._git_dir_marks())
        self.added_targets.update(_renamed(known, old, new))
        self.added_relative.update(_renamed(self.added_relative, old, new))

    def is_changed_by_rename(self, old: str, new: str) -> bool:
        """Whether a folder's rename could change which repository, hooks or settings git finds."""
        if self.is_absorbing(old, new):  # `Contents.check_movable` has the word on that.
            return False
        arriving = _renamed(self.targets, new, old)
        if any(follow(path).links or disk.kind(path) == stat.S_IFREG for path in arriving):
            return True
        if not (arriving or self.is_checked(join(new, "HEAD"))):
            return False
        if not self.is_checked(join(old, "HEAD")) or self.is_above_hooks(new):
            return True
        for path in (old, new):
            git_dir = self.git_dir_around(path)
            is_bulk = git_dir and re.match(r"/(objects|lfs)/[^/]+/", path[len(git_dir) :])
            if self.is_metadata(path) and not is_bulk:
                return True
        if os.path.dirname(old) == os.path.dirname(new):
            return False
        return any(inside(path, old) for path in (*self.added_relative, *self._relative_pointers()))

    def is_checked(self, path: str) -> bool:
        """Whether a repository at `path` would be guarded.

        Those in temp folders and caches are not, unless something of the project's leads there.
        """
        known = (self.survey.git_dirs, self.survey.targets, self.added_targets)
        return self.writable.is_workplace(path) or any(
            any(folder in each for each in known)
            or (layout.is_dot_git(folder) and inside(self.place.root, os.path.dirname(folder)))
            for folder in lineage(path)
        )

    def is_git_dir(self, folder: str) -> bool:
        """Whether git may take `folder` for its data.

        A half-made `.git` counts, since `git init` would keep its hooks.
        """
        above = os.path.dirname(folder)
        return (
            layout.is_dot_git(folder)
            or (folder in self.survey.git_dirs and bool(disk.kind(folder)))
            or layout.may_be_git_dir(folder, Observations())
            or (os.path.basename(above) == "worktrees" and self.is_git_dir(os.path.dirname(above)))
        )

    def git_dir_around(self, path: str) -> str | None:
        return next(filter(self.is_git_dir, lineage(os.path.dirname(path))), None)

    def is_the_projects(self, git_dir: str) -> bool:
        return git_dir in (self.place.git_dir, self.place.common_dir)

    def role(self, path: str) -> Role | None:
        """How the content of the file at `path` is checked, if it is."""
        if layout.is_dot_git(path):
            return Role.POINTER
        if _JOURNAL.search(path):
            return Role.STATE
        for folder in islice(lineage(os.path.dirname(path)), _DEEPEST_ROLE):
            if (role := role_within(path[len(folder) + 1 :].lower())) and self.is_git_dir(folder):
                return role
        if path not in self.survey.targets and path not in self.added_targets:
            return None
        # Naming a path as a remote must not free it from being held.
        is_held = (
            self.hooks_folder(path) or self.configured_hooks(path) or self.unknown(path, False)
        )
        return None if is_held else Role.REMOTE

    def unknown(self, path: str, is_folder: bool) -> str | None:
        """The outermost name around `path` in a repository's data that `metadata` does not list."""
        for folder, table in self._metadata_around(path):
            if name := metadata.first_unknown(table, path[len(folder) :] + "/" * is_folder):
                return folder + name
        return None

    def is_metadata(self, path: str) -> bool:
        """Whether `path` is, or lies in, the data of git, Mercurial, Sapling or jj."""
        return os.path.basename(path).lower() in metadata.TABLES or any(self._metadata_around(path))

    def is_always_unknown(self, path: str) -> bool:
        """Whether `path` is unknown by its names alone, so that no command ever wrote to it."""
        named = (each for each in self._metadata_around(path) if _table_by_name(each[0]))
        return any(metadata.first_unknown(table, path[len(top) :]) for top, table in named)

    def is_absorbing(self, old: str, new: str) -> bool:
        """Whether this rename is git's moving of a submodule's `.git` into its parent's."""
        parent = layout.is_dot_git(old) and self.git_dir_around(new)
        return bool(parent and new.startswith(f"{parent}/modules/")) and all(
            map(self.is_checked, (old, new))
        )

    def hooks_folder(self, path: str) -> str | None:
        """The `hooks` folder of a repository, if `path` is one or lies in one."""
        named = (each for each in lineage(path) if os.path.basename(each).lower() == "hooks")
        return next((each for each in named if self.is_git_dir(os.path.dirname(each))), None)

    def configured_hooks(self, path: str) -> str | None:
        """The folder around `path` that a relative core.hooksPath names, if there is one.

        This covers a checkout that is too new to have rules of its own.
        """
        for relative in self._in_worktrees:
            if f"/{relative.lower()}/" in f"{path.lower()}/":
                for folder in lineage(os.path.dirname(path)):
                    root = join(folder, relative)
                    if inside(path.lower(), root.lower()) and relative in self._in_force(folder):
                        return path[: len(root)]
        return None

    def is_above_hooks(self, path: str) -> bool:
        """Whether a link or a folder put at `path` could bring configured hooks with it."""
        return any(
            inside(join(folder, relative), path)
            for folder in lineage(os.path.dirname(path))
            if any(inside(join(folder, each), path) for each in self._in_worktrees)
            for relative in self._in_force(folder)
        )

    def hooks_waiting_in(self, folder: str, as_worktree: bool) -> Iterator[str]:
        """The paths that would become hooks if `folder` became a repository or a worktree."""
        for relative in self._in_worktrees if as_worktree else self._everywhere:
            path = join(folder, relative)
            if disk.kind(path) or follow(path).links:
                yield path

    def accepted_hooks(self) -> frozenset[str]:
        """The project's relative hook paths, without those that only a held key names."""
        files = [join(self.place.common_dir, "config")] if self.place.common_dir else []
        own = Configuration(files, self.place.git_sources, Observations())
        return self._everywhere | _relative_hooks([own])

    def _relative_pointers(self) -> set[str]:
        """The pointers and git folders that name something by a relative path."""
        found = {
            path
            for path in self.survey.pointers
            if not layout.content(path).startswith(b"gitdir: /")
        }
        configured = self.survey.git_dirs.items()
        return found | {git_dir for git_dir, its in configured if its.depends_on_its_place()}

    def _git_dir_marks(self) -> Iterator[str]:
        return (f"{each}/" for each in self.survey.git_dirs if not layout.is_dot_git(each))

    def _metadata_around(self, path: str) -> Iterator[tuple[str, str]]:
        """Each repository's folder around `path`, outermost first, with its table of names.

        A folder that the project itself lies in does not count for the project's files.
        """
        root = self.place.root
        for folder in reversed([*lineage(os.path.dirname(path))]):
            if inside(path, root) and not inside(folder, root):
                continue
            if table := _table_by_name(folder):
                yield folder, table
            elif self.is_git_dir(folder):
                yield folder, metadata.TABLES[".git"]

    def _in_force(self, folder: str) -> frozenset[str]:
        """The relative hook paths that git would use if it worked in `folder`."""
        kind = disk.kind(join(folder, ".git"))
        if kind == stat.S_IFREG:
            return self._in_worktrees
        return self._everywhere if kind or self.is_git_dir(folder) else frozenset()


def _renamed(paths: Iterable[str], old: str, new: str) -> list[str]:
    """Those of `paths` that lie in `old`, spelled as if that were `new`."""
    return [new + path[len(old) :] for path in paths if inside(path, old)]


def _table_by_name(folder: str) -> str | None:
    return metadata.TABLES.get(os.path.basename(folder).lower())


def _relative_hooks(configurations: list[Configuration]) -> frozenset[str]:
    """The hook paths that these configurations give relative to the working tree."""
    programs = {path for each in configurations for path in each.programs(_ANYWHERE)}
    code = (os.path.normpath(p) for path in programs for p in hook_code(path, _ANYWHERE))
    return frozenset(os.path.relpath(p, _ANYWHERE) for p in code if p.startswith(f"{_ANYWHERE}/"))
