"""What can be done about git where no broker runs, which is only before and after a command.

Beforehand, the git commands that would stop halfway are refused. Afterwards, nothing tells who
wrote what is new in a repository, so it is reported and left. The one exception is an `exec` line,
which a mere `git rebase --continue` would run: it is commented out, and so not lost.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from sandbox_core.fs import atomic
from sandbox_core.fs.nofollow import Content
from sandbox_core.fs.observations import Observations
from sandbox_core.git.checks.contents import EXEC, Contents
from sandbox_core.git.checks.paths import GitPaths
from sandbox_core.git.discovery import other_systems
from sandbox_core.git.discovery.survey import RepositorySurvey
from sandbox_core.git.formats import layout, metadata
from sandbox_core.policy.decision import PinfoldError, printable
from sandbox_core.policy.patterns import join, tilde
from sandbox_core.policy.shell_syntax import every_command, program_of, unwrapped, value_of

_TODO = "rebase-merge/git-rebase-todo"
_REMOVE, _MIGRATE = ("worktree", "remove"), ("refs", "migrate")


class UnbrokeredCheck:
    """Compares the repositories after a command with what they were before it."""

    def __init__(self, private: Path) -> None:
        self._private = private
        # These hold, for each git folder, the dangers that were last seen, and its `exec` lines.
        self._known: dict[str, tuple[Observations, set[str]]] = {}
        self._steps: dict[str, set[bytes]] = {}
        self._settings: dict[str, bytes] = {}  # The settings of Mercurial, Sapling and jj, by path.

    def begin(self, paths: GitPaths) -> None:
        """Take note of what is there while no command runs, all of which is the user's."""
        self._settings = _other_systems_settings(paths)
        for git_dir in self._git_dirs(paths):
            self._news(paths, git_dir)
            self._steps[git_dir] = set(EXEC.findall(layout.content(join(git_dir, _TODO))))

    def check(self, paths: GitPaths) -> list[str]:
        """Return a note for each danger that is new since the last look."""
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
        contents = Contents(paths, self._private)
        dangers = set(contents.dangers(git_dir, watch, {}, has_placeholders=True))
        self._known[git_dir] = watch, dangers
        return dangers - before

    def _comment_out(self, git_dir: str) -> bool:
        """Disarm the new `exec` lines of a stopped rebase, and return whether there were any."""
        text, users = layout.content(join(git_dir, _TODO)), self._steps.get(git_dir, set())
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
    return {file: layout.content(file) for file in files}


def refuse_unless_whole(command: str, survey: RepositorySurvey) -> None:
    """Raises PinfoldError if the line would remove a guarded worktree, or migrate the refs."""
    if not any(all(word in command for word in verb) for verb in (_REMOVE, _MIGRATE)):
        return
    linked = {
        os.path.basename(folder)
        for folder, git_dir in survey.checkouts.items()
        if survey.common_dir(git_dir) != git_dir
    }
    for words in map(unwrapped, every_command(command)):
        program = program_of(words[0]) if words else ""
        if program in ("sh", "bash", "zsh") and "-c" in words[:-1]:
            refuse_unless_whole(value_of(words[words.index("-c") + 1], {}) or "", survey)
        elif program == "git" and _MIGRATE in pairwise(words):
            raise _refusal(_MIGRATE)
        elif program == "git" and linked and _REMOVE in pairwise(words):
            named = (w for w in words[words.index("remove") + 1 :] if not w.startswith("-"))
            names = (os.path.basename(os.path.normpath(value_of(w, {}) or ".")) for w in named)
            if any(name in (*linked, ".", "..") for name in names):
                raise _refusal(_REMOVE)


def _refusal(verb: tuple[str, str]) -> PinfoldError:
    return PinfoldError(
        f"nothing was run: without the broker, `git {' '.join(verb)}` would stop halfway."
        "\n  Ask the user to run it in their own terminal."
    )
