"""Reads what a repository's configuration makes git load from elsewhere."""

from __future__ import annotations

import errno
import os
import shlex
from collections.abc import Iterable, Iterator

from sandbox_core.fs import nofollow
from sandbox_core.fs.observations import Observations
from sandbox_core.git.formats import gitconfig, harmless, layout
from sandbox_core.git.formats.gitconfig import Settings
from sandbox_core.git.process import GitError
from sandbox_core.host.git_sources import GitSources
from sandbox_core.host.place import Place
from sandbox_core.policy.decision import PinfoldError, printable
from sandbox_core.policy.patterns import inside, join

_MAX_FILES = 100
_HOOK_NAMES = """
    applypatch-msg pre-applypatch post-applypatch pre-commit pre-merge-commit prepare-commit-msg
    commit-msg post-commit pre-rebase post-checkout post-merge pre-push pre-receive update
    proc-receive post-receive post-update reference-transaction push-to-checkout pre-auto-gc
    post-rewrite sendemail-validate fsmonitor-watchman post-index-change
"""


class Configuration:
    """Some configuration files and all that they include, whatever an include's condition."""

    def __init__(
        self,
        files: Iterable[str],
        sources: GitSources,
        watch: Observations,
        given: Iterable[Settings] = (),
    ) -> None:
        self.sources = sources
        self._parsed: list[Settings] = []
        self._over_the_limit: list[str] = []
        self._values: list[tuple[str, list[str]]] = []  # These are in the files' order.
        self.included: list[str] = []
        self.depends_on_the_branch = False
        pending = list(files)
        for settings in given:
            pending += self._take(settings, "/")  # git refuses a relative include there.
        while pending and len(self._parsed) < _MAX_FILES + len(sources.entries):
            file = pending.pop(0)
            real = layout.route(file, watch).end
            if real is None:
                continue
            try:
                settings = gitconfig.parse(nofollow.read(watch.add(real)).data)
            except (OSError, GitError) as error:  # git loads nothing from it either.
                if isinstance(error, OSError) and error.errno == errno.EFBIG:
                    self._over_the_limit.append(file)
            else:
                pending += self._take(settings, os.path.dirname(file))
        self._over_the_limit += pending

    @classmethod
    def of_user(cls, place: Place, watch: Observations) -> Configuration:
        """The configuration that any git of the user's may read, with any of their variables."""
        sources = place.git_sources
        files = dict.fromkeys(f for at in (place.root, place.start) for f in sources.files(at))
        entries = (*sources.entries, ("init.templatedir", sources.template))
        users = cls(files, sources, watch, ({_canonical(k): (value,)} for k, value in entries))
        for file in users._over_the_limit:
            limits = f"{_MAX_FILES} files of {nofollow.MAX_TEXT >> 20} MiB each"
            message = f"cannot tell which hooks {file} names. Keep git's configuration to {limits}."
            raise PinfoldError(printable(message))
        return users

    def add(self, data: bytes, folder: str) -> None:
        """Add one more file's keys, without following its includes. Raises GitError."""
        self._take(gitconfig.parse(data), folder)

    def values(self, *keys: str) -> list[str]:
        """Every value of these keys, which are spelled as `harmless.general` spells them."""
        return _values(self._values, keys)

    def programs(self, folder: str) -> list[str]:
        """The hook folders, hooks and monitors that git runs when it works in `folder`."""
        lines = self.values("core.fsmonitor", "hook.*.command")
        named = [name for line in lines for name in _programs_in(line) if "/" in name]
        return [self.path(folder, name) for name in self.values("core.hookspath") + named]

    def templates(self, folder: str) -> list[str]:
        """The folders that `git init` and `git clone` copy into a new repository."""
        return [self.path(folder, name) for name in self.values("init.templatedir")]

    def local_remotes(self, folder: str) -> Iterator[str]:
        """Each path at which git, working in `folder`, may look for one of the remotes."""
        names = {gitconfig.split(key)[1] for each in self._parsed for key in each if ".url" in key}
        for url in self.values(*harmless.URL_KEYS):
            path = harmless.local_path(url)
            if path and url not in names and "\0" not in path:
                base = self.path(folder, path).rstrip("/")
                yield from (base + suffix for suffix in ("", "/.git", ".git", ".git/.git"))

    def depends_on_its_place(self) -> bool:
        """Whether it names a remote by a relative path, or names its working tree."""
        here, there = ({*self.local_remotes(folder)} for folder in ("/here", "/there"))
        return here != there or bool(self.values("core.worktree"))

    def path(self, folder: str, name: str) -> str:
        """The path that git makes of a value when it works in `folder`."""
        name = name.removeprefix(":(optional)")
        if name == "~" or name.startswith("~/"):
            return self.sources.home + name[1:]
        if name.startswith("%(prefix)/") and self.sources.prefixes:
            folder, name = self.sources.prefixes[0], name.removeprefix("%(prefix)/")
        return os.path.join(folder, os.path.expanduser(name))

    def _take(self, settings: Settings, folder: str) -> list[str]:
        """Add a file's keys, and return the files that it is the first to include."""
        self._parsed.append(settings)
        own = [(harmless.general(k), [*filter(None, values)]) for k, values in settings.items()]
        self._values += own
        self.depends_on_the_branch |= any(k.startswith("includeif.onbranch:") for k in settings)
        names = _values(own, ("include.path", "includeif.*.path"))
        paths = dict.fromkeys(self.path(folder, name) for name in names)
        new = [path for path in paths if path not in self.included]
        self.included += new
        return new


def hook_code(path: str, folder: str) -> list[str]:
    """The files and folders that hold the code, for one of the `programs` used in `folder`."""
    above, name = os.path.split(os.path.normpath(path))
    if inside(folder, join(above, name)):  # The folder is the whole project, so name each hook.
        return [join(path, hook) for hook in _HOOK_NAMES.split()]
    # Each of husky's hooks, in .husky/_, runs its namesake one folder up.
    return [above if above.endswith("/.husky") else path]


def _canonical(key: str) -> str:
    """A key as git lists it, in which only a subsection keeps its case."""
    section, subsection, name = gitconfig.split(key)
    return ".".join(
        part for part in (section.lower(), subsection, name.lower()) if part is not None
    )


def _programs_in(line: str) -> list[str]:
    """The programs that a shell line may name: it is a bare path, or one with arguments."""
    try:
        return list(dict.fromkeys((line, *shlex.split(line)[:1])))
    except ValueError:
        return [line]


def _values(entries: list[tuple[str, list[str]]], keys: tuple[str, ...]) -> list[str]:
    return [value for key, values in entries if key in keys for value in values]
