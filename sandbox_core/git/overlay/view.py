"""What the sandbox's git sees that the user's does not: stand-ins, and more ignore rules."""

from __future__ import annotations

import stat
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from sandbox_core.fs import disk
from sandbox_core.fs.links import real_path
from sandbox_core.git.formats.index import Repository
from sandbox_core.git.overlay.excludes import Excludes, patterns_for
from sandbox_core.git.overlay.packed_refs import PackedRefs
from sandbox_core.git.overlay.stand_ins import Hidden, StandIns
from sandbox_core.git.rules import access
from sandbox_core.git.rules.picture import Picture
from sandbox_core.host.place import Place
from sandbox_core.policy.files import FileRules
from sandbox_core.policy.patterns import inside, join, lineage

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
    stand_ins: Mapping[str, str] = field(default_factory=dict)  # for hidden tracked paths


class Viewer:
    """`workshop` is private."""

    def __init__(
        self, place: Place, workshop: Path, public: Path, scratch: Path, can_redirect: bool
    ) -> None:
        self.hidden: dict[str, Hidden] = {}  # by index. It is replaced, never changed
        self._place = place
        self._workshop, self._public = workshop, public
        self._scratch = real_path(scratch)
        self._can_redirect = can_redirect
        self._refs: PackedRefs | None = None
        self._excludes: dict[Repository, Excludes] = {}
        self._stand_ins: dict[Repository, StandIns] = {}
        self._for: object = None
        self._view = GitView()

    def sync(self, ended: bool = False) -> list[str]:
        return self._refs.sync(ended) if self._refs else []

    def view(
        self,
        picture: Picture,
        files: FileRules,
        hidden: frozenset[str],
        removed: frozenset[str],
        masked: Mapping[str, str],
        starting: bool,
    ) -> GitView:
        """`starting` says that a command is about to run."""
        if self._for != (picture, files, hidden, removed):
            self._arrange(picture, files, hidden, removed)
            self._for = picture, files, hidden, removed
        stand_ins: dict[str, str] = {}
        for repository, excludes in self._excludes.items():
            excludes.refresh(files)
            if self._can_redirect:
                own = self._stand_ins.setdefault(repository, StandIns(self._workshop))
                may_refresh = starting and files.access(repository.index) == "write"
                own.update(self.hidden[repository.index], masked, may_refresh)
                excludes.overlook(own.are_needed, own.masked, files)
                stand_ins |= own.sources
        refs = self._refs
        config = tuple(excludes.setting for excludes in self._excludes.values())
        view = GitView(
            {refs.real: refs.copy} if refs and refs.copy else {},
            config + (() if picture.terms.access == "full" else _NOTHING_SHARED),
            stand_ins,
        )
        if view != self._view:
            self._view = view
        return self._view

    def ignore_removed(self, files: frozenset[str]) -> None:
        for repository, excludes in self._excludes.items():
            folder = repository.folder
            excludes.ignore_removed(patterns_for((f for f in files if inside(f, folder)), folder))

    def close(self) -> None:
        for each in self._stand_ins.values():
            each.close()

    def arrange_refs(self, picture: Picture, files: FileRules) -> None:
        place = self._place
        linked = picture.terms.access == "ticket" and place.common_dir not in (None, place.git_dir)
        packed = f"{place.common_dir}/packed-refs"
        if not (linked and self._can_redirect and files.access(packed) != "hide"):
            self._refs = None
        elif self._refs is None and disk.kind(packed) == stat.S_IFREG:
            branches = access.branch_folder(access.ticket_name(place))
            self._refs = PackedRefs(packed, self._scratch, branches)

    def _arrange(
        self, picture: Picture, files: FileRules, hidden: frozenset[str], removed: frozenset[str]
    ) -> None:
        concealed = _by_repository(picture, hidden | removed, self._place.root)
        for each in self._excludes:  # a job that started earlier goes on reading its file
            if each == picture.repositories.get(each.folder):
                concealed.setdefault(each, set())
        self._excludes = {
            each: self._excludes.get(each) or Excludes(each, self._place.home, self._public)
            for each in concealed
        }
        for repository, excludes in self._excludes.items():
            patterns = patterns_for(concealed[repository] & hidden, repository.folder)
            excludes.arrange(patterns, hidden, picture.survey)
        self.ignore_removed(removed)
        self.hidden = {
            each.index: Hidden(each, paths & hidden, files) for each, paths in concealed.items()
        }


def _by_repository(
    picture: Picture, hidden: frozenset[str], root: str
) -> dict[Repository, set[str]]:
    """The hidden paths in each working tree."""
    known = dict(picture.repositories)
    # Within one command, a hidden file can appear, or `git init` be followed by `git add`.
    dot_git = join(root, ".git")
    own = known.setdefault(root, Repository(root, dot_git, dot_git, "sha1"))
    found: dict[Repository, set[str]] = {own: set()}
    for parent, paths in groupby(sorted(hidden), lambda path: path.rpartition("/")[0]):
        folder = next((f for f in lineage(parent) if f in known), None)
        if folder and (files := [p for p in paths if "/.git/" not in p[len(folder) :] + "/"]):
            found.setdefault(known[folder], set()).update(files)
    return found
