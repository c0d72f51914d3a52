"""What a repository's configuration makes git load from elsewhere."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

from sandbox_core.config.git import GitError
from sandbox_core.policy.patterns import join
from sandbox_core.repo import gitconfig, harmless, layout, untrusted
from sandbox_core.repo.gitconfig import Settings
from sandbox_core.repo.watch import Watch

_MAX_FILES = 100


class Configuration:
    """Some configuration files and all that they include, whatever an include's condition."""

    def __init__(self, files: Iterable[str], home: str, watch: Watch) -> None:
        self._home = home
        self._parsed: list[Settings] = []
        self.included: list[str] = []
        pending = list(files)
        while pending and len(self._parsed) < _MAX_FILES:
            file = pending.pop(0)
            real = layout.route(file, watch).end
            if real is None:
                continue
            with suppress(OSError, GitError):  # git stops at such a file too
                settings = gitconfig.parse(untrusted.read(watch.add(real)).data)
                self._parsed.append(settings)
                for name in _values([settings], ("include.path", "includeif.*.path")):
                    path = self.path(os.path.dirname(file), name)
                    if path not in self.included:
                        self.included.append(path)
                        pending.append(path)

    def values(self, *keys: str) -> list[str]:
        return list(_values(self._parsed, keys))

    def programs(self, folder: str) -> list[str]:
        """The hook folders and monitors that git runs when it works in `folder`."""
        monitors = [name for name in self.values("core.fsmonitor") if "/" in name]
        return [self.path(folder, name) for name in self.values("core.hookspath") + monitors]

    def local_remotes(self, folder: str) -> Iterator[str]:
        """Each path at which git, working in `folder`, may look for one of the remotes."""
        names = {gitconfig.split(key)[1] for each in self._parsed for key in each if ".url" in key}
        for url in self.values(*harmless.URL_KEYS):
            path = harmless.local_path(url)
            if path and url not in names and "\0" not in path:
                base = self.path(folder, path).rstrip("/")
                yield from (base + suffix for suffix in ("", "/.git", ".git", ".git/.git"))

    def path(self, folder: str, name: str) -> str:
        if name == "~" or name.startswith("~/"):
            return self._home + name[1:]
        return os.path.join(folder, os.path.expanduser(name))


def _values(parsed: Iterable[Settings], keys: tuple[str, ...]) -> Iterator[str]:
    for settings in parsed:
        for key, values in settings.items():
            if harmless.general(key) in keys:
                yield from filter(None, values)


def users_files(home: str) -> list[str]:
    """The configuration that every repository of the user's reads."""
    xdg = os.environ.get("XDG_CONFIG_HOME") or join(home, ".config")
    return ["/etc/gitconfig", join(xdg, "git/config"), join(home, ".gitconfig")]
