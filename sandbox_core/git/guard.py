"""The session's one way into this folder: git's rules, its overlay, and the checks afterwards."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from sandbox_core.fs import disk, nofollow
from sandbox_core.fs.watcher import NameWatch, Watcher
from sandbox_core.git.checks.paths import GitPaths, NewTargets
from sandbox_core.git.checks.stale import StaleFiles
from sandbox_core.git.checks.unbrokered import UnbrokeredCheck, refuse_unless_whole
from sandbox_core.git.discovery.survey import RepositorySurvey, Writable
from sandbox_core.git.overlay.stand_ins import HiddenFiles
from sandbox_core.git.overlay.view import GitOverlay, GitView
from sandbox_core.git.process import GitError
from sandbox_core.git.rules import access, protected
from sandbox_core.git.rules.ignored import ignored_rules
from sandbox_core.git.rules.lfs import lfs_rules
from sandbox_core.host.place import Place
from sandbox_core.log import logged
from sandbox_core.memo import Memo
from sandbox_core.policy.decision import Problem
from sandbox_core.policy.files import FileRules, PathRule
from sandbox_core.policy.model import Policy
from sandbox_core.policy.patterns import join
from sandbox_core.policy.tool_names import ToolNames


class GitGuard:
    """Lets git work in one session's sandbox, and keeps commands from planting code for the user's.

    For each command, the session calls `expect`, `rules` and `prepare`, and afterwards `settle`
    and `unguarded`. It is not thread-safe. `folder` is hidden from commands, except that they can
    read `public` in it and write `scratch`.
    """

    paths: GitPaths  # Each call of `rules` may replace it. Any thread may use it.

    def __init__(self, place: Place, folder: Path, *, can_redirect: bool, watcher: Watcher) -> None:
        self._place = place
        self._overlay = GitOverlay(place, folder, can_redirect)
        self.ignore_removed = self._overlay.ignore_removed
        self._unguarded, self._has_begun = UnbrokeredCheck(folder), False
        self._stale = StaleFiles(place)
        self._redirects, self._redirects_seen = NameWatch(watcher), 0
        self._memo = Memo()
        self._inputs: object = None
        self._rules: tuple[PathRule, ...] = ()
        self._brokered = False
        self._additions = NewTargets(set(), set())
        self._notes: list[str] = []  # The next `settle` returns these.
        self._command: str | None = None  # It is set between `expect` and `prepare`.
        self._made_folder = ""

    @property
    def stale(self) -> bool:
        """Whether the user's git has replaced a redirected file, which drops the redirect."""
        return self._redirects.version() != self._redirects_seen

    @property
    def hidden(self) -> Mapping[str, HiddenFiles]:
        """The hidden files of each repository, by the path of its index."""
        return self._overlay.hidden

    def expect(self, policy: Policy, command: str | None, *, brokered: bool) -> None:
        """Make the folders that a command's git may need.

        The command's text is kept only to refuse it whole, where no broker runs.
        """
        self._command, place = command, self._place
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
        """The rules to add to those of `settings`, as the same object while they are unchanged.

        It writes nothing. `markers` and `held` are as `RepositorySurvey` takes them.
        """
        place, git_access = self._place, settings.git_access
        writable = self._memo(_writable, place, settings)
        inputs = (writable, markers, held, brokered)
        if inputs == self._inputs and not self.paths.survey.watch.changed():
            return self._rules
        survey = RepositorySurvey(place, writable, markers, held)
        guarded = frozenset(protected.guarded_git_dirs(place, survey))
        rules = (
            *access.openings(place, git_access),
            *access.limits(place, git_access, survey),
            *protected.for_commands(place, survey, brokered),
            *(lfs_rules(survey, guarded, brokered) if git_access == "full" else ()),
            *protected.for_file_tools(place, survey, markers),
            # Only what git ignored at the first look is hidden, so that builds keep their output.
            *(self._memo(ignored_rules, place) if settings.hide_ignored else ()),
        )
        self.paths = GitPaths(place, survey, self._additions)
        self._inputs, self._brokered = inputs, brokered
        if rules != self._rules:
            self._rules = rules
        return self._rules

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
        """Bring what the sandbox's git sees up to date with the last `rules`.

        `removed` are the files whose removal is held. `idle` means that nothing has run since the
        last `settle`, so that whatever is on the disk now is the user's.
        """
        survey, files = self.paths.survey, self._memo(FileRules.for_commands, policy.files)
        command, self._command = self._command, None
        if command and not self._brokered:
            refuse_unless_whole(command, survey)
        if idle:
            if not self._brokered:
                self._unguarded.begin(self.paths)
                self._has_begun = True
            self._check_stale(None)
        self._overlay.arrange_refs(policy.git_access, files)
        self._notes += self._overlay.sync()
        view = self._overlay.view(
            survey, files, hidden, removed, masked, policy.git_access, command is not None
        )
        self._redirects_seen = self._redirects.version()
        for path in (*view.redirects, *view.redirects.values()):
            self._redirects.add(path)
        return view

    def settle(self, policy: Policy, *, ended: bool = True) -> list[str]:
        """Save a ticket's refs and return notes, when a command has `ended` or while one runs."""
        self._notes += self._overlay.sync(ended)
        if ended and self._inputs:
            self._check_stale(policy.files)
        notes, self._notes = self._notes, []
        return list(dict.fromkeys(notes))

    def unguarded(self) -> list[str]:
        """Notes on what no broker was there to refuse. Call `rules` first, after the command."""
        return self._unguarded.check(self.paths) if self._has_begun and not self._brokered else []

    def close(self) -> None:
        self._overlay.close()
        if self._made_folder:
            nofollow.remove_folder(self._made_folder)

    def _check_stale(self, files: FileRules | None) -> None:
        """Note the protected files that a checkout left. Without `files`, only note the commit."""
        if self._place.git_dir and disk.kind(self._place.git_dir):
            try:
                if files:
                    commands = self._memo(FileRules.for_commands, files)
                    refused = files.tool_names() if sys.platform == "darwin" else ToolNames()
                    self._notes += self._stale.check(commands, self._brokered, refused)
                else:
                    self._stale.advance()
            except GitError as error:
                self._notes.append(f"pinfold: could not compare the protected files: {error}")


def _writable(place: Place, settings: Policy) -> Writable:
    opened = access.openings(place, settings.git_access)
    return Writable(place, settings.files.for_commands().extended(opened))
