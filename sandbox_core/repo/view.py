"""What the sandbox's git sees that the user's does not: private copies, and more ignore rules."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from sandbox_core.config.place import Place
from sandbox_core.policy.files import Effect, FileRules, PathRule
from sandbox_core.policy.patterns import ANY_DEPTH, inside, join, lineage
from sandbox_core.repo import access, layout, untrusted
from sandbox_core.repo.config_shadow import ConfigShadow
from sandbox_core.repo.excludes import Excludes, hides_home, patterns_for, protected_in
from sandbox_core.repo.index import Repository
from sandbox_core.repo.index_shadow import IndexShadow
from sandbox_core.repo.picture import Picture
from sandbox_core.repo.refs_shadow import RefsShadow
from sandbox_core.repo.shadow import Shadow

# Each would try to rewrite what other tickets share.
_NOTHING_SHARED = (
    ("branch.autoSetupMerge", "false"),
    ("gc.auto", "0"),
    ("gc.packRefs", "false"),
    ("maintenance.auto", "false"),
    ("rerere.enabled", "false"),
)


@dataclass(frozen=True)
class GitView:
    redirects: Mapping[str, str] = field(default_factory=dict)  # to a private copy, by real path
    config: tuple[tuple[str, str], ...] = ()  # for GIT_CONFIG_KEY_n and GIT_CONFIG_VALUE_n


class Viewer:
    def __init__(self, place: Place, public: Path, scratch: Path, can_redirect: bool) -> None:
        self._place = place
        self._public = public
        self._scratch = os.path.realpath(scratch)
        self._can_redirect = can_redirect
        self._shadows: dict[str, Shadow] = {}
        self._retired: list[Shadow] = []  # a job that started earlier may still read these
        self._excludes: dict[Repository, Excludes] = {}
        self._tidying: Excludes | None = None
        self._tidied: tuple[Picture, FileRules, frozenset[str]] | None = None
        self._for: tuple[Picture, FileRules, frozenset[str]] | None = None
        self._view = self._tidy_view = GitView()

    def sync(self, ended: bool = False) -> list[str]:
        return [note for shadow in self._shadows.values() for note in shadow.sync(ended)]

    def view(
        self, picture: Picture, files: FileRules, hidden: frozenset[str], notes: list[str]
    ) -> GitView:
        if self._for != (picture, files, hidden):
            self._arrange(picture, files, hidden, notes)
            self._for = picture, files, hidden
        notes += self.sync()
        for excludes in self._excludes.values():
            excludes.refresh(files)
        redirects = {path: each.copy for path, each in self._shadows.items() if each.is_needed}
        config = tuple(excludes.setting for excludes in self._excludes.values())
        view = GitView(
            redirects, config + (() if picture.terms.access == "full" else _NOTHING_SHARED)
        )
        if view != self._view:
            self._view = view
        return self._view

    def for_tidying(self, picture: Picture, files: FileRules, hidden: frozenset[str]) -> GitView:
        """After `view`. `git stash -u` and `git clean` fail at a file that they cannot remove."""
        root = self._place.root
        if (repository := picture.repositories.get(root)) is None:
            return self._view
        self._tidying = excludes = self._tidying or Excludes(
            repository, self._place.home, self._public
        )
        if self._tidied != (picture, files, hidden):
            paths = _by_repository(picture, files, hidden, root).get(repository, ())
            patterns = patterns_for(paths, root) | protected_in(root, files)
            excludes.arrange(patterns, hidden, picture.survey)
            self._tidied = picture, files, hidden
        excludes.refresh(files)
        view = GitView(self._view.redirects, (*self._view.config, excludes.setting))
        if view != self._tidy_view:
            self._tidy_view = view
        return self._tidy_view

    def close(self) -> None:
        for shadow in (*self._shadows.values(), *self._retired):
            shadow.close()

    def _arrange(
        self, picture: Picture, files: FileRules, hidden: frozenset[str], notes: list[str]
    ) -> None:
        concealed = _by_repository(picture, files, hidden, self._place.root)
        for each in self._excludes:  # a job that started earlier goes on using its private index
            if each == picture.repositories.get(each.folder):
                concealed.setdefault(each, set())
        self._excludes = {
            each: self._excludes.get(each) or Excludes(each, self._place.home, self._public)
            for each in concealed
        }
        for repository, excludes in self._excludes.items():
            patterns = patterns_for(concealed[repository], repository.folder)
            excludes.arrange(patterns, hidden, picture.survey)
        wanted = self._wanted(picture, files, concealed) if self._can_redirect else ()
        shadows = {each.real: each for each in wanted if each.real not in hidden}
        for path, shadow in self._shadows.items():
            if path in shadows:
                shadows[path] = shadow
            else:
                notes += shadow.sync(ended=True)
                self._retired += [shadow] if shadow.copy else []
        self._shadows = shadows
        for repository, paths in concealed.items():
            if isinstance(index := shadows.get(repository.index), IndexShadow):
                index.hide(paths, files)

    def _wanted(
        self, picture: Picture, files: FileRules, concealing: Iterable[Repository]
    ) -> Iterator[Shadow]:
        for repository in concealing:
            if repository.folder in picture.repositories and files.write(repository.index).allowed:
                yield IndexShadow(repository, self._public)
        place = self._place
        if picture.terms.access == "ticket" and place.common_dir not in (None, place.git_dir):
            packed = f"{place.common_dir}/packed-refs"
            if untrusted.kind(packed) == stat.S_IFREG and files.read(packed).allowed:
                branches = access.branch_folder(access.ticket_name(place))
                yield RefsShadow(packed, self._scratch, branches)
        if picture.terms.access != "full":
            return
        for git_dir in picture.users.git_dirs:
            for path in (join(git_dir, name) for name in layout.CONFIGS):
                if untrusted.kind(path) == stat.S_IFREG and picture.terms.writable.now(path):
                    yield ConfigShadow(path, self._scratch, self._public)


def _by_repository(
    picture: Picture, files: FileRules, hidden: frozenset[str], root: str
) -> dict[Repository, set[str]]:
    """The hidden paths in each working tree."""
    known = dict(picture.repositories)
    found: dict[Repository, set[str]] = {}
    if any(_may_hide_in(rule, root) or hides_home(rule, files.home) for rule in files.rules):
        # In one command, a hidden file can appear, or `git init` be followed by `git add`.
        dot_git = join(root, ".git")
        found[known.setdefault(root, Repository(root, dot_git, dot_git, "sha1"))] = set()
    for path in sorted(hidden):
        folder = next((f for f in lineage(os.path.dirname(path)) if f in known), None)
        if folder and "/.git/" not in path[len(folder) :] + "/":
            found.setdefault(known[folder], set()).add(path)
    return found


def _may_hide_in(rule: PathRule, root: str) -> bool:
    base, parts = rule.pattern.base, rule.pattern.parts
    reaches = inside(base, root) or (ANY_DEPTH in parts and inside(root, base))
    return rule.effect is Effect.DENY_READ and reaches
