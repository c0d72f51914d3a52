"""Lets git work in the sandbox, and knows what of git's would run outside."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from sandbox_core.fs import disk, nofollow
from sandbox_core.fs.watcher import Watcher
from sandbox_core.git.checks.paths import GitPaths
from sandbox_core.git.checks.removal_command import refuse_unless_whole
from sandbox_core.git.checks.stale import StaleFiles
from sandbox_core.git.checks.unbrokered import Unguarded
from sandbox_core.git.discovery.survey import Survey
from sandbox_core.git.overlay.packed_refs import RedirectWatch
from sandbox_core.git.overlay.stand_ins import Hidden
from sandbox_core.git.overlay.view import GitView, Viewer
from sandbox_core.git.process import GitError
from sandbox_core.git.rules import access
from sandbox_core.git.rules.ignored import ignored_rules
from sandbox_core.git.rules.lfs import lfs_rules
from sandbox_core.git.rules.picture import Picture, Terms
from sandbox_core.git.rules.protected import locks, tool_locks
from sandbox_core.host.place import Place
from sandbox_core.log import logged
from sandbox_core.policy.decision import Problem
from sandbox_core.policy.files import FileRules, PathRule
from sandbox_core.policy.model import Policy
from sandbox_core.policy.patterns import join

__all__ = ["GitGuard", "GitView"]


class GitGuard:
    """One session's. It is not thread-safe.

    `folder` is private, but for `public`, which the sandbox can read, and `scratch`, which it can
    write. `markers` are all the paths named `.git` or `HEAD` in the writable folders. `settings`
    lacks git's rules, and `policy` has them.
    """

    def __init__(
        self, place: Place, folder: Path, *, can_redirect: bool, watcher: Watcher | None = None
    ) -> None:
        self._place, self._folder = place, folder
        self._viewer = Viewer(place, folder, folder / "public", folder / "scratch", can_redirect)
        self._redirect_watch = RedirectWatch(watcher)
        self._stale: StaleFiles | None = None
        self._ignored: tuple[PathRule, ...] | None = None
        self._picture: Picture | None = None
        self._paths: tuple[Picture, GitPaths] | None = None
        self._ways: set[str] = set()
        self._terms: tuple[Policy, Terms] | None = None
        self._binding: tuple[Policy, FileRules] | None = None
        self._unguarded, self._has_begun = Unguarded(folder), False
        self._notes: list[str] = []  # waiting for the next settle()
        self._starting = False
        self._command = self._made_folder = ""

    @property
    def stale(self) -> bool:
        """Whether the watcher has reported something that prepare() must see."""
        return self._redirect_watch.has_changed

    @property
    def hidden(self) -> Mapping[str, Hidden]:
        """By index, as of the last prepare()."""
        return self._viewer.hidden

    @property
    def paths(self) -> GitPaths:
        """As of the last rules(). Any thread may use the result."""
        assert self._picture is not None, "rules() comes first"
        if self._paths is None or self._paths[0] is not self._picture:
            self._paths = self._picture, GitPaths(self._place, self._picture, self._ways)
        return self._paths[1]

    def expect(self, policy: Policy, command: str, *, brokered: bool) -> None:
        """Make the folders that git may need. Call it before a command's rules().

        The command's text is kept only to refuse it whole, where no broker runs.
        """
        self._starting, self._command = True, command
        place = self._place
        if policy.git_access == "ticket" and place.common_dir:
            access.make_ref_folders(place.common_dir, access.ticket_name(place))
        # Only a mount can open this folder within the protected `.claude`, so it has to exist.
        folder = join(place.root, ".claude/worktrees")
        wanted = brokered and policy.git_access == "full"
        is_missing = wanted and not disk.kind(folder) and disk.kind(os.path.dirname(folder))
        if is_missing and place.git_dir and policy.files.access(folder) == "write":
            with logged(OSError):
                nofollow.make_folders(place.root, folder)
                self._made_folder = folder

    def rules(
        self, settings: Policy, markers: frozenset[str], held: Mapping[str, str], brokered: bool
    ) -> tuple[PathRule, ...]:
        """The same object while they are unchanged. Writes nothing. For `held`, see Survey."""
        if self._terms is None or self._terms[0] is not settings:
            self._terms = settings, Terms.of(self._place, settings)
        place, last, terms = self._place, self._picture, self._terms[1]
        same = last and last.terms is terms and (last.held, last.brokered) == (held, brokered)
        if last and same and last.is_current(markers):
            return last.rules
        survey = Survey(place, terms.writable, markers, held)
        if terms.hide_ignored and self._ignored is None:
            self._ignored = ignored_rules(place)
        own = sorted({folder for folder in (place.git_dir, place.common_dir) if folder})
        can_push = terms.access == "full"
        rules = (
            *access.openings(place, terms.access),
            *access.limits(place, terms.access, survey),
            *locks(place, survey, terms.writable, brokered),
            *(lfs_rules(survey, terms.writable, brokered) if can_push else ()),
            *tool_locks(survey, own, markers),
            *(self._ignored or () if terms.hide_ignored else ()),
        )
        if last and rules == last.rules:
            rules = last.rules
        self._picture = Picture(terms, markers, survey, brokered, held, rules)
        return rules

    def problems(self, policy: Policy) -> tuple[Problem, ...]:
        return access.problems(self._place) if policy.git_access == "ticket" else ()

    def prepare(
        self,
        policy: Policy,
        hidden: frozenset[str],
        removed: frozenset[str],
        masked: Mapping[str, str],
        idle: bool,
    ) -> GitView:
        """Straight after rules(). `idle` means that nothing has run since the last settle().

        git is to ignore the files whose removal is held, `removed`, and not add them again.
        """
        picture, files = self._picture, self._files(policy)
        assert picture is not None, "rules() comes first"
        starting, self._starting = self._starting, False
        if starting and not picture.brokered:
            refuse_unless_whole(self._command, picture.survey)
        if idle:
            if not picture.brokered:
                self._unguarded.begin(self.paths)
                self._has_begun = True
            self._check_stale(None)
        self._viewer.arrange_refs(picture, files)
        self._notes += self._viewer.sync()
        view = self._viewer.view(picture, files, hidden, removed, masked, starting)
        self._redirect_watch.reset(view.redirects)
        return view

    def ignore_removed(self, files: frozenset[str]) -> None:
        """Have git ignore the files whose removal is held, at once. Any thread may call it."""
        self._viewer.ignore_removed(files)

    def settle(self, policy: Policy, *, ended: bool = True) -> list[str]:
        """Call it when a command has `ended`, and now and then while one runs. Returns notes."""
        self._notes += self._viewer.sync(ended)
        if ended:
            self._check_stale(self._files(policy))
        notes, self._notes = self._notes, []
        return list(dict.fromkeys(notes))

    def unguarded(self) -> list[str]:
        """Once a command has ended, and after rules(): what no broker was there to refuse."""
        ran_without = self._picture and not self._picture.brokered and self._has_begun
        return self._unguarded.check(self.paths) if ran_without else []

    def close(self) -> None:
        self._viewer.close()
        if self._made_folder:
            nofollow.remove_folder(self._made_folder)

    def _files(self, policy: Policy) -> FileRules:
        if self._binding is None or self._binding[0] is not policy:
            self._binding = policy, policy.files.for_commands()
        return self._binding[1]

    def _check_stale(self, files: FileRules | None) -> None:
        """Without `files`, only note where the next command starts from."""
        place, picture = self._place, self._picture
        if picture and place.git_dir and place.common_dir and disk.kind(place.git_dir):
            self._stale = self._stale or StaleFiles(place.root, place.git_dir, place.common_dir)
            try:
                if files:
                    self._notes += self._stale.check(files, picture.brokered)
                else:
                    self._stale.advance()
            except GitError as error:
                self._notes.append(f"pinfold: could not compare the protected files: {error}")
