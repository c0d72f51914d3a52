"""What a path means to git, judged by its name and its neighbours. Who made it plays no part."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterator
from enum import Enum
from itertools import islice

from sandbox_core.fs import atomic, disk, nofollow
from sandbox_core.fs.links import follow
from sandbox_core.fs.observations import Observations
from sandbox_core.git.discovery import configured_hooks
from sandbox_core.git.discovery.configuration import Configuration
from sandbox_core.git.formats import layout, metadata
from sandbox_core.git.rules.picture import Picture
from sandbox_core.host.place import Place
from sandbox_core.policy.patterns import inside, join, lineage


class Role(Enum):
    """The files whose content is checked before it reaches the disk."""

    CONFIG = "configuration"
    INDEX = "index"
    POINTER = "pointer"  # `.git`, `commondir` or `gitdir`
    STATE = "state"  # It can name programs or other files, as the steps of a rebase do.
    REMOTE = "remote"  # a file where a remote is looked for, which git would take for a pointer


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
# Asked about only so that the copies are brought up to date before git looks at anything.
LOCKS = ("index.lock", "config.lock", "config.worktree.lock")
_DEEPEST_ROLE = 3  # No checked file lies more levels below its git folder.
_ANYWHERE = "/checkout"


def role_within(name: str) -> Role | None:
    """Of a file at this path in a git folder, in lower case."""
    if name in _STATE_FILES:
        return Role.STATE
    return Role.INDEX if re.fullmatch(_OTHER_INDEXES, name) else _IN_A_GIT_DIR.get(name)


class GitPaths:
    """`ways` are where pointers and local remotes that commands wrote lead to, or through."""

    def __init__(self, place: Place, picture: Picture, ways: set[str]) -> None:
        self.place, self.survey, self.writable = place, picture.survey, picture.terms.writable
        self.added_ways = ways
        self._everywhere = _relative_hooks([self.survey.users])
        self._in_worktrees = self._everywhere | _relative_hooks([*self.survey.git_dirs.values()])

    @property
    def ways(self) -> set[str]:
        """The paths that git follows, at which no command may put a link."""
        added = (way for way in self.added_ways if not way.endswith("/"))
        return {*self.survey.ways, *self.survey.followed, *added}

    def watched(self) -> tuple[str, str, frozenset[str], dict[str, str]]:
        """All that this class can single out, as the broker's screen takes it."""
        holders = {"hooks", *map(os.path.basename, self._in_worktrees)}
        names = {*metadata.TABLES, layout.TICKET_MARK, *COMPLETING, *_IN_A_GIT_DIR, *LOCKS}
        names.update(holders, map(os.path.basename, _STATE_FILES))
        patterns = (_OTHER_INDEXES, f".*{re.escape(atomic.DRAFT)}")
        return (
            "|".join((*map(re.escape, sorted(names)), *patterns)),
            "|".join(map(re.escape, sorted(holders))),
            frozenset((*self.survey.ways, *self._git_dir_marks())),
            {**metadata.TABLES, self.place.root: ".*"},
        )

    def announce(self, git_dir: str) -> None:
        """Have the broker's screen treat a folder as git's, whatever its name."""
        self.added_ways.add(f"{git_dir}/")

    def follow_rename(self, old: str, new: str) -> None:
        """Go on guarding what lies in a folder that is about to be renamed."""
        known = (*self.ways, *self.added_ways, *self._git_dir_marks())
        self.added_ways.update(new + way[len(old) :] for way in known if inside(way, old))

    def is_checked(self, path: str) -> bool:
        """Not in temp folders and caches, unless something of the project's leads there."""
        known = (self.survey.git_dirs, self.survey.ways, self.added_ways)
        return self.writable.is_workplace(path) or any(
            any(folder in each for each in known)
            or (layout.is_dot_git(folder) and inside(self.place.root, os.path.dirname(folder)))
            for folder in lineage(path)
        )

    def is_git_dir(self, folder: str) -> bool:
        """Even a half-made `.git`: `git init` would keep its hooks."""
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
        if layout.is_dot_git(path):
            return Role.POINTER
        if _JOURNAL.search(path):
            return Role.STATE
        for folder in islice(lineage(os.path.dirname(path)), _DEEPEST_ROLE):
            if (role := role_within(path[len(folder) + 1 :].lower())) and self.is_git_dir(folder):
                return role
        if path not in self.survey.ways and path not in self.added_ways:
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
        """Whether its name alone holds it, so that no command can have written what was there."""
        named = (each for each in self._metadata_around(path) if _table_by_name(each[0]))
        return any(metadata.first_unknown(table, path[len(top) :]) for top, table in named)

    def is_absorbing(self, old: str, new: str) -> bool:
        """Whether this rename is git's moving of a submodule's `.git` into its parent's."""
        parent = layout.is_dot_git(old) and self.git_dir_around(new)
        return bool(parent and new.startswith(f"{parent}/modules/")) and all(
            map(self.is_checked, (old, new))
        )

    def hooks_folder(self, path: str) -> str | None:
        """The `hooks` of a git folder, if `path` is that or lies in it."""
        named = (each for each in lineage(path) if os.path.basename(each).lower() == "hooks")
        return next((each for each in named if self.is_git_dir(os.path.dirname(each))), None)

    def configured_hooks(self, path: str) -> str | None:
        """The same for a relative core.hooksPath, in a checkout that is too new to have rules."""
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
        """What would become hooks if `folder` became a repository, or a worktree of one."""
        for relative in self._in_worktrees if as_worktree else self._everywhere:
            path = join(folder, relative)
            if disk.kind(path) or follow(path).links:
                yield path

    def accepted_hooks(self) -> frozenset[str]:
        """The project's relative hook paths, without those that only a held key names."""
        files = [join(self.place.common_dir, "config")] if self.place.common_dir else []
        own = Configuration(files, self.place.git_sources, Observations())
        return self._everywhere | _relative_hooks([own])

    def leaning_on_their_place(self) -> set[str]:
        """The pointers and git folders that name something by a relative path."""
        found = {path for path in self.survey.pointers if _is_relative_pointer(path)}
        configured = self.survey.git_dirs.items()
        return found | {git_dir for git_dir, its in configured if its.depends_on_its_place()}

    def _git_dir_marks(self) -> Iterator[str]:
        return (f"{each}/" for each in self.survey.git_dirs if not layout.is_dot_git(each))

    def _metadata_around(self, path: str) -> Iterator[tuple[str, str]]:
        """Each such folder with its table, outermost first. A project may itself lie in one."""
        root = self.place.root
        for folder in reversed([*lineage(os.path.dirname(path))]):
            if inside(path, root) and not inside(folder, root):
                continue
            if table := _table_by_name(folder):
                yield folder, table
            elif self.is_git_dir(folder):
                yield folder, metadata.TABLES[".git"]

    def _in_force(self, folder: str) -> frozenset[str]:
        kind = disk.kind(join(folder, ".git"))
        if kind == stat.S_IFREG:
            return self._in_worktrees
        return self._everywhere if kind or self.is_git_dir(folder) else frozenset()


def _table_by_name(folder: str) -> str | None:
    return metadata.TABLES.get(os.path.basename(folder).lower())


def _relative_hooks(configurations: list[Configuration]) -> frozenset[str]:
    programs = {path for each in configurations for path in each.programs(_ANYWHERE)}
    code = (
        os.path.normpath(p) for path in programs for p in configured_hooks.code_of(path, _ANYWHERE)
    )
    return frozenset(os.path.relpath(p, _ANYWHERE) for p in code if p.startswith(f"{_ANYWHERE}/"))


def _is_relative_pointer(path: str) -> bool:
    try:
        return not nofollow.read(path).data.startswith(b"gitdir: /")
    except OSError:
        return True
