"""Lets git work in the sandbox, and keeps it from leaving anything that runs outside."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from sandbox_core.config.git import GitError
from sandbox_core.config.place import Place
from sandbox_core.policy.decision import Problem
from sandbox_core.policy.files import PathRule
from sandbox_core.policy.model import Policy
from sandbox_core.repo import access
from sandbox_core.repo.ignored import ignored_rules
from sandbox_core.repo.locks import locks
from sandbox_core.repo.owners import Owners
from sandbox_core.repo.picture import Picture, Terms
from sandbox_core.repo.stale import StaleFiles
from sandbox_core.repo.survey import Survey
from sandbox_core.repo.sweep import Sweeper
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
    ) -> None:
        self._place = place
        self._owners = Owners(place)
        self._sweeper = Sweeper(place, evict)
        self._viewer = Viewer(place, public, scratch, can_redirect)
        self._stale: StaleFiles | None = None
        self._ignored: tuple[PathRule, ...] | None = None
        self._picture: Picture | None = None
        self._known: list[tuple[Policy, Terms]] = []
        self._recorded: Picture | None = None
        self._notes: list[str] = []  # waiting for the next settle()
        self._clean = False

    def rules(self, policy: Policy, markers: frozenset[str]) -> tuple[PathRule, ...]:
        """The same object while they are unchanged. Writes nothing."""
        return self._look(policy, markers).rules

    def problems(self, policy: Policy) -> tuple[Problem, ...]:
        return access.problems(self._place) if policy.git_access == "ticket" else ()

    def prepare(self, policy: Policy, hidden: frozenset[str]) -> GitView:
        """Before each command, and after rules()."""
        assert self._picture is not None, "rules() comes first"
        picture = self._look(policy, self._picture.markers)
        is_first = self._recorded is None
        self._record(picture)
        if is_first and self._owners.ledger.unswept:
            picture = self._sweep(policy, picture.markers)
        if policy.git_access == "ticket" and self._place.common_dir:
            access.make_ref_folders(self._place.common_dir, access.ticket_name(self._place))
        self._check_stale(picture)
        return self._viewer.view(picture, hidden, self._notes)

    def settle(self, policy: Policy, markers: frozenset[str]) -> list[str]:
        """After each command: save what may be saved, and sweep. Returns notes for the model."""
        self._record(self._look(policy, markers))
        picture = self._sweep(policy, markers)
        self._notes += self._viewer.sync()
        self._check_stale(picture)
        notes, self._notes = self._notes, []
        return list(dict.fromkeys(notes))

    def close(self) -> None:
        """After the last settle(). Without it, the next session sweeps as after a crash."""
        if picture := self._picture:
            made = picture.survey.git_dirs.keys() - picture.users.git_dirs.keys()
            self._owners.ledger.close(made, swept=self._clean)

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

    def _sweep(self, policy: Policy, markers: frozenset[str]) -> Picture:
        for _ in range(_PASSES):
            picture = self._look(policy, markers)
            findings = self._sweeper.find(picture.survey, picture.users, picture.terms.writable)
            self._clean = not findings
            if self._clean:
                self._owners.ledger.forget_abandoned()
                break
            for finding in findings:
                self._notes += self._sweeper.remove(finding, picture.terms.writable)
        return picture

    def _check_stale(self, picture: Picture) -> None:
        place = self._place
        if place.git_dir in picture.users.git_dirs and place.git_dir and place.common_dir:
            self._stale = self._stale or StaleFiles(place.root, place.git_dir, place.common_dir)
            try:
                self._notes += self._stale.check(picture.files)
            except GitError as error:
                self._notes.append(f"pinfold: could not compare the protected files: {error}")
