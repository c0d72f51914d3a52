"""Ignore rules that only the sandbox's git sees, so that it never tries to add a hidden file."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable
from pathlib import Path

from sandbox_core.fs import atomic, nofollow
from sandbox_core.fs.links import follow, real_path
from sandbox_core.fs.nofollow import Content
from sandbox_core.fs.observations import Observations
from sandbox_core.git.discovery.survey import Survey
from sandbox_core.git.formats import gitconfig
from sandbox_core.git.formats.gitconfig import Settings
from sandbox_core.git.formats.index import Repository
from sandbox_core.git.process import git
from sandbox_core.host.git_sources import GitSources
from sandbox_core.log import logged
from sandbox_core.policy.files import Effect, FileRules, PathRule
from sandbox_core.policy.patterns import escape, inside, join

_BY_SIZE_AND_TIME = {"core.checkstat": ("minimal",), "core.trustctime": ("false",)}
_AS_STAGED = {
    "filter.pinfold.clean": ("git cat-file blob :%f",),
    "filter.pinfold.smudge": ("cat",),
    "filter.pinfold.required": ("true",),
}


def literal(name: str) -> str:
    """A git pattern for one name. No pattern can spell a line break, so `?` stands for it."""
    return escape(name).replace(" ", "\\ ").replace("\r", "?").replace("\n", "?")


def patterns_for(paths: Iterable[str], folder: str) -> frozenset[str]:
    return frozenset(literal(path[len(folder.rstrip("/")) :]) for path in paths)


def hides_home(rule: PathRule, home: str) -> bool:
    whole = not rule.pattern.parts and inside(home, rule.pattern.base)
    return whole and rule.effect is Effect.DENY_READ


class Excludes:
    """git reads one core.excludesFile, so ours begins with the text of the user's."""

    def __init__(self, repository: Repository, home: str, public: Path) -> None:
        self._repository = repository
        self._home = home
        self._file = join(real_path(public), f"git-{os.urandom(8).hex()}.exclude")
        self._include = f"{self._file}.config"
        self._named: list[str] = []  # the values of core.excludesFile, in force or not
        self._scope = self._answer = ""  # of the one in force
        self._users = self._attributes = ""  # the user's own files
        self._own: frozenset[str] = frozenset()  # our patterns
        self._removed: frozenset[str] = frozenset()  # patterns for the files whose removal is held
        self._users_text = b""
        self._lock = threading.Lock()  # The judge's thread writes the file too.
        self._hidden: frozenset[str] = frozenset()  # paths, in any folder
        self._watch: Observations | None = None
        self.setting = (f"includeIf.gitdir:{literal(repository.git_dir)}.path", self._include)
        self._overlooked: tuple[bool, frozenset[str]] = False, frozenset()
        self._configure({})

    def overlook(self, stand_ins: bool, masked: frozenset[str], files: FileRules) -> None:
        """Have git take the `stand_ins` and the `masked` tracked files for unchanged."""
        if (stand_ins, masked) == self._overlooked:
            return
        settings = dict(_BY_SIZE_AND_TIME if stand_ins else {})
        if masked:  # git can read these, so it is given what the index has in their place
            patterns = sorted(patterns_for(masked, self._repository.folder))
            lines = "".join(
                f"\n{gitconfig.quoted(p)} filter=pinfold -text -ident" for p in patterns
            )
            attributes = Content(self._users_attributes(files) + os.fsencode(lines) + b"\n")
            atomic.replace(f"{self._file}.attributes", attributes)
            settings |= {"core.attributesfile": (f"{self._file}.attributes",), **_AS_STAGED}
        self._configure(settings)
        self._overlooked = stand_ins, masked

    def _configure(self, more: Settings) -> None:
        settings = {"core.excludesfile": (self._file,), **more}
        atomic.replace(self._include, Content(gitconfig.render(settings)))

    def _users_attributes(self, files: FileRules) -> bytes:
        real = follow(self._attributes).end
        with logged(OSError):
            return nofollow.read(real).data if real and files.read(real).allowed else b""
        return b""

    def arrange(self, own: frozenset[str], hidden: frozenset[str], survey: Survey) -> None:
        git_dirs = (self._repository.common_dir, self._repository.git_dir)
        configurations = (survey.users, *filter(None, map(survey.git_dirs.get, git_dirs)))
        named = [name for each in configurations for name in each.values("core.excludesfile")]
        sources, folder = survey.users.sources, self._repository.folder
        # Only git knows which file is in force, and whether an include applies.
        if named != self._named or (named and any(each.included for each in configurations)):
            self._scope, self._answer = self._ask_git(sources) if named else ("", "")
            self._named = named
        chosen = [name for each in configurations for name in each.values("core.attributesfile")]
        usual = join(os.path.dirname(sources.default_ignore(folder)), "attributes")
        self._attributes = survey.users.path(folder, chosen[-1]) if chosen else usual
        users = self._answer or sources.default_ignore(folder)
        if (users, own, hidden) != (self._users, self._own, self._hidden):
            self._users, self._own, self._hidden, self._watch = users, own, hidden, None

    def refresh(self, files: FileRules) -> None:
        if self._watch and not self._watch.changed():
            return
        watch, text = Observations(self._users), b""
        route = follow(self._users)
        real, links = route.end, route.links
        if real and self._may_show(real, links, files):
            with logged(OSError):
                text = nofollow.read(watch.add(real)).data
        self._users_text = text
        self._write()
        self._watch = watch

    def ignore_removed(self, patterns: frozenset[str]) -> None:
        """Commands go on seeing a file whose removal is held, and git must take it for gone."""
        if patterns != self._removed:
            self._removed = patterns
            self._write()

    def _write(self) -> None:
        with self._lock:
            lines = "".join(f"\n{pattern}" for pattern in sorted(self._own | self._removed))
            atomic.replace(self._file, Content(self._users_text + os.fsencode(lines) + b"\n"))

    def _may_show(self, real: str, links: tuple[str, ...], files: FileRules) -> bool:
        """The sandbox reads what we write, and may have chosen where a link leads."""
        hiders = files.hiders(files.matches(real))
        if not hiders:
            return real not in self._hidden
        # Hiding the whole home must not get the files committed that the user ignores.
        users_choice = self._scope not in ("local", "worktree")
        planted = any(files.access(link) == "write" for link in links)
        return users_choice and not planted and all(hides_home(r, self._home) for r in hiders)

    def _ask_git(self, sources: GitSources) -> tuple[str, str]:
        query = ["config", "--null", "--show-scope", "--path", "--get", "core.excludesFile"]
        env = {**sources.environment(), "GIT_DIR": self._repository.git_dir}
        for name, _ in sources.variables:
            if name != "GIT_CONFIG_NOSYSTEM" and env[name]:  # git is not started in the project
                env[name] = os.path.join(self._repository.folder, env[name])
        answer = git(query, "/", env=env, check=False)
        if answer.returncode:  # it is not set, or the sandbox's git will fail as well
            return "", ""
        scope, name, _ = os.fsdecode(answer.stdout).split("\0")
        return scope, os.path.join(self._repository.folder, name)
