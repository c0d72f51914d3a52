"""Where git finds configuration besides the repository (git-config(1), FILES and ENVIRONMENT)."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from sandbox_core.fs import disk
from sandbox_core.fs.links import real_path
from sandbox_core.host.programs import system_path
from sandbox_core.policy.patterns import join

Pair = tuple[str, str]
# GIT_CONFIG is not among these, since only `git config` obeys it.
_SELECTING = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "XDG_CONFIG_HOME")
_APPLES = (
    "/Library/Developer/CommandLineTools/usr/share/git-core/gitconfig",
    "/Applications/Xcode.app/Contents/Developer/usr/share/git-core/gitconfig",
)
_QUOTED = r"'[^']*'(?:\\['!]'[^']*')*"
_PARAMETER = re.compile(rf"({_QUOTED})(?:(=)({_QUOTED})?)?")


@dataclass(frozen=True)
class GitSources:
    """The sources as one environment gives them. The user's git may also run without these."""

    home: str
    variables: tuple[Pair, ...] = ()  # These are the ones that choose files.
    entries: tuple[Pair, ...] = field(default=(), repr=False)  # A value may be a token.
    template: str = ""
    search_path: str = ""

    @classmethod
    def of(cls, environ: Mapping[str, str], home: str) -> GitSources:
        variables = tuple((name, environ[name]) for name in _SELECTING if name in environ)
        entries = (*counted(environ), *_parameters(environ.get("GIT_CONFIG_PARAMETERS", "")))
        template, search_path = environ.get("GIT_TEMPLATE_DIR", ""), environ.get("PATH", "")
        return cls(home, variables, entries, template, search_path)

    @property
    def prefixes(self) -> tuple[str, ...]:
        """Where each git on this machine is installed, the user's usual one first."""
        return _prefixes(f"{self.search_path}{os.pathsep}{system_path()}")

    def files(self, folder: str) -> list[str]:
        """The files that some git of the user's may read in `folder`. They need not exist."""
        system = ["/etc/gitconfig", *(join(prefix, "etc/gitconfig") for prefix in self.prefixes)]
        system += (*filter(disk.is_file, _APPLES), *self._named("GIT_CONFIG_SYSTEM", folder))
        usual = (join(self.home, ".config/git/config"), join(self.home, ".gitconfig"))
        return list(dict.fromkeys((*system, *usual, *self.moved(folder))))

    def moved(self, folder: str) -> list[str]:
        """The files that a variable puts in the place of the user's usual ones."""
        xdg = (join(path, "git/config") for path in self._named("XDG_CONFIG_HOME", folder))
        return [*xdg, *self._named("GIT_CONFIG_GLOBAL", folder)]

    def default_ignore(self, folder: str) -> str:
        xdg = next(self._named("XDG_CONFIG_HOME", folder), join(self.home, ".config"))
        return join(xdg, "git/ignore")

    def environment(self) -> dict[str, str]:
        """The variables with which pinfold's git reads what the user's git reads."""
        chosen = {"HOME": self.home, "XDG_CONFIG_HOME": "", **dict(self.variables)}
        for prefix in self.prefixes[:1]:
            # A command may have written the file of a git that is not the system's.
            if prefix in _prefixes(system_path()) and disk.is_file(f"{prefix}/etc/gitconfig"):
                chosen.setdefault("GIT_CONFIG_SYSTEM", f"{prefix}/etc/gitconfig")
        # All are counted entries, since GIT_CONFIG_PARAMETERS would beat those that make git inert.
        return chosen | as_counted(self.entries)

    def _named(self, variable: str, folder: str) -> Iterator[str]:
        for name, path in self.variables:
            if name == variable and path and not path.startswith("/dev/"):
                yield os.path.join(folder, path)


def counted(environ: Mapping[str, str]) -> list[Pair]:
    """The entries of GIT_CONFIG_COUNT, less any that lacks its key or its value."""
    count = re.fullmatch(r"\s*\+?([0-9]{1,10})", environ.get("GIT_CONFIG_COUNT", ""))
    indexes = range(min(int(count[1]), len(environ)) if count else 0)
    names = ((f"GIT_CONFIG_KEY_{index}", f"GIT_CONFIG_VALUE_{index}") for index in indexes)
    return [(environ[k], environ[v]) for k, v in names if k in environ and v in environ]


def as_counted(entries: Iterable[Pair]) -> dict[str, str]:
    """The entries as GIT_CONFIG_COUNT and its numbered variables."""
    variables: dict[str, str] = {}
    for index, (key, value) in enumerate(entries):
        variables |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    return variables | {"GIT_CONFIG_COUNT": str(len(variables) // 2)}


def as_parameters(entries: Iterable[Pair]) -> str:
    """The entries as the value of GIT_CONFIG_PARAMETERS."""
    quoted = (("'" + text.replace("'", r"'\''") + "'" for text in entry) for entry in entries)
    return " ".join(map("=".join, quoted))


def _parameters(text: str) -> Iterator[Pair]:
    """The `-c` options that git hands down, as 'key'='value' or, before 2.31, 'key=value'."""
    for first, equals, second in _PARAMETER.findall(text):
        if equals:
            yield _unquoted(first), _unquoted(second) if second else "true"
        else:
            key, equals, value = _unquoted(first).partition("=")
            yield key.strip(), value if equals else "true"


def _unquoted(word: str) -> str:
    return re.sub(r"'\\(['!])'", r"\1", word[1:-1])


@lru_cache(maxsize=4)
def _prefixes(search_path: str) -> tuple[str, ...]:
    """Each git's prefix, told from where it lies. Asking it could run what a command wrote."""
    folders = filter(os.path.isabs, dict.fromkeys(search_path.split(os.pathsep)))
    programs = filter(disk.is_file, (join(folder, "git") for folder in folders))
    # Homebrew's prefix is that of the link, and a build's own that of the target.
    paths = (path for program in programs for path in (program, real_path(program)))
    return tuple(dict.fromkeys(os.path.dirname(os.path.dirname(path)) for path in paths))
