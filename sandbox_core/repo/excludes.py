"""Ignore rules that only the sandbox's git sees, so that it never tries to add a hidden file."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from sandbox_core.config.git import git
from sandbox_core.policy.files import FileRules
from sandbox_core.policy.patterns import escape, join
from sandbox_core.repo import gitconfig, untrusted
from sandbox_core.repo.index import Repository
from sandbox_core.repo.reach import Configuration
from sandbox_core.repo.untrusted import Content
from sandbox_core.repo.watch import Watch


def literal(name: str) -> str:
    """A git pattern for one name. No pattern can spell a line break, so `?` stands for it."""
    return re.sub(r"[\r\n]", "?", escape(name).replace(" ", "\\ "))


class Excludes:
    """git reads one core.excludesFile, so ours begins with the text of the user's."""

    def __init__(self, repository: Repository, home: str, public: Path) -> None:
        self._repository = repository
        self._home = home
        name = hashlib.sha256(os.fsencode(repository.git_dir)).hexdigest()[:16]
        self._file = join(os.path.realpath(public), f"git-{name}.exclude")
        self._include = f"{self._file}.config"
        self._users = ""
        self._own: frozenset[str] = frozenset()  # what is hidden in this working tree
        self._hidden: frozenset[str] = frozenset()  # and anywhere
        self._watch: Watch | None = None
        self.setting = (f"includeIf.gitdir:{literal(repository.git_dir)}.path", self._include)
        settings = {
            "core.excludesfile": (self._file,),
            # In a sparse checkout, git would take skip-worktree off a file that exists.
            "sparse.expectfilesoutsideofpatterns": ("true",),
        }
        untrusted.replace(self._include, Content(gitconfig.render(settings)))

    def arrange(
        self, own: frozenset[str], hidden: frozenset[str], configurations: Sequence[Configuration]
    ) -> None:
        named = [name for each in configurations for name in each.values("core.excludesfile")]
        xdg = os.environ.get("XDG_CONFIG_HOME") or join(self._home, ".config")
        users = join(xdg, "git/ignore")
        if named and any(each.included for each in configurations):  # an include may not apply
            users = self._ask_git() or users
        elif named:
            users = configurations[0].path(self._repository.folder, named[-1])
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
        names = (os.path.relpath(path, self._repository.folder) for path in sorted(self._own))
        lines = "".join(f"\n/{literal(name)}" for name in names)
        untrusted.replace(self._file, Content(text + os.fsencode(lines) + b"\n"))
        self._watch = watch

    def _ask_git(self) -> str | None:
        query = ["config", "--null", "--path", "--get", "core.excludesFile"]
        env = {"HOME": self._home, "GIT_DIR": self._repository.git_dir}
        answer = git(query, "/", env=env, check=False)
        path = os.path.join(self._repository.folder, os.fsdecode(answer.stdout).rstrip("\0"))
        return None if answer.returncode else path
