"""What the sandbox's git sees that the user's does not: private copies, and more ignore rules."""

from __future__ import annotations

import os
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from sandbox_core.config.place import Place
from sandbox_core.policy.patterns import join, lineage
from sandbox_core.repo import layout, untrusted
from sandbox_core.repo.config_shadow import ConfigShadow
from sandbox_core.repo.excludes import Excludes
from sandbox_core.repo.index import Repository
from sandbox_core.repo.index_shadow import IndexShadow
from sandbox_core.repo.picture import Picture
from sandbox_core.repo.shadow import PackedRefs, Shadow
from sandbox_core.repo.survey import Survey

# Both would try to rewrite what other tickets share.
_NO_UPKEEP = (("gc.auto", "0"), ("maintenance.auto", "false"))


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
        self._for: tuple[Picture, frozenset[str]] | None = None
        self._view = GitView()

    def sync(self, report_delay: bool = False) -> list[str]:
        return [note for shadow in self._shadows.values() for note in shadow.sync(report_delay)]

    def view(self, picture: Picture, hidden: frozenset[str], notes: list[str]) -> GitView:
        if self._for is None or self._for[0] is not picture or self._for[1] != hidden:
            self._arrange(picture, hidden, notes)
            self._for = picture, hidden
        notes += self.sync()
        for excludes in self._excludes.values():
            excludes.refresh(picture.files)
        redirects = {path: each.copy for path, each in self._shadows.items() if each.is_needed}
        config = tuple(excludes.setting for excludes in self._excludes.values())
        view = GitView(redirects, config + (() if picture.terms.access == "full" else _NO_UPKEEP))
        if view != self._view:
            self._view = view
        return self._view

    def close(self) -> None:
        for shadow in (*self._shadows.values(), *self._retired):
            shadow.close()

    def _arrange(self, picture: Picture, hidden: frozenset[str], notes: list[str]) -> None:
        survey = picture.survey
        concealed = _by_repository(picture, hidden)
        # A job that started earlier goes on using the private index of each of these.
        earlier = (each for each in self._excludes if each == _repository(survey, each.folder))
        concealed = {**dict.fromkeys(earlier, frozenset()), **concealed}
        self._excludes = {
            each: self._excludes.get(each) or Excludes(each, self._place.home, self._public)
            for each in concealed
        }
        for repository, excludes in self._excludes.items():
            own = (survey.git_dirs[each] for each in (repository.git_dir, repository.common_dir))
            excludes.arrange(concealed[repository], hidden, (survey.users, *own))
        wanted = self._wanted(picture, concealed) if self._can_redirect else ()
        shadows = {each.real: each for each in wanted if each.real not in hidden}
        for path, shadow in self._shadows.items():
            if path in shadows:
                shadows[path] = shadow
            else:
                notes += shadow.sync()
                self._retired += [shadow] if shadow.copy else []
        self._shadows = shadows
        for repository, paths in concealed.items():
            if isinstance(index := shadows.get(repository.index), IndexShadow):
                index.hide(paths, picture.files)

    def _wanted(self, picture: Picture, concealing: Iterable[Repository]) -> Iterator[Shadow]:
        for repository in concealing:
            if picture.files.write(repository.index).allowed:
                yield IndexShadow(repository, self._public)
        if picture.terms.access == "ticket" and self._place.common_dir:
            packed = join(self._place.common_dir, "packed-refs")
            if untrusted.kind(packed) == stat.S_IFREG and picture.files.read(packed).allowed:
                yield PackedRefs(packed, self._scratch)
        if picture.terms.access != "full":
            return
        for git_dir in picture.users.git_dirs:
            for path in (join(git_dir, name) for name in layout.CONFIGS):
                if untrusted.kind(path) == stat.S_IFREG and picture.terms.writable.now(path):
                    yield ConfigShadow(path, self._scratch, self._public)


def _by_repository(picture: Picture, hidden: frozenset[str]) -> dict[Repository, frozenset[str]]:
    """The hidden paths in each working tree."""
    survey = picture.survey
    by_folder = defaultdict(set)
    for path in hidden:
        folder = next((f for f in lineage(os.path.dirname(path)) if f in survey.checkouts), None)
        if folder and "/.git/" not in path[len(folder) :] + "/":
            by_folder[folder].add(path)
    found = ((_repository(survey, folder), paths) for folder, paths in sorted(by_folder.items()))
    return {repository: frozenset(paths) for repository, paths in found if repository}


def _repository(survey: Survey, folder: str) -> Repository | None:
    if (git_dir := survey.checkouts.get(folder)) is None:
        return None
    common_dir = survey.common_dir(git_dir)
    formats = survey.git_dirs[common_dir].values("extensions.objectformat") or ["sha1"]
    return Repository(folder, git_dir, common_dir, formats[-1])
