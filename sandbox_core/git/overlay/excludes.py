"""Settings that only the sandbox's git has, so that it never tries to add a hidden file."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable
from pathlib import Path

from sandbox_core.fs import atomic
from sandbox_core.fs.links import follow, real_path
from sandbox_core.fs.nofollow import Content
from sandbox_core.fs.observations import Observations
from sandbox_core.git.discovery.survey import RepositorySurvey
from sandbox_core.git.formats import gitconfig, layout
from sandbox_core.git.formats.gitconfig import Settings
from sandbox_core.git.formats.index import Repository
from sandbox_core.git.process import git
from sandbox_core.host.git_sources import GitSources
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
    """Patterns for exactly these paths, from the top of the working tree at `folder`."""
    return frozenset(literal(path[len(folder.rstrip("/")) :]) for path in paths)


def hides_home(rule: PathRule, home: str) -> bool:
    """Whether `rule` hides the home folder as a whole."""
    whole = not rule.pattern.parts and inside(home, rule.pattern.base)
    return whole and rule.effect is Effect.DENY_READ


class Excludes:
    """One repository's ignore file, and the configuration file that makes git read it.

    git reads only one core.excludesFile, so this one begins with the text of the user's. `setting`
    is the key and value with which a command's git includes the configuration.
    """

    def __init__(self, repository: Repository, home: str, public: Path) -> None:
        self._repository = repository
        self._home = home
        self._file = join(real_path(public), f"git-{os.urandom(8).hex()}.exclude")
        self._include = f"{self._file}.config"
        self._named: list[str] = []  # These are all values of core.excludesFile, in force or not.
        self._scope = self._answer = ""  # These are the scope and the path of the one in force.
        self._users = self._attributes = ""  # These are the user's ignore and attributes files.
        self._users_text = b""
        self._own: frozenset[str] = frozenset()  # These are the patterns for hidden files.
        self._removed: frozenset[str] = frozenset()  # These are the patterns for held removals.
        self._hidden: frozenset[str] = frozenset()  # These are the hidden paths, in any folder.
        self._lock = threading.Lock()  # The judge's thread writes the file too.
        self._watch: Observations | None = None
        self.setting = (f"includeIf.gitdir:{literal(repository.git_dir)}.path", self._include)
        self._unchanged: tuple[bool, frozenset[str]] = False, frozenset()
        self._configure({})

    def treat_as_unchanged(self, stand_ins: bool, masked: frozenset[str], files: FileRules) -> None:
        """Have git take the stand-ins, and the `masked` tracked files, for unchanged."""
        if (stand_ins, masked) == self._unchanged:
            return
        settings = dict(_BY_SIZE_AND_TIME if stand_ins else {})
        if masked:  # git can read these, so a filter gives it the staged content in their place.
            patterns = sorted(patterns_for(masked, self._repository.folder))
            lines = "".join(
                f"\n{gitconfig.quoted(p)} filter=pinfold -text -ident" for p in patterns
            )
            attributes = Content(self._users_attributes(files) + os.fsencode(lines) + b"\n")
            atomic.replace(f"{self._file}.attributes", attributes)
            settings |= {"core.attributesfile": (f"{self._file}.attributes",), **_AS_STAGED}
        self._configure(settings)
        self._unchanged = stand_ins, masked

    def _configure(self, more: Settings) -> None:
        settings = {"core.excludesfile": (self._file,), **more}
        atomic.replace(self._include, Content(gitconfig.render(settings)))

    def _users_attributes(self, files: FileRules) -> bytes:
        real = follow(self._attributes).end
        return layout.content(real) if real and files.read(real).allowed else b""

    def arrange(
        self, own: frozenset[str], hidden: frozenset[str], survey: RepositorySurvey
    ) -> None:
        """Set the patterns to add, and find the user's own files. `refresh` writes the result."""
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
        """Write the ignore file again, if the patterns or the user's own file have changed."""
        if self._watch and not self._watch.changed():
            return
        watch, text = Observations(self._users), b""
        route = follow(self._users)
        real, links = route.end, route.links
        if real and self._may_show(real, links, files):
            text = layout.content(watch.add(real))
        self._users_text = text
        self._write()
        self._watch = watch

    def ignore_removed(self, patterns: frozenset[str]) -> None:
        """Ignore the files whose removal is held, which commands go on seeing."""
        if patterns != self._removed:
            self._removed = patterns
            self._write()

    def _write(self) -> None:
        with self._lock:
            lines = "".join(f"\n{pattern}" for pattern in sorted(self._own | self._removed))
            atomic.replace(self._file, Content(self._users_text + os.fsencode(lines) + b"\n"))

    def _may_show(self, real: str, links: tuple[str, ...], files: FileRules) -> bool:
        """Whether the user's ignore file may be copied to where commands can read it.

        A command may have chosen where a link on the way to it leads.
        """
        hiders = files.hiders(files.matches(real))
        if not hiders:
            return real not in self._hidden
        # Hiding the whole home must not get the files committed that the user ignores.
        users_choice = self._scope not in ("local", "worktree")
        planted = any(files.access(link) == "write" for link in links)
        return users_choice and not planted and all(hides_home(r, self._home) for r in hiders)

    def _ask_git(self, sources: GitSources) -> tuple[str, str]:
        """The scope and the path of the core.excludesFile that is in force."""
        query = ["config", "--null", "--show-scope", "--path", "--get", "core.excludesFile"]
        env = {**sources.environment(), "GIT_DIR": self._repository.git_dir}
        for name, _ in sources.variables:
            if name != "GIT_CONFIG_NOSYSTEM" and env[name]:  # git is not started in the project.
                env[name] = os.path.join(self._repository.folder, env[name])
        answer = git(query, "/", env=env, check=False)
        if answer.returncode:  # It is not set, or the sandbox's git will fail as well.
            return "", ""
        scope, name, _ = os.fsdecode(answer.stdout).split("\0")
        return scope, os.path.join(self._repository.folder, name)
