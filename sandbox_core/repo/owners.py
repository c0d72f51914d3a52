"""Telling the user's repositories, which rules shut, from the sandbox's, which are swept."""

from __future__ import annotations

from sandbox_core.config.place import Place
from sandbox_core.repo.findings import Inspection
from sandbox_core.repo.ledger import Ledger, Record
from sandbox_core.repo.survey import Survey
from sandbox_core.repo.writable import Writable


class Owners:
    """A repository is the user's if it was there before the sandbox could write its folder."""

    def __init__(self, place: Place) -> None:
        self._place = place
        self.ledger = Ledger(place)
        self.users = Record()

    def update(self, survey: Survey, writable: Writable) -> None:
        users = self.users
        users.git_dirs = {k: v for k, v in users.git_dirs.items() if k in survey.git_dirs}
        for git_dir in survey.git_dirs.keys() - users.git_dirs.keys():
            if not users.covers(git_dir):
                self._adopt(git_dir, writable)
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
        return git_dir in self.ledger.made and git_dir not in self.users.git_dirs

    def _adopt(self, git_dir: str, writable: Writable) -> None:
        witnesses = [record for record in self.ledger.unswept if record.covers(git_dir)]
        if any(git_dir not in record.git_dirs for record in witnesses):
            return
        is_project = git_dir in (self._place.git_dir, self._place.common_dir)
        # An earlier session left it clean. If it has hooks now, the user has taken it over.
        left = git_dir in self.ledger.made and not is_project
        if left and not Inspection(git_dir, True, writable.now).findings:
            return
        found = Inspection(git_dir, False, writable.now).findings
        marks = {mark for finding in found for mark in finding.marks}
        marks = marks.intersection(*(record.git_dirs[git_dir] for record in witnesses))
        self.users.git_dirs[git_dir] = sorted(marks)
