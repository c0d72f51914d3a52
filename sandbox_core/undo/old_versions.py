"""Writes the versions that some calls found into another folder, for `pinfold undo --into`.

It only makes new files, and changes no record, so the calls can still be undone afterwards.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from typing import NamedTuple

from sandbox_core.fs import nofollow
from sandbox_core.host.linux.files import clone
from sandbox_core.host.place import Place
from sandbox_core.policy.decision import PinfoldError, printable
from sandbox_core.policy.files import FileRules
from sandbox_core.policy.masks import is_dotenv
from sandbox_core.policy.patterns import inside, join, lineage
from sandbox_core.undo import companions
from sandbox_core.undo.pinned_tree import PinnedTree
from sandbox_core.undo.records import ABSENT, Side
from sandbox_core.undo.step_checks import StepChecks
from sandbox_core.undo.steps import Step, UndoPlan
from sandbox_core.writes.held.news import short
from sandbox_core.writes.terms import Failure

_RENAMED = "it was renamed, and has been changed or removed since"


class OldVersion(NamedTuple):
    """A file or a link as the calls found it at `path`. `content` is the file that has it now."""

    path: str
    side: Side
    content: str
    destination: str


class SessionLimits(NamedTuple):
    """What a session may read and write. Its `--into` does no more than a command's `cp` could."""

    files: FileRules
    checks: StepChecks


class OldVersions:
    """The old versions at or below `paths`, from a plan that goes back past every later change.

    Each is to go into `folder`, under its path in the project. Raises PinfoldError if there is
    none, or if a rule or another file is in the way of any.
    """

    def __init__(
        self,
        place: Place,
        tree: PinnedTree,
        plan: UndoPlan,
        paths: Sequence[str],
        folder: str,
        limits: SessionLimits | None,
    ) -> None:
        self._place, self._tree, self._limits = place, tree, limits
        self.found: list[OldVersion] = []
        self.missing: dict[str, str] = {}  # This says why each of the other paths has none.
        steps = [
            step for step in plan.steps
            if (step.target.is_file or step.target.kind == stat.S_IFLNK)
            and not step.path.endswith("-shm")  # SQLite makes it anew from the log.
            and any(_is_meant(step, path) for path in paths)
        ]  # fmt: skip
        for step in steps:
            if step.target.is_file and not _content_of(step):
                self.missing[step.path] = _RENAMED if step.origin else step.why or _RENAMED
        broken = {companions.database_of(path) for path in self.missing}
        for step in steps:
            if companions.database_of(step.path) in broken:
                self.missing.setdefault(step.path, "a database comes only with its log")
                continue
            if limits:
                self._check_source(step, limits.files)
            destination = join(folder, step.path.removeprefix(f"{place.root}/").lstrip("/"))
            self.found.append(OldVersion(step.path, step.target, _content_of(step), destination))
        for path in paths:
            if not any(_is_meant(step, path) for step in steps):
                self.missing[path] = "there was no such file before"
        if not self.found:
            path, why = next(iter(self.missing.items()))
            raise self._refusal(f"there is no old version of {short(path, place)}: {why}")
        self._folders = self._absent_folders(each.destination for each in self.found)
        self._check_destinations()

    def write(self) -> None:
        """Writes them all, or raises PinfoldError and leaves none."""
        with ExitStack() as taking_back, closing(PinnedTree()) as target:
            try:
                for path in self._folders:
                    self._admit(path, Side(stat.S_IFDIR))
                    with nofollow.parent(path) as (folder, name):
                        os.mkdir(name, dir_fd=folder)
                    taking_back.callback(nofollow.remove_folder, path)
                for version in self.found:
                    self._admit(path := version.destination, version.side)
                    self._copy(version, target, taking_back)
            except OSError as error:
                cause = f"{short(path, self._place)} could not be written: {error.strerror}"
                raise self._refusal(cause) from None
            taking_back.pop_all()

    def _copy(self, version: OldVersion, target: PinnedTree, taking_back: ExitStack) -> None:
        side, (folder, name) = version.side, target.beside(version.destination)
        if not side.is_file:
            os.symlink(side.text, name, dir_fd=folder)
            taking_back.callback(nofollow.remove, version.destination)
            return
        fd = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
        taking_back.callback(nofollow.remove, version.destination)
        with open(fd, "wb"), self._tree.reading(version.content) as source:
            clone(source, fd)
            os.fchmod(fd, side.mode & 0o777)
            os.utime(fd, ns=(side.modified, side.modified))

    def _absent_folders(self, paths: Iterable[str]) -> list[str]:
        """The folders that have to be made, outermost first."""
        above = {way for path in {*map(os.path.dirname, paths)} for way in lineage(path)}
        return sorted(path for path in above if self._tree.folder(path.rstrip("/")) is None)

    def _check_source(self, step: Step, files: FileRules) -> None:
        """Refuses a file that is hidden under any name that its content has had since.

        An old `.env` may have keys that were masked while it was there.
        """
        for path in (each.path for each in (step, step.origin, step.content_of) if each):
            if not (decision := files.read(path)).allowed:
                raise PinfoldError(decision.explain().removeprefix("pinfold: "))
            if is_dotenv(path):
                cause = f"{short(path, self._place)} may hold keys, so only the user copies it"
                raise self._refusal(f"{cause}, in their own terminal")

    def _check_destinations(self) -> None:
        folders = ((path, Side(stat.S_IFDIR)) for path in self._folders)
        for path, side in (*folders, *((each.destination, each.side) for each in self.found)):
            if self._limits:
                if not (decision := self._limits.files.write(path)).allowed:
                    raise PinfoldError(decision.explain().removeprefix("pinfold: "))
                if why := self._limits.checks.objection(_making(path, side)):
                    raise self._refusal(f"{short(path, self._place)} may not be written: {why}")
            if self._tree.folder(path.rpartition("/")[0]) is None:
                continue  # Nothing is looked for behind a link, which may lead to a hidden folder.
            # SQLite would apply a log that is there already to the old database, and ruin it.
            for taken in (path, *(path + log for log in companions.LOGS)):
                if os.path.lexists(taken):
                    cause = f"{short(taken, self._place)} exists already"
                    raise self._refusal(f"{cause}. Choose another folder")

    def _admit(self, path: str, side: Side) -> None:
        """Asks the judge again at the last moment, as each file changes what the next is to git."""
        try:
            if self._limits and self._limits.checks.admit(_making(path, side)):
                raise self._refusal(f"{short(path, self._place)} is a file that git would obey")
        except Failure:
            raise self._refusal(f"{short(path, self._place)} is protected") from None

    def _refusal(self, cause: str) -> PinfoldError:
        return PinfoldError(printable(f"nothing was written: {cause}."))


def _is_meant(step: Step, asked: str) -> bool:
    """Whether the step is at or below the path, or is a file of the same database."""
    return inside(companions.database_of(step.path), companions.database_of(asked))


def _content_of(step: Step) -> str:
    """The file that has a step's earlier content, or an empty string if none has."""
    if step.is_idle:
        return step.path
    if step.origin:
        return "" if step.origin.is_forced else step.origin.path
    return step.kept


def _making(path: str, side: Side) -> Step:
    """A step that makes `path`. As a forced one, it is never taken for the user's own file."""
    return Step(path, ABSENT, side, [], is_forced=True)
