"""The names that editors, agents and hook managers load from any folder of a project.

A rule with `**` would cost a walk of the tree and a mount for each match, and no folder above a
match could be moved. So the broker knows these by name alone. It imports this module, which
therefore imports nothing of pinfold's.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

# These are regular expressions, which Seatbelt reads too. Only installers fill the first.
_INSTALLERS = (
    "node_modules[^/]*", "bower_components", "jspm_packages", r"\.yarn", r"\.pnpm-store", r"\.npm",
    r"\.bun", "site-packages", "dist-packages", "__pypackages__", r"\.venv", "venv", r"\.tox",
    r"\.nox", r"\.pixi", r"\.eggs", "Pods", "Carthage", r"\.build", "SourcePackages", r"\.cargo",
    "pkg/mod", "_deps", "_opam", "elm-stuff", "vcpkg_installed", r"\.terraform",
    r"\.terragrunt-cache", r"\.gradle", r"\.bundle", r"\.pub-cache", r"\.cache",
)  # fmt: skip
DEPENDENCY_FOLDERS = (*_INSTALLERS, "vendor", "deps")
# Packages ship editors' files, and nothing loads them from where an installer has put them. A
# repository's own data has checks of its own.
_UNLOADED = (*DEPENDENCY_FOLDERS, r"\.git", r"\.hg", r"\.sl", r"\.jj")
_END = r"(?=/|\Z)"
_IN_A_DEPENDENCY = f"/(?:{'|'.join(_UNLOADED)}){_END}"

# These are the arguments of ToolNames, as they cross to the broker.
NameFields = tuple[tuple[str, ...], tuple[str, ...], tuple[str, ...], tuple[str, ...], bool]


def is_in_a_dependency(relative: str) -> bool:
    """Whether a path, which begins with a slash, is or lies in a folder of installed packages."""
    return bool(re.search(_IN_A_DEPENDENCY, relative))


def is_an_installers(relative: str) -> bool:
    """Whether a path, which begins with a slash, lies where people keep no work of their own."""
    return bool(re.search(f"/(?:{'|'.join(_INSTALLERS)})/", relative.partition("/.git/")[0]))


class ToolNames:
    """Finds `names` at any depth in `projects`, but not in dependency folders or in `spared`.

    A name may have several components, and `*` in them. The paths in `ruled` are left to rules of
    their own. Case never counts in a name, and with `folding` it counts nowhere.
    """

    def __init__(
        self,
        names: Iterable[str] = (),
        projects: Iterable[str] = (),
        spared: Iterable[str] = (),
        ruled: Iterable[str] = (),
        folding: bool = False,
    ) -> None:
        self.fields: NameFields = (*names,), (*projects,), (*spared,), (*ruled,), folding
        self.names, self.projects, spared, ruled, _ = self.fields
        self._spell = str.lower if folding else str
        scopes = dict.fromkeys(spared, False) | dict.fromkeys(self.projects, True)
        # The innermost folder decides, so they are tried from the longest.
        self._scopes = [
            (self._spell(folder.rstrip("/") + "/"), scopes[folder])
            for folder in sorted(scopes, key=len, reverse=True)
        ]
        self._ruled = frozenset(map(self._spell, ruled))
        self._search: re.Pattern[str] | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ToolNames) and self.fields == other.fields

    def __hash__(self) -> int:
        return hash(self.projects)

    def root_of(self, path: str) -> str | None:
        """The outermost path around `path` that has one of the names, if there is one."""
        return self._scan(path) or None

    def reaches(self, folder: str) -> bool:
        """Whether a name in `folder` would count."""
        return self._scan(folder) is not None

    def begins_one(self, path: str) -> bool:
        """Whether `path` would be the folder of a name with several components, like `.github`."""
        above, _, last = path.rpartition("/")
        return any(name.startswith(f"{last.lower()}/") for name in self.names) and self.reaches(
            above
        )

    def _scan(self, path: str) -> str | None:
        """The root around `path`. It is empty if there is none, and None where no name counts."""
        within = self._spell(f"{path}/")
        top, counts = next((each for each in self._scopes if within.startswith(each[0])), ("", 0))
        if not counts:
            return None
        for found in (self._search or self._compile()).finditer(path, len(top) - 1):
            if found["dependency"]:
                return None
            if found["name"] and self._spell(root := path[: found.end()]) not in self._ruled:
                return root
        return ""

    def _compile(self) -> re.Pattern[str]:
        names = "|".join(re.escape(name).replace(r"\*", "[^/]*") for name in self.names)
        # Claude Code keeps whole checkouts in `.claude/worktrees`, and loads nothing else there.
        self._search = re.compile(
            rf"(?P<dependency>{_IN_A_DEPENDENCY})|/\.claude/worktrees{_END}"
            f"|(?P<name>/(?i:{names}){_END})"
        )
        return self._search
