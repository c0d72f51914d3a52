"""Lets git work in the sandbox, and keeps it from leaving anything that runs outside."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from sandbox_core.config.git import GitError
from sandbox_core.config.place import Place
from sandbox_core.policy.decision import Problem
from sandbox_core.policy.files import PathRule
from sandbox_core.policy.model import Policy
from sandbox_core.policy.patterns import join
from sandbox_core.repo import access, untrusted
from sandbox_core.repo.alarm import Alarm, Watcher
from sandbox_core.repo.findings import Finding
from sandbox_core.repo.ignored import ignored_rules
from sandbox_core.repo.locks import locks
from sandbox_core.repo.nook import clear_abandoned
from sandbox_core.repo.owners import Owners
from sandbox_core.repo.picture import Picture, Terms
from sandbox_core.repo.stale import StaleFiles
from sandbox_core.repo.survey import Survey
from sandbox_core.repo.sweep import Sweeper
from sandbox_core.repo.tool_locks import tool_locks
from sandbox_core.repo.view import GitView, Viewer
from sandbox_core.repo.writable import Writable, without_git_rules

__all__ = ["GitGuard", "GitView"]

_PASSES = 5  # taking one thing away can change what git makes of another


class GitGuard:
    """One session's. It is not thread-safe.

    The sandbox can read `public` and write `scratch`. `evict(path, why)` moves a path to
    quarantine. `markers` are all the paths named `.git` or `HEAD` in the writable folders.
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
        self._alarm = Alarm(watcher)
        self._stale: StaleFiles | None = None
        self._ignored: tuple[PathRule, ...] | None = None
        self._picture: Picture | None = None
        self._known: list[tuple[Policy, Terms]] = []
        self._recorded: Picture | None = None
        self._notes: list[str] = []  # waiting for the next settle()
        self._clean: Picture | None = None  # the last one with nothing to sweep
        self._idle = False

    @property
    def stale(self) -> bool:
        """Whether the watcher has reported something that prepare() must see."""
        return self._alarm.ringing

    def rules(
        self, policy: Policy, markers: frozenset[str], *, idle: bool = False
    ) -> tuple[PathRule, ...]:
        """The same object while they are unchanged. Writes nothing.

        `idle` means that no sandboxed process has run since the last settle().
        """
        picture, self._idle = self._look(policy, markers), idle
        if idle and self._clean and self._find(picture):
            self._owners.start_afresh(self._clean.survey)
            self._clean = self._picture = None
            picture = self._look(policy, markers)
        if self._recorded is None and not self._owners.ledger.unswept:
            self._clean = picture
        return picture.rules

    def problems(self, policy: Policy) -> tuple[Problem, ...]:
        return access.problems(self._place) if policy.git_access == "ticket" else ()

    def prepare(self, policy: Policy, hidden: frozenset[str]) -> GitView:
        """Before each command, straight after rules()."""
        picture = self._picture
        assert picture is not None, "rules() comes first"
        is_first = self._recorded is None
        self._record(picture)
        if is_first:
            if self._owners.ledger.unswept:
                # Another session may be in the middle of a command.
                picture = self._sweep(policy, picture.markers, self._owners.ledger.is_alone)
            for git_dir in filter(picture.terms.writable.now, picture.survey.git_dirs):
                clear_abandoned(git_dir)
        if policy.git_access == "ticket" and self._place.common_dir:
            access.make_ref_folders(self._place.common_dir, access.ticket_name(self._place))
        if is_first or self._idle:
            self._check_stale(picture, report=False)
        view = self._viewer.view(picture, hidden, self._notes)
        self._alarm.reset(view.redirects)
        return view

    def expect(self, policy: Policy, command: str) -> None:
        """Before rules(). A command cannot make this folder itself, as `.claude` is read-only."""
        folder = join(self._place.root, ".claude/worktrees")
        named = "worktree add" in command and ".claude/worktrees" in command
        if named and policy.git_access == "full" and policy.files.access(folder) == "write":
            with suppress(OSError):
                untrusted.make_folders(os.path.dirname(folder), folder)

    def settle(self, policy: Policy, markers: frozenset[str], *, ended: bool = True) -> list[str]:
        """Save what may be saved, and sweep. Returns notes for the model.

        Call it when a command has `ended`, and now and then while one runs.
        """
        picture = self._sweep(policy, markers, ended)
        self._notes += self._viewer.sync(report_delay=ended)
        if ended:
            self._check_stale(picture, report=True)
        notes, self._notes = self._notes, []
        return list(dict.fromkeys(notes))

    def close(self) -> None:
        """After the last settle(). Without it, the next session sweeps as after a crash."""
        self._viewer.close()
        if self._recorded and (picture := self._picture):
            # Trust no earlier look: a write through a memory map need not change a file's time.
            self._sweeper.forget()
            self._picture = None
            picture = self._sweep(self._known[0][0], picture.markers, True)
            made = picture.survey.git_dirs.keys() - picture.users.git_dirs.keys()
            self._owners.ledger.close(made, swept=self._clean is not None)

    def _look(self, policy: Policy, markers: frozenset[str]) -> Picture:
        last, terms = self._picture, self._terms(policy)
        if last and last.terms is terms and last.is_current(markers):
            return last
        writable = terms.writable
        survey = Survey(self._place, writable, markers)
        self._owners.update(survey, writable)
        if policy.hide_ignored and self._ignored is None:
            self._ignored = ignored_rules(self._place)
        rules = (
            *access.openings(self._place, policy.git_access),
            *access.limits(self._place, policy.git_access, survey),
            *locks(self._place, survey, self._owners.users, writable),
            *tool_locks(survey, self._owners.users, markers),
            *(self._ignored or () if policy.hide_ignored else ()),
        )
        if last and rules == last.rules:
            rules = last.rules
        users = self._owners.users
        self._picture = Picture(terms, markers, survey, users, rules)
        return self._picture

    def _terms(self, policy: Policy) -> Terms:
        """The same object for a policy with our rules in it and for the one without."""
        for known, terms in self._known:
            if known is policy:
                return terms
        opened = access.openings(self._place, policy.git_access)
        writable = Writable(self._place, without_git_rules(policy.files).extended(opened))
        terms = Terms(policy.git_access, policy.hide_ignored, writable)
        terms = next((known for _, known in self._known if known == terms), terms)
        self._known = [(policy, terms), *self._known[:1]]
        return terms

    def _record(self, picture: Picture) -> None:
        if picture is not self._recorded:
            self._owners.ledger.write(picture.users)
            self._recorded = picture

    def _find(self, picture: Picture) -> list[Finding]:
        return self._sweeper.find(picture.survey, picture.users, picture.terms.writable)

    def _sweep(self, policy: Policy, markers: frozenset[str], ended: bool) -> Picture:
        for _ in range(_PASSES):
            self._record(picture := self._look(policy, markers))
            findings = self._find(picture)
            self._clean = None if findings else picture
            if not (due := [each for each in findings if ended or not each.in_use]):
                break
            for finding in due:
                self._notes += self._sweeper.remove(finding, picture.terms.writable)
        if self._clean:
            self._owners.ledger.forget_abandoned()
        return picture

    def _check_stale(self, picture: Picture, *, report: bool) -> None:
        place = self._place
        if place.git_dir in picture.users.git_dirs and place.git_dir and place.common_dir:
            self._stale = self._stale or StaleFiles(place.root, place.git_dir, place.common_dir)
            try:
                if report:
                    self._notes += self._stale.check(picture.files)
                else:
                    self._stale.advance()
            except GitError as error:
                self._notes.append(f"pinfold: could not compare the protected files: {error}")
