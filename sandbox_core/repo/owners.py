"""Telling the user's repositories, which rules shut, from the sandbox's, which are swept."""

from __future__ import annotations

from sandbox_core.config.place import Place
from sandbox_core.repo import hooks
from sandbox_core.repo.findings import Inspection
from sandbox_core.repo.ledger import Ledger, Record
from sandbox_core.repo.survey import Survey
from sandbox_core.repo.watch import Watch
from sandbox_core.repo.writable import Writable


class Owners:
    """A repository is the user's if it was there before the sandbox could write its folder."""

    def __init__(self, place: Place) -> None:
        self._place = place
        self.ledger = Ledger(place)
        self.users = Record()
        self._left = self.ledger.made  # by a sandbox, and clean at the time

    def start_afresh(self, survey: Survey) -> None:
        """Call it when no command has run since a sweep of `survey`: all news is the user's."""
        self._left = frozenset(survey.git_dirs.keys() - self.users.git_dirs.keys())
        self.ledger.read_others()
        self.users = Record()

    def update(self, survey: Survey, writable: Writable) -> None:
        users = self.users
        users.git_dirs = {k: v for k, v in users.git_dirs.items() if k in survey.git_dirs}
        # Those that were left come last: their hooks are compared with the user's.
        new = survey.git_dirs.keys() - users.git_dirs.keys()
        for git_dir in sorted(new, key=self._left.__contains__):
            if not users.covers(git_dir):
                self._adopt(git_dir, survey, writable)
        for path, end in survey.pointers.items():
            witnesses = (record for record in self.ledger.unswept if record.covers(path))
            if not users.covers(path) and all(w.pointers.get(path, "") == end for w in witnesses):
                users.pointers[path] = end
        users.pointers = {
            path: end
            for path, end in users.pointers.items()
            if path in survey.pointers and survey.pointers[path] == end and not self._made(end)
        }
        users.roots |= writable.roots

    def _made(self, git_dir: str | None) -> bool:
        return git_dir in self._left and git_dir not in self.users.git_dirs

    def _adopt(self, git_dir: str, survey: Survey, writable: Writable) -> None:
        witnesses = [record for record in self.ledger.unswept if record.covers(git_dir)]
        if any(git_dir not in record.git_dirs for record in witnesses):
            return
        is_project = git_dir in (self._place.git_dir, self._place.common_dir)
        left = git_dir in self._left and not is_project
        if left and not self._taken_over(git_dir, survey, writable):
            return
        found = Inspection(git_dir, False, writable.now).findings
        marks = {mark for finding in found for mark in finding.marks}
        marks = marks.intersection(*(record.git_dirs[git_dir] for record in witnesses))
        self.users.git_dirs[git_dir] = sorted(marks)

    def _taken_over(self, git_dir: str, survey: Survey, writable: Writable) -> bool:
        """It was left clean, so any hook in it now is the user's."""
        folders = (folder for folder, its in survey.checkouts.items() if its == git_dir)
        return bool(Inspection(git_dir, True, writable.now).findings) or any(
            any(hooks.foreign(survey, self.users, folder, Watch())) for folder in folders
        )
