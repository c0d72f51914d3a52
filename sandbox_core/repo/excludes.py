"""Ignore rules that only the sandbox's git sees, so that it never tries to add a hidden file."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from sandbox_core.config.git import git
from sandbox_core.policy.files import Effect, FileRules
from sandbox_core.policy.patterns import escape, inside, join
from sandbox_core.repo import gitconfig, untrusted
from sandbox_core.repo.index import Repository
from sandbox_core.repo.survey import Survey
from sandbox_core.repo.untrusted import Content
from sandbox_core.repo.watch import Watch


def literal(name: str) -> str:
    """A git pattern for one name. No pattern can spell a line break, so `?` stands for it."""
    return re.sub(r"[\r\n]", "?", escape(name).replace(" ", "\\ "))


def patterns_for(paths: Iterable[str], folder: str) -> frozenset[str]:
    return frozenset(literal(path[len(folder.rstrip("/")) :]) for path in paths)


def protected_in(folder: str, files: FileRules) -> frozenset[str]:
    """Patterns for what no command can remove from `folder`."""
    shut = (rule.pattern for rule in files.rules if rule.effect is Effect.DENY_WRITE)
    return frozenset(
        "/".join((literal(each.base[len(folder.rstrip("/")) :]), *each.parts))
        for each in shut
        if inside(each.base, folder)
    )


class Excludes:
    """git reads one core.excludesFile, so ours begins with the text of the user's."""

    def __init__(self, repository: Repository, home: str, public: Path) -> None:
        self._repository = repository
        self._home = home
        self._file = join(os.path.realpath(public), f"git-{os.urandom(8).hex()}.exclude")
        self._include = f"{self._file}.config"
        self._users = ""
        self._own: frozenset[str] = frozenset()  # our patterns
        self._hidden: frozenset[str] = frozenset()  # paths, in any folder
        self._watch: Watch | None = None
        self.setting = (f"includeIf.gitdir:{literal(repository.git_dir)}.path", self._include)
        settings = {
            "core.excludesfile": (self._file,),
            # In a sparse checkout, git would take skip-worktree off a file that exists.
            "sparse.expectfilesoutsideofpatterns": ("true",),
        }
        untrusted.replace(self._include, Content(gitconfig.render(settings)))

    def arrange(self, own: frozenset[str], hidden: frozenset[str], survey: Survey) -> None:
        git_dirs = (self._repository.common_dir, self._repository.git_dir)
        configurations = (survey.users, *filter(None, map(survey.git_dirs.get, git_dirs)))
        named = [name for each in configurations for name in each.values("core.excludesfile")]
        xdg = os.environ.get("XDG_CONFIG_HOME") or join(self._home, ".config")
        users = join(xdg, "git/ignore")
        if named and any(each.included for each in configurations):  # an include may not apply
            users = self._ask_git() or users
        elif named:
            users = survey.users.path(self._repository.folder, named[-1])
        if (users, own, hidden) != (self._users, self._own, self._hidden):
            self._users, self._own, self._hidden, self._watch = users, own, hidden, None

    def refresh(self, files: FileRules) -> None:
        if self._watch and not self._watch.changed():
            return
        watch, text = Watch(self._users), b""
        real = untrusted.follow(self._users).end
        # The sandbox reads what we write, and may have chosen where a link leads.
        if real and files.read(real).allowed and real not in self._hidden:
            with suppress(OSError):
                text = untrusted.read(watch.add(real)).data
        lines = "".join(f"\n{pattern}" for pattern in sorted(self._own))
        untrusted.replace(self._file, Content(text + os.fsencode(lines) + b"\n"))
        self._watch = watch

    def _ask_git(self) -> str | None:
        query = ["config", "--null", "--path", "--get", "core.excludesFile"]
        env = {"HOME": self._home, "GIT_DIR": self._repository.git_dir}
        answer = git(query, "/", env=env, check=False)
        path = os.path.join(self._repository.folder, os.fsdecode(answer.stdout).rstrip("\0"))
        return None if answer.returncode else path
