"""Lets git work in the sandbox, and keeps it from leaving anything that runs outside."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from sandbox_core.config.git import GitError
from sandbox_core.config.place import Place
from sandbox_core.policy.decision import Problem
from sandbox_core.policy.files import FileRules, PathRule
from sandbox_core.policy.model import Policy
from sandbox_core.policy.patterns import join
from sandbox_core.repo import access, untrusted
from sandbox_core.repo.alarm import Alarm, Watcher
from sandbox_core.repo.config_check import ConfigCheck
from sandbox_core.repo.findings import Finding
from sandbox_core.repo.ignored import ignored_rules
from sandbox_core.repo.index_check import IndexCheck
from sandbox_core.repo.locks import locks
from sandbox_core.repo.nook import clear_abandoned
from sandbox_core.repo.owners import Owners
from sandbox_core.repo.picture import Picture, Terms
from sandbox_core.repo.stale import StaleFiles
from sandbox_core.repo.survey import Survey
from sandbox_core.repo.sweep import Sweeper
from sandbox_core.repo.tool_locks import tool_locks
from sandbox_core.repo.view import GitView, Viewer

__all__ = ["GitGuard", "GitView"]

_PASSES = 5  # taking one thing away can change what git makes of another
_GIT = r"\bgit(?: +-[cC] +\S+| +--\S+)* +"
_TIDYING = re.compile(_GIT + r"(?:stash|clean)\b")
_LISTING = re.compile(_GIT + r"(?:add|status|ls-files|check-ignore)\b")


class GitGuard:
    """One session's. It is not thread-safe.

    The sandbox can read `public` and write `scratch`. `evict(path, why)` moves a path to
    quarantine. `markers` are all the paths named `.git` or `HEAD` in the writable folders.
    `settings` lacks git's rules, and `policy` has them.
    """

    def __init__(
        self,
        place: Place,
        public: Path,
        scratch: Path,
        evict: Callable[[str, str], None],
        *,
        can_redirect: bool,
        watcher: Watcher | None = None,
    ) -> None:
        self._place = place
        self._owners = Owners(place)
        self._sweeper = Sweeper(place, evict)
        self._viewer = Viewer(place, public, scratch, can_redirect)
        self._indexes = IndexCheck(public)
        self._configs = ConfigCheck(public)
        self._alarm = Alarm(watcher)
        self._stale: StaleFiles | None = None
        self._ignored: tuple[PathRule, ...] | None = None
        self._picture: Picture | None = None
        self._terms: tuple[Policy, Terms] | None = None
        self._binding: tuple[Policy, FileRules] | None = None
        self._recorded: Picture | None = None
        self._notes: list[str] = []  # waiting for the next settle()
        self._clean: Picture | None = None  # the last one with nothing to sweep
        self._idle = self._tidying = False

    @property
    def stale(self) -> bool:
        """Whether the watcher has reported something that prepare() must see."""
        return self._alarm.ringing

    def expect(self, policy: Policy, command: str) -> None:
        """Before a command's rules(). Its text only chooses conveniences, and opens nothing."""
        # Any script may stash or clean, so that is what a command is taken to do by default.
        self._tidying = bool(_TIDYING.search(command) or not _LISTING.search(command))
        if policy.git_access == "ticket" and self._place.common_dir:
            access.make_ref_folders(self._place.common_dir, access.ticket_name(self._place))
        folder = join(self._place.root, ".claude/worktrees")  # no command can make it
        named = "worktree add" in command and ".claude/worktrees" in command
        if named and policy.git_access == "full" and policy.files.access(folder) == "write":
            with suppress(OSError):
                untrusted.make_folders(os.path.dirname(folder), folder)

    def rules(
        self, settings: Policy, markers: frozenset[str], *, idle: bool = False
    ) -> tuple[PathRule, ...]:
        """The same object while they are unchanged. Writes nothing.

        `idle` means that no sandboxed process has run since the last settle().
        """
        if self._terms is None or self._terms[0] is not settings:
            self._terms = settings, Terms.of(self._place, settings)
        picture, self._idle = self._look(markers), idle
        if idle and self._clean and (_has_grown(picture, self._clean) or self._find(picture)):
            self._owners.start_afresh(self._clean.survey)
            self._clean = self._picture = None
            picture = self._look(markers)
        if idle or self._recorded is None:
            self._configs.trust(picture)
        if self._recorded is None and not self._owners.ledger.has_crashed:
            self._clean = picture
        return picture.rules

    def problems(self, policy: Policy) -> tuple[Problem, ...]:
        return access.problems(self._place) if policy.git_access == "ticket" else ()

    def prepare(self, policy: Policy, hidden: frozenset[str]) -> GitView:
        """Before each command, straight after rules()."""
        picture = self._picture
        assert picture is not None, "rules() comes first"
        files, is_first = self._files(policy), self._recorded is None
        self._record(picture)
        if is_first or self._idle:
            self._check_stale(picture, None)
            if not self._owners.ledger.has_crashed:
                self._indexes.trust(picture)
        if is_first:
            if self._owners.ledger.unswept:
                # Another session may be in the middle of a command.
                picture = self._sweep(picture.markers, self._owners.ledger.is_alone)
            for git_dir in filter(picture.terms.writable.now, picture.survey.git_dirs):
                clear_abandoned(git_dir)
        view = self._viewer.view(picture, files, hidden, self._notes)
        self._alarm.reset(view.redirects)
        tidying, self._tidying = self._tidying, False
        return self._viewer.for_tidying(picture, files, hidden) if tidying else view

    def settle(self, policy: Policy, markers: frozenset[str], *, ended: bool = True) -> list[str]:
        """Save what may be saved, and sweep. Returns notes for the model.

        Call it when a command has `ended`, and now and then while one runs.
        """
        self._notes += self._viewer.sync(ended)
        picture = self._sweep(markers, ended)
        if ended:
            self._check_stale(picture, self._files(policy))
        notes, self._notes = self._notes, []
        return list(dict.fromkeys(notes))

    def close(self) -> None:
        """After the last settle(). Without it, the next session sweeps as after a crash."""
        self._viewer.close()
        if self._recorded and (picture := self._picture):
            # Trust no earlier look: a write through a memory map need not change a file's time.
            self._sweeper.forget()
            self._picture = None
            picture = self._sweep(picture.markers, True)
            made = picture.survey.git_dirs.keys() - picture.users.git_dirs.keys()
            self._owners.ledger.close(made, swept=self._clean is not None)

    def _look(self, markers: frozenset[str]) -> Picture:
        assert self._terms is not None, "rules() comes first"
        last, terms = self._picture, self._terms[1]
        if last and last.terms is terms and last.is_current(markers):
            return last
        writable = terms.writable
        survey = Survey(self._place, writable, markers)
        self._owners.update(survey, writable)
        if terms.hide_ignored and self._ignored is None:
            self._ignored = ignored_rules(self._place)
        rules = (
            *access.openings(self._place, terms.access),
            *access.limits(self._place, terms.access, survey),
            *locks(self._place, survey, self._owners.users, writable),
            *tool_locks(survey, self._owners.users, markers),
            *(self._ignored or () if terms.hide_ignored else ()),
        )
        if last and rules == last.rules:
            rules = last.rules
        users = self._owners.users
        self._picture = Picture(terms, markers, survey, users, rules)
        return self._picture

    def _files(self, policy: Policy) -> FileRules:
        if self._binding is None or self._binding[0] is not policy:
            self._binding = policy, policy.files.for_commands()
        return self._binding[1]

    def _record(self, picture: Picture) -> None:
        if picture is not self._recorded:
            self._owners.ledger.write(picture.users)
            self._recorded = picture

    def _find(self, picture: Picture) -> list[Finding]:
        return self._sweeper.find(picture.survey, picture.users, picture.terms.writable)

    def _sweep(self, markers: frozenset[str], ended: bool) -> Picture:
        for _ in range(_PASSES):
            self._record(picture := self._look(markers))
            findings = [*self._configs.find(picture), *self._find(picture)]
            self._clean = None if findings else picture
            if not (due := [each for each in findings if ended or not each.in_use]):
                break
            for finding in due:
                self._notes += self._sweeper.remove(finding, picture.terms.writable)
        for finding in self._indexes.find(picture) if ended else ():
            self._notes += self._sweeper.remove(finding, picture.terms.writable)
        if self._clean and ended:
            self._owners.ledger.forget_abandoned()
        return picture

    def _check_stale(self, picture: Picture, files: FileRules | None) -> None:
        """Without `files`, only note where the next command starts from."""
        place = self._place
        if place.git_dir in picture.users.git_dirs and place.git_dir and place.common_dir:
            self._stale = self._stale or StaleFiles(place.root, place.git_dir, place.common_dir)
            try:
                if files:
                    self._notes += self._stale.check(files)
                else:
                    self._stale.advance()
            except GitError as error:
                self._notes.append(f"pinfold: could not compare the protected files: {error}")


def _has_grown(now: Picture, before: Picture) -> bool:
    return now is not before and not now.survey.git_dirs.keys() <= before.survey.git_dirs.keys()
