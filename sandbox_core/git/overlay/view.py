"""Gathers the stand-ins, ignore rules and redirects that the sandbox's git needs."""

from __future__ import annotations

import stat
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from sandbox_core.fs import disk
from sandbox_core.fs.links import real_path
from sandbox_core.git.discovery.survey import RepositorySurvey
from sandbox_core.git.formats.index import Repository
from sandbox_core.git.overlay.excludes import Excludes, patterns_for
from sandbox_core.git.overlay.packed_refs import PackedRefs
from sandbox_core.git.overlay.stand_ins import HiddenFiles, StandIns
from sandbox_core.git.rules import access
from sandbox_core.host.place import Place
from sandbox_core.policy.files import FileRules
from sandbox_core.policy.patterns import inside, join, lineage

# A ticket turns these features off, since each would rewrite what other tickets share.
_NOTHING_SHARED = (
    ("branch.autoSetupMerge", "false"),
    ("gc.auto", "0"),
    ("gc.packRefs", "false"),
    ("maintenance.auto", "false"),
    ("rerere.enabled", "false"),
)


@dataclass(frozen=True)
class GitView:
    """What a plan and a command's variables must have, so that git sees the overlay."""

    redirects: Mapping[str, str]  # This maps a real path to the copy that git is led to.
    config: tuple[tuple[str, str], ...]  # These go into GIT_CONFIG_KEY_n and GIT_CONFIG_VALUE_n.
    stand_ins: Mapping[str, str]  # This maps a hidden tracked path to what covers it.


class GitOverlay:
    """Keeps the overlay's files in the session's `folder`, for each repository that needs them."""

    def __init__(self, place: Place, folder: Path, can_redirect: bool) -> None:
        # This is keyed by the path of the index. The judge reads it, so it is only ever replaced.
        self.hidden: dict[str, HiddenFiles] = {}
        self._place, self._private, self._public = place, folder, folder / "public"
        self._scratch = real_path(folder / "scratch")
        self._can_redirect = can_redirect
        self._refs: PackedRefs | None = None
        self._excludes: dict[Repository, Excludes] = {}
        self._stand_ins: dict[Repository, StandIns] = {}
        self._arranged_for: object = None

    def sync(self, ended: bool = False) -> list[str]:
        """Keep a ticket's `packed-refs` in step, and return notes."""
        return self._refs.sync(ended) if self._refs else []

    def view(
        self,
        survey: RepositorySurvey,
        files: FileRules,
        hidden: frozenset[str],
        removed: frozenset[str],
        masked: Mapping[str, str],
        git_access: str,
        starting: bool,
    ) -> GitView:
        """Update the overlay's files. `starting` says that a command is about to run."""
        if self._arranged_for != (survey, files, hidden, removed):
            self._arrange(survey, files, hidden, removed)
            self._arranged_for = survey, files, hidden, removed
        stand_ins: dict[str, str] = {}
        for repository, excludes in self._excludes.items():
            excludes.refresh(files)
            if self._can_redirect:
                own = self._stand_ins.setdefault(repository, StandIns(self._private))
                may_refresh = starting and files.access(repository.index) == "write"
                own.update(self.hidden[repository.index], masked, may_refresh)
                excludes.treat_as_unchanged(own.are_needed, own.masked, files)
                stand_ins |= own.sources
        refs = self._refs
        config = tuple(excludes.setting for excludes in self._excludes.values())
        return GitView(
            {refs.real: refs.copy} if refs and refs.copy else {},
            config + (() if git_access == "full" else _NOTHING_SHARED),
            stand_ins,
        )

    def ignore_removed(self, files: frozenset[str]) -> None:
        """Have git ignore the files whose removal is held, at once. Any thread may call it."""
        for repository, excludes in self._excludes.items():
            folder = repository.folder
            excludes.ignore_removed(patterns_for((f for f in files if inside(f, folder)), folder))

    def close(self) -> None:
        for each in self._stand_ins.values():
            each.close()

    def arrange_refs(self, git_access: str, files: FileRules) -> None:
        """Give a ticket its own `packed-refs`, where the backend can redirect a path."""
        place = self._place
        linked = git_access == "ticket" and place.common_dir not in (None, place.git_dir)
        packed = f"{place.common_dir}/packed-refs"
        if not (linked and self._can_redirect and files.access(packed) != "hide"):
            self._refs = None
        elif self._refs is None and disk.kind(packed) == stat.S_IFREG:
            branches = access.branch_folder(access.ticket_name(place))
            self._refs = PackedRefs(packed, self._scratch, branches)

    def _arrange(
        self,
        survey: RepositorySurvey,
        files: FileRules,
        hidden: frozenset[str],
        removed: frozenset[str],
    ) -> None:
        concealed = _by_repository(survey, hidden | removed, self._place.root)
        for each in self._excludes:  # A job that started earlier goes on reading its file.
            if each == survey.repositories.get(each.folder):
                concealed.setdefault(each, set())
        self._excludes = {
            each: self._excludes.get(each) or Excludes(each, self._place.home, self._public)
            for each in concealed
        }
        for repository, excludes in self._excludes.items():
            patterns = patterns_for(concealed[repository] & hidden, repository.folder)
            excludes.arrange(patterns, hidden, survey)
        self.ignore_removed(removed)
        self.hidden = {
            each.index: HiddenFiles(each, paths & hidden, files)
            for each, paths in concealed.items()
        }


def _by_repository(
    survey: RepositorySurvey, hidden: frozenset[str], root: str
) -> dict[Repository, set[str]]:
    """The hidden paths in each working tree."""
    known = dict(survey.repositories)
    # Within one command, a hidden file can appear, or `git init` be followed by `git add`.
    dot_git = join(root, ".git")
    own = known.setdefault(root, Repository(root, dot_git, dot_git, "sha1"))
    found: dict[Repository, set[str]] = {own: set()}
    for parent, paths in groupby(sorted(hidden), lambda path: path.rpartition("/")[0]):
        folder = next((f for f in lineage(parent) if f in known), None)
        if folder and (files := [p for p in paths if "/.git/" not in p[len(folder) :] + "/"]):
            found.setdefault(known[folder], set()).update(files)
    return found
