"""Without a broker, git's data can only be looked at once a command has ended.

Nothing tells who wrote what is new there, so it is reported and left. The one exception is an
`exec` line, which a mere `git rebase --continue` would run: it is commented out, and so not lost.
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from sandbox_core.fs import atomic, nofollow
from sandbox_core.fs.nofollow import Content
from sandbox_core.fs.observations import Observations
from sandbox_core.git.checks.contents import EXEC, Contents
from sandbox_core.git.checks.paths import GitPaths
from sandbox_core.git.discovery import other_systems
from sandbox_core.git.formats import metadata
from sandbox_core.log import logged
from sandbox_core.policy.decision import printable
from sandbox_core.policy.patterns import join, tilde

_TODO = "rebase-merge/git-rebase-todo"


class Unguarded:
    def __init__(self, workshop: Path) -> None:
        self._workshop = workshop
        self._known: dict[
            str, tuple[Observations, set[str]]
        ] = {}  # what was amiss in each git folder
        self._steps: dict[str, set[bytes]] = {}  # the `exec` lines that each had
        self._settings: dict[str, bytes] = {}  # of Mercurial, Sapling and jj, by path

    def begin(self, paths: GitPaths) -> None:
        """While no command runs: all that is there now is the user's."""
        self._settings = _other_systems_settings(paths)
        for git_dir in self._git_dirs(paths):
            self._news(paths, git_dir)
            self._steps[git_dir] = set(EXEC.findall(_todo(git_dir)))

    def check(self, paths: GitPaths) -> list[str]:
        notes = []
        for git_dir in self._git_dirs(paths):
            where = tilde(git_dir, paths.place.home)
            if self._comment_out(git_dir):
                notes.append(
                    f"the rebase in {where} gained exec lines while a command ran. They are"
                    " commented out. If they are yours, restore them with `git rebase --edit-todo`."
                )
            notes += (
                f"{where} changed while a command ran: {cause}. Read it before you run git there."
                for cause in sorted(self._news(paths, git_dir))
                if "git-rebase-todo" not in cause
            )
        before, self._settings = self._settings, _other_systems_settings(paths)
        notes += (
            f"{tilde(file, paths.place.home)} changed while a command ran. It can name programs,"
            " so read it before you use that repository."
            for file, data in self._settings.items()
            if data != before.get(file) and not metadata.is_inert(file, data)
        )
        return [printable(f"pinfold: {note}") for note in notes]

    def _git_dirs(self, paths: GitPaths) -> Iterator[str]:
        return filter(paths.writable.ever, sorted(paths.survey.git_dirs))

    def _news(self, paths: GitPaths, git_dir: str) -> set[str]:
        watch, before = self._known.get(git_dir, (None, set()))
        if watch and not watch.changed():
            return set()
        watch = Observations(git_dir)
        contents = Contents(paths, self._workshop, set())
        amiss = set(contents.amiss(git_dir, watch, {}, has_placeholders=True))
        self._known[git_dir] = watch, amiss
        return amiss - before

    def _comment_out(self, git_dir: str) -> bool:
        text, users = _todo(git_dir), self._steps.get(git_dir, set())
        safe = EXEC.sub(lambda line: line[0] if line[0] in users else b"break\n# " + line[0], text)
        if safe != text:
            atomic.rewrite(join(git_dir, _TODO), Content(safe))
        return safe != text


def _other_systems_settings(paths: GitPaths) -> dict[str, bytes]:
    tables = (other_systems.SETTINGS, other_systems.POINTERS)
    files = (
        join(folder, name)
        for folder in sorted(paths.survey.other_systems)
        for table in tables
        for name in table[folder.rpartition("/")[2].lower()]
    )
    return {file: _read(file) for file in files}


def _todo(git_dir: str) -> bytes:
    return _read(join(git_dir, _TODO))


def _read(file: str) -> bytes:
    with logged(OSError):
        return nofollow.read(file).data
    return b""
