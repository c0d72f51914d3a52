"""Taking out of git's data whatever the sandbox left there to run later."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress

from sandbox_core.config.place import Place
from sandbox_core.config.worktrees import is_recorded
from sandbox_core.policy.decision import printable
from sandbox_core.policy.patterns import inside, join, lineage
from sandbox_core.repo import hooks, layout, untrusted
from sandbox_core.repo.findings import SET_ASIDE, Finding, Inspection
from sandbox_core.repo.ledger import Record
from sandbox_core.repo.survey import Survey
from sandbox_core.repo.watch import Watch
from sandbox_core.repo.writable import Writable


class Sweeper:
    def __init__(self, place: Place, evict: Callable[[str, str], None]) -> None:
        self._place = place
        self._evict = evict
        self._inspections: dict[tuple[str, bool], Inspection] = {}
        self._survey: Survey | None = None
        self._checkouts: dict[str, tuple[Watch, list[Finding]]] = {}

    def find(self, survey: Survey, users: Record, writable: Writable) -> list[Finding]:
        """Only what the sandbox can have written: it must not steer the sweep anywhere else."""
        found = [*self._in_git_dirs(survey, users, writable), *_pointers(survey, users, writable)]
        for folder, git_dir in survey.checkouts.items():
            if git_dir not in users.git_dirs:
                found += self._in_checkout(survey, users, folder)
        why = "git would reach a remote through it that cannot be checked"
        found += (Finding(path, why) for path in survey.shifty_links)
        return [f for f in found if writable.ever(f.path) and not self._is_a_tickets(f.path)]

    def _is_a_tickets(self, path: str) -> bool:
        """Its mark, or a pointer that git was in the middle of writing when we looked."""
        folder, name = os.path.split(path)
        if not is_recorded(self._place.folders, folder) or untrusted.kind(path) != stat.S_IFREG:
            return False
        git_dir = f"{self._place.common_dir}/worktrees/{os.path.basename(folder)}"
        usual = {"commondir": "../..\n", ".git": f"gitdir: {git_dir}\n"}
        with suppress(OSError):
            if name in usual:
                return os.fsdecode(untrusted.read(path).data) in ("", usual[name])
        return name == layout.TICKET_MARK

    def forget(self) -> None:
        self._inspections, self._checkouts = {}, {}

    def remove(self, finding: Finding, writable: Writable) -> list[str]:
        """Returns a note if it could not."""
        try:
            for folder in reversed(list(lineage(os.path.dirname(finding.path)))):
                if writable.ever(folder) and not os.access(folder, os.W_OK | os.X_OK):
                    with suppress(OSError):
                        untrusted.reopen(folder)
            is_folder = untrusted.kind(finding.path) == stat.S_IFDIR
            if finding.in_place and finding.mended is not None:
                copy = f"{finding.path}.changed"
                untrusted.replace(copy, untrusted.read(finding.path))
                untrusted.overwrite(finding.path, untrusted.Content(finding.mended))
                self._evict(copy, finding.why)
                return []
            if finding.shut:
                untrusted.reopen(finding.path)
            elif os.path.basename(finding.path).startswith(SET_ASIDE) and not is_folder:
                untrusted.remove(finding.path)  # a link is as harmful under one name as another
            elif untrusted.kind(finding.path):
                with suppress(OSError):  # moving a folder writes to it
                    untrusted.reopen(finding.path)
                self._evict(finding.path, finding.why)
            if finding.mended is not None:
                untrusted.replace(finding.path, untrusted.Content(finding.mended))
        except OSError as error:
            failure = f"could not clean {finding.path} ({error.strerror}): {finding.why}."
            return [printable(f"pinfold: {failure} Tell the user before they run git there.")]
        return []

    def _in_checkout(self, survey: Survey, users: Record, folder: str) -> list[Finding]:
        if survey is not self._survey:
            self._survey, self._checkouts = survey, {}
        if folder not in self._checkouts or self._checkouts[folder][0].changed():
            watch = Watch()
            self._checkouts[folder] = watch, list(hooks.foreign(survey, users, folder, watch))
        return self._checkouts[folder][1]

    def _in_git_dirs(self, survey: Survey, users: Record, writable: Writable) -> Iterator[Finding]:
        earlier, self._inspections = self._inspections, {}
        for git_dir in survey.git_dirs:
            whole = git_dir not in users.git_dirs
            if whole and (git_dir in survey.checkouts or inside(self._place.start, git_dir)):
                # A `config` or `hooks` here is one of the project's own files.
                yield Finding(join(git_dir, "HEAD"), "it would make this folder a bare repository")
                continue
            inspection = earlier.get((git_dir, whole))
            if inspection is None or inspection.watch.changed():
                inspection = Inspection(git_dir, whole, writable.now)
            self._inspections[git_dir, whole] = inspection
            known = users.git_dirs.get(git_dir, ())
            yield from (each for each in inspection.findings if not each.marks.issubset(known))


def _pointers(survey: Survey, users: Record, writable: Writable) -> Iterator[Finding]:
    for path, end in survey.pointers.items():
        if path in users.pointers:
            continue
        if end is None:
            yield Finding(path, "it points git at a place that cannot be checked")
        elif end in survey.git_dirs:
            # In a temp folder, the sandbox of any other project could change it later.
            swept = end not in users.git_dirs and writable.is_workplace(join(end, "HEAD"))
            if not (swept or _belongs(path, end, survey)):
                # A relative core.hooksPath there would name files in this folder.
                yield Finding(path, "it points git at another checkout's data")


def _belongs(pointer: str, git_dir: str, survey: Survey) -> bool:
    """Whether the git folder is that of a submodule, or of the worktree with this pointer."""
    with suppress(OSError):
        if back := layout.pointed_at(join(git_dir, "gitdir"), survey.watch):
            return back.end == pointer
    return any(
        inside(git_dir, join(parent, "modules")) and inside(os.path.dirname(pointer), folder)
        for folder, parent in survey.checkouts.items()
    )
