"""Finds every repository that git could reach from the writable folders."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Mapping
from functools import cached_property

from sandbox_core.fs import nofollow
from sandbox_core.fs.observations import Observations
from sandbox_core.git.discovery import other_systems
from sandbox_core.git.discovery.configuration import Configuration
from sandbox_core.git.formats import layout, metadata
from sandbox_core.git.formats.index import Repository
from sandbox_core.git.process import GitError
from sandbox_core.host.place import Place
from sandbox_core.log import logged
from sandbox_core.policy.files import Effect, FileRules, PathRule
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.patterns import PathPattern, inside, join, lineage


def rule(
    effect: Effect,
    path: str,
    why: str,
    *,
    scope: Scope = Scope.BUILTIN,
    unless: Iterable[str] = (),
    holds: bool = False,
) -> PathRule:
    """A path rule whose origin says `why` git needs it."""
    exceptions = tuple(map(PathPattern, unless))
    return PathRule(effect, PathPattern(path), Origin(scope, why, "git"), exceptions, holds=holds)


class Writable:
    """Says where commands can write, under the settings and git's own openings."""

    def __init__(self, place: Place, files: FileRules) -> None:
        self._files = files
        self._place = place
        self.roots = frozenset(r.pattern for r in files.rules if r.effect is Effect.ALLOW_WRITE)
        # What a wildcard denies can have been written before it got that name.
        literal = (r for r in files.rules if r.effect.allows or not r.pattern.parts)
        self._ever = FileRules(literal, files.home, files.folding)

    def now(self, path: str) -> bool:
        return self._files.access(path) == "write"

    def ever(self, path: str) -> bool:
        """Whether a command may have written `path`, if only under an earlier name."""
        return self._ever.access(path) == "write"

    def is_hidden(self, path: str) -> bool:
        return self._files.access(path) == "hide"

    def is_workplace(self, path: str) -> bool:
        """Whether the user may work there. Repositories in temp folders and caches are tools'."""
        if inside(path, str(self._place.folders.cache)):
            return False
        for folder in lineage(os.path.dirname(path)):
            if folder in self._place.temp and folder != self._place.root:
                return False
            if PathPattern(folder) in self.roots:
                break
        return self.ever(path)


class RepositorySurvey:
    """The repositories as one look at the disk found them. It stands until `watch` changes.

    `markers` are the paths in the writable folders that are named `.git`, `HEAD`, `.hg`, `.sl` or
    `.jj`. `held` maps each configuration file that has held keys to its copy, so that what those
    keys name is protected before they are accepted.
    """

    def __init__(
        self, place: Place, writable: Writable, markers: Iterable[str], held: Mapping[str, str]
    ) -> None:
        self._held = held
        self.watch = Observations()
        self.git_dirs: dict[str, Configuration] = {}
        self.checkouts: dict[str, str] = {}  # This maps each working tree to its git folder.
        self.pointers: dict[str, str | None] = {}  # This maps a `.git` file or link to its target.
        self.remotes: set[str] = set()  # These are the git folders of remotes on this machine.
        # These are the paths to which pointers and remotes lead, and the links on the way there.
        self.targets: set[str] = set()
        # These are the files that the user's next commit will copy into rerere's cache.
        self.conflicts: set[str] = set()
        self.other_systems: set[str] = set()  # These are the folders `.hg`, `.sl` and `.jj`.
        self.lone_heads: set[str] = set()  # These folders hold a HEAD, but are no repository.
        self.users = Configuration.of_user(place, self.watch)
        self._sources = place.git_sources
        self.writable = writable
        self._pending = [folder for folder in (place.git_dir, place.common_dir) if folder]
        if place.git_dir:
            self._add_dot_git(join(place.root, ".git"))
        for marker in filter(writable.is_workplace, markers):
            if layout.is_dot_git(marker):
                self._add_dot_git(marker)
            elif os.path.basename(marker).lower() in metadata.OTHER_SYSTEMS:
                self._add_other_system(marker)
            elif not self._add_if_git_dir(folder := os.path.dirname(marker)):
                self.lone_heads.update([folder] if self.watch.kind(marker) != stat.S_IFDIR else [])
        self._expand()
        for folder, git_dir in self.checkouts.items():
            self.conflicts.update(join(folder, n) for n in layout.conflicts(git_dir, self.watch))

    def common_dir(self, git_dir: str) -> str:
        """The git folder that a linked worktree shares with the others, or else `git_dir`."""
        above, name = os.path.split(os.path.dirname(git_dir))
        return above if name == "worktrees" and above in self.git_dirs else git_dir

    def programs(self, folder: str, git_dir: str) -> list[str]:
        """The hook folders and monitors that git uses when it works in `folder`."""
        own = (self.git_dirs[each] for each in {git_dir, self.common_dir(git_dir)})
        return sorted({path for each in (self.users, *own) for path in each.programs(folder)})

    @cached_property
    def repositories(self) -> dict[str, Repository]:
        """The repository of each working tree."""
        found = {}
        for folder, git_dir in sorted(self.checkouts.items()):
            common_dir = self.common_dir(git_dir)
            formats = self.git_dirs[common_dir].values("extensions.objectformat") or ["sha1"]
            found[folder] = Repository(folder, git_dir, common_dir, formats[-1])
        return found

    def _expand(self) -> None:
        """Follow pointers, submodules and local remotes until no new repository turns up."""
        asked: set[tuple[str, str]] = set()
        while self._pending:
            while self._pending:
                self._add_git_dir(self._pending.pop())
            bare = ((git_dir, git_dir) for git_dir in self.git_dirs)
            for folder, git_dir in {*self.checkouts.items(), *bare} - asked:
                asked.add((folder, git_dir))
                for each in {git_dir, self.common_dir(git_dir)}:
                    for path in self.git_dirs[each].local_remotes(folder):
                        self._add_remote(path)

    def _add_git_dir(self, git_dir: str) -> None:
        if git_dir in self.git_dirs:
            return
        self.watch.kind(git_dir)  # Its stamp then stands for all the names that it lacks.
        files = [join(git_dir, name) for name in layout.CONFIGS]
        self.git_dirs[git_dir] = Configuration(files, self._sources, self.watch)
        for copy in filter(None, map(self._held.get, files)):
            with logged(OSError, GitError):  # It may just have been accepted or rejected.
                self.git_dirs[git_dir].add(nofollow.read(self.watch.add(copy)).data, git_dir)
        if self.users.depends_on_the_branch or self.git_dirs[git_dir].depends_on_the_branch:
            self.watch.add(git_dir)  # With reftable, a switch leaves HEAD as it is.
        self._pending += layout.inner_git_dirs(git_dir, self.watch)
        with logged(OSError):  # git cannot follow an unreadable pointer either.
            common = layout.pointed_at(join(git_dir, "commondir"), self.watch)
            if common and common.end:
                self._add_if_git_dir(common.end)
        with logged(OSError):
            back = layout.pointed_at(join(git_dir, "gitdir"), self.watch)
            if back and back.end and layout.is_dot_git(back.end):
                self._add_dot_git(back.end)

    def _add_if_git_dir(self, folder: str) -> bool:
        found = layout.may_be_git_dir(folder, self.watch)
        if found:
            self._pending.append(folder)
        return found

    def _add_dot_git(self, marker: str) -> None:
        if self.watch.kind(marker) == stat.S_IFDIR:
            # A half-made one counts, since `git init` would keep its hooks.
            self._pending.append(marker)
            self.checkouts[os.path.dirname(marker)] = marker
            return
        try:
            route = layout.pointed_at(marker, self.watch)
        except OSError:
            self.pointers[marker] = None
            return
        if route:
            self.pointers[marker] = route.end
            self.targets.update(filter(None, (route.end, *route.links)))
            if route.end and self._add_if_git_dir(route.end):
                self.checkouts[os.path.dirname(marker)] = route.end

    def _add_other_system(self, folder: str) -> None:
        self.other_systems.add(folder)
        for _, target in other_systems.pointers(folder, self.watch):
            self._add_remote(target)

    def _add_remote(self, path: str) -> None:
        route = layout.route(path, self.watch)
        self.targets.update(route.links)
        if route.end:
            self.watch.kind(route.end)
        if route.end and self.writable.ever(route.end):
            self.targets.add(route.end)
            if layout.is_dot_git(route.end):
                self._add_dot_git(route.end)
            if self._add_if_git_dir(route.end):
                self.remotes.add(route.end)
