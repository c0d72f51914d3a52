"""Seatbelt rules for what runs unasked from any folder: new repositories, and tools' files.

On Linux the broker judges these by name. Seatbelt cannot read a file or hold a copy, so it refuses
the name. It is asked only about a renamed folder itself, and cannot tell that from `mkdir`. So a
folder that comes from where these rules do not apply brings along whatever is in it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from sandbox_core.confine.macos.file_profile import DIRECTORY
from sandbox_core.confine.macos.name_regexes import glob
from sandbox_core.confine.macos.path_filters import PathFilters
from sandbox_core.confine.macos.sbpl import Filter, all_of, any_of, but, rule
from sandbox_core.confine.plan import Plan
from sandbox_core.policy.patterns import ANY_DEPTH, PathPattern, fold, inside, join, name_regex
from sandbox_core.policy.sparing import METADATA
from sandbox_core.policy.tool_names import DEPENDENCY_FOLDERS, is_in_a_dependency

_CLAUDE = ".claude"
_ITSELF, _AND_BELOW = "$", "(/|$)"
# With one of these beside a HEAD, git takes a folder of any name for a repository.
_BESIDE_HEAD = ("objects", "refs", "commondir")


class NameRules:
    """Expressions are long, so each starts at `/` and serves every project whose path allows."""

    def __init__(self, plan: Plan, paths: PathFilters) -> None:
        self._plan, self._paths = plan, paths
        self._names, self._projects, self._spared, *_ = plan.tool_names.fields

    def rules(self) -> list[str]:
        if not self._projects:
            return []
        return [
            *rule("deny file-write-create file-write-data", [self._repositories()]),
            *rule("deny file-write-create", [*self._submodules(), *self._completions()]),
            *rule("deny file-write* file-link", self._tools_files()),
        ]

    def _repositories(self) -> Filter:
        """Match a repository's folder or pointer, and the HEAD that a bare one cannot do without.

        Refusing only hooks and configuration would miss a folder that is renamed to `.git`.
        """
        known = self._plan.git_dirs
        outermost = (
            d for d in known if not any(d != other and inside(d, other) for other in known)
        )
        # A folder named `Head` is common in web projects, and git takes none for a HEAD.
        head = but(self._named("/", ["HEAD"], _ITSELF), [DIRECTORY, *map(self._below, outermost)])
        caches = join(self._plan.files.home, "Library/Caches")
        elsewhere = but(
            self._below("/"),
            [*map(self._below, (*self._projects, *self._spared, caches)), self._installed("/")],
        )
        places = any_of([*self._in(self._projects), elsewhere])
        return all_of(any_of([self._named("/", METADATA, _ITSELF), head]), places)

    def _submodules(self) -> Iterator[Filter]:
        """Match a new submodule's git folder, which the user's `git submodule update` would use."""
        known = self._plan.git_dirs
        for modules in (join(git_dir, "modules") for git_dir in known):
            inner = [git_dir for git_dir in known if inside(git_dir, modules)]
            shut = self._paths.covering(PathPattern(modules), True)
            yield but(shut, map(self._below, inner))

    def _completions(self) -> Iterator[Filter]:
        paths = (join(folder, name) for folder in self._plan.lone_heads for name in _BESIDE_HEAD)
        return self._paths.several(paths, with_contents=False)

    def _tools_files(self) -> Iterator[Filter]:
        names = [name for name in self._names if name != _CLAUDE]
        starts = [name_regex(fold(name.partition("/")[0])) for name in self._names]
        by_base: dict[str, list[str]] = {}
        for project in self._projects:
            is_misleading = any(s.match(part) for part in fold(project).split("/") for s in starts)
            by_base.setdefault(project if is_misleading else "/", []).append(project)
        for base, projects in by_base.items():
            named = any_of([self._named(base, names, _AND_BELOW), *self._claude(base)])
            metadata = self._named(base, METADATA, "/")  # A branch may have any name.
            yield but(all_of(any_of(self._in(projects)), named), [metadata])

    def _claude(self, base: str) -> Iterator[Filter]:
        """Match `.claude` but for its `worktrees`, and the same again within a worktree."""
        for above in ((ANY_DEPTH,), (ANY_DEPTH, _CLAUDE, "worktrees", ANY_DEPTH)):
            folder = self._paths.covering(PathPattern(base, (*above, _CLAUDE)), True)
            worktrees = PathPattern(base, (*above, _CLAUDE, "worktrees"))
            yield but(folder, [self._paths.covering(worktrees, False)])

    def _in(self, projects: Iterable[str]) -> Iterator[Filter]:
        """Match the projects, less their dependency folders and any temp folder or cache inside."""
        for project in projects:
            spared = (path for path in self._spared if path != project and inside(path, project))
            installed = self._installed(project if is_in_a_dependency(project) else "/")
            yield but(self._below(project), [*map(self._below, spared), installed])

    def _installed(self, base: str) -> Filter:
        return any_of(self._paths.at_any_depth(base, DEPENDENCY_FOLDERS, "/"))

    def _named(self, base: str, names: Iterable[str], end: str) -> Filter:
        spelled = ["/".join(glob(part, True, True) for part in name.split("/")) for name in names]
        return any_of(self._paths.at_any_depth(base, spelled, end))

    def _below(self, folder: str) -> Filter:
        return self._paths.covering(PathPattern(folder), False)
