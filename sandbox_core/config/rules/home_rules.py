"""The default denials for the places where secrets lie under names that no list could have.

Each hides a whole folder's entries, but for what commands are known to need. Those are exceptions
and not openings, so that they never uncover what a setting hides.
"""

from __future__ import annotations

import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from sandbox_core.config.rules import default_openings
from sandbox_core.config.rules.openings import Links
from sandbox_core.fs import disk
from sandbox_core.fs.links import resolve
from sandbox_core.fs.observations import Observations
from sandbox_core.fs.remote_mounts import mounts
from sandbox_core.host import home_entries
from sandbox_core.host.place import Place
from sandbox_core.host.ways_out import bound_sockets
from sandbox_core.policy.files import Effect, PathRule
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.patterns import ANY_DEPTH, PathPattern, inside, join, lineage
from sandbox_core.policy.sparing import EXAMPLE_FILES, PACKAGE_FOLDERS

_DOT_ENTRIES = Origin(Scope.DEFAULT, "the home's dot-entries that no known tool needs")
_HISTORY = Origin(Scope.DEFAULT, "shells' and other programs' history")
_LIBRARY = Origin(Scope.DEFAULT, "applications' data in ~/Library")
_CLAUDE_CODES = Origin(Scope.DEFAULT, "Claude Code's settings, and other projects' transcripts")
_RUNTIME = Origin(Scope.DEFAULT, "the host's XDG_RUNTIME_DIR")
_WINDOWS = Origin(Scope.DEFAULT, "the dot-entries and application data of Windows profiles")
_ENV_FILES = Origin(Scope.DEFAULT, "other projects' .env files")
# Where people keep their files. Claude Code's own sandbox shuts these under the same setting.
_USERS_FOLDERS = ("/home", "/root", "/Users", "/Volumes", "/mnt", "/media", "/run/media", "/srv")
# On Linux each entry is covered by itself, so that a tool meets an error and not an absence.
_EACH_ENTRY = ("*",) if sys.platform == "linux" else ()
_WINDOWS_DRIVES = ("9p", "drvfs", "virtiofs")  # These are types of file system.
# Hooks keep such files at the top of Claude Code's folder.
_SCRIPTS = frozenset(("*.sh", "*.py", "*.js", "*.mjs", "*.ts"))
_FOR_FILE_TOOLS = ("teams", "tasks", "image-cache")  # Claude Code tells the model to read these.


class HomeRules:
    """Builds the denials. `needed` are the paths that pinfold, Claude Code and git must read."""

    def __init__(
        self,
        place: Place,
        observations: Observations,
        links: Links,
        entered: Sequence[str],
        needed: Iterable[str],
    ) -> None:
        self._place, self._observations, self._links = place, observations, links
        own = filter(None, (place.root, place.main_root, place.common_dir, *place.temp))
        routes = (self._route(path) for path in needed if disk.lexists(path))
        paths = (*own, str(place.folders.data), *(step for route in routes for step in route))
        self._needed = [*map(PathPattern, paths)]
        self._needed += default_openings.transcripts(place, entered)
        self._shared = tuple(dict.fromkeys(self._shared_folders()))
        self._parents = (place.home, *self._shared)
        scripts = sorted(observations.see(home_entries.present, place.config_dir, _SCRIPTS))
        names = (*home_entries.CLAUDE_CODES, *(name for name, _ in scripts))
        known = (join(place.config_dir, name) for name in names)
        known_here = self._with_targets(self._existing(known), place.config_dir)
        self._needed += map(PathPattern, known_here)

    def by_default(self, openings: Sequence[PathRule], *, all_sockets: bool) -> Iterator[PathRule]:
        """Yield the denials. `openings` are all the rules that open something."""
        place, home = self._place, self._place.home
        known = self._existing(home_entries.known_paths(place))
        tools = [*self._with_targets(known, *home_entries.shared_folders(place, ".config"))]
        programs = [*self._for_programs(tools)]
        needed = [*self._needed, *map(PathPattern, (*tools, *programs))]
        # These hold other programs' entries too, so only a setting opens one whole.
        needed = [p for p in needed if p.base == place.root or not self._holds_others(p.base)]
        trusted = [*needed, *(r.pattern for r in openings if r.origin.scope.trusted)]
        writable = [r.pattern for r in openings if r.effect is Effect.ALLOW_WRITE]
        # A repository may add a writable folder, such as a tool's cache, but may uncover no file.
        opened = [*trusted, *(p for p in writable if not disk.is_file(p.base))]
        if all_sockets:
            opened += (PathPattern(path) for _, path in bound_sockets() if inside(path, home))

        inner = (*self._shared, place.config_dir)
        for folder in self._parents:
            pattern = PathPattern(folder, (".*",) if folder == home else _EACH_ENTRY)
            below = [PathPattern(f) for f in inner if f != folder and inside(f, folder)]
            yield from self._denial(pattern, _DOT_ENTRIES, opened, *below)
        # This repeats a part of the above in a form that Claude Code's deny rules can mirror.
        history = PathPattern(home, (".*history",))
        yield PathRule(Effect.DENY_READ, history, _HISTORY, tools_only=True)
        if sys.platform == "darwin":
            yield from self._denial(PathPattern(join(home, "Library")), _LIBRARY, opened)
        if not inside(home, place.config_dir):
            shown = tuple(PathPattern(join(place.config_dir, name)) for name in _FOR_FILE_TOOLS)
            rules = self._denial(PathPattern(place.config_dir), _CLAUDE_CODES, trusted)
            yield from (replace(rule, unless_tool=shown) for rule in rules)
        # Its sockets could not be reached if it were hidden, and they open far more than its files.
        for folder in () if all_sockets else self._runtime_folders():
            yield from self._denial(PathPattern(folder), _RUNTIME, opened)
        for pattern in _windows_profiles() if place.is_wsl else ():
            yield from self._denial(pattern, _WINDOWS, [*self._needed, *writable])
        yield from self._env_files([*writable, *(PathPattern(p) for p in programs if "/.env" in p)])

    def outside_the_project(self, origin: Origin) -> Iterator[PathRule]:
        """Yield the denials for `permissions.blockReadsOutsideWorkingDirectories`."""
        place = self._place
        folders = dict.fromkeys((place.home, *map(self._links.real, _USERS_FOLDERS)))
        needed = [p for p in self._needed if p.base == place.root or p.base != place.main_root]
        for folder in folders:
            if folder != "/" and self._links.exists(folder):
                spared = (p for p in needed if inside(p.base, folder))
                yield _catch_all(PathPattern(folder), origin, spared)

    def _denial(
        self, pattern: PathPattern, origin: Origin, opened: list[PathPattern], *more: PathPattern
    ) -> Iterator[PathRule]:
        """Yield a denial with its exceptions, unless one of `opened` names all of its folder."""
        home, base = self._place.home, pattern.base
        # What opens the home, or all of its entries, says nothing of the secrets there.
        named = [p for p in opened if not inside(home, p.base) or "".join(p.parts)[:1] == "."]
        around = (p.base for p in named if not p.parts and inside(base, p.base))
        if not any(folder == base or inside(folder, home) for folder in around):
            near = (p for p in named if pattern.depth(p.base) or (p.parts and p.base == base))
            yield _catch_all(pattern, origin, (*near, *more))

    def _env_files(self, opened: Sequence[PathPattern]) -> Iterator[PathRule]:
        """Yield the denials for the `.env*` in the home, and beside a project that is elsewhere."""
        place = self._place
        beside = os.path.dirname(place.main_root)
        is_elsewhere = not (inside(place.home, beside) or inside(beside, place.home))
        own = [p for p in opened if p.base == place.root or not inside(place.home, p.base)]
        own = [p for p in own if not p.parts] + [PathPattern(str(place.folders.data))]
        own.append(PathPattern(join(place.home, "go/pkg")))  # Go keeps its dependencies there.
        for base in (place.home, beside) if is_elsewhere else (place.home,):
            if base != "/" and not any(inside(base, p.base) for p in own):
                harmless = (
                    PathPattern(base, (ANY_DEPTH, n)) for n in (*EXAMPLE_FILES, *PACKAGE_FOLDERS)
                )
                spared = (*(p for p in own if inside(p.base, base)), *harmless)
                yield _catch_all(PathPattern(base, (ANY_DEPTH, ".env*")), _ENV_FILES, spared)

    def _shared_folders(self) -> Iterator[str]:
        """Yield the folders of many programs. One that is moved into the project is not hidden."""
        place = self._place
        own = [folder for folder in (place.root, *place.temp) if not inside(place.home, folder)]
        for name in home_entries.SHARED:
            for folder in map(self._links.real, home_entries.shared_folders(place, name)):
                if not (inside(place.home, folder) or any(inside(folder, each) for each in own)):
                    yield folder

    def _runtime_folders(self) -> Iterator[str]:
        place = self._place
        named = (*place.pointed("XDG_RUNTIME_DIR"), f"/run/user/{os.getuid()}")
        for folder in dict.fromkeys(filter(disk.is_folder, named)):
            real = resolve(folder).path
            is_wide = any(inside(path, real) for path in (place.home, place.root, *place.temp))
            if not (is_wide or inside(real, "/dev")):
                yield real

    def _holds_others(self, path: str) -> bool:
        return any(inside(folder, path) for folder in self._parents)

    def _existing(self, paths: Iterable[str]) -> Iterator[str]:
        """Yield the paths that may exist, with where their links lead.

        Most lie in a few folders and are absent, so one look at each folder stands for them all.
        """
        parents = (*self._parents, self._place.config_dir)
        by_parent: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for path in dict.fromkeys(paths):
            if parent := next((f for f in lineage(os.path.dirname(path)) if f in parents), None):
                by_parent[parent][path[len(parent) :].lstrip("/").partition("/")[0]].append(path)
            else:
                yield from self._route(path)
        for parent, by_name in by_parent.items():
            found = self._observations.see(home_entries.present, parent, frozenset(by_name))
            for path in sorted(path for name, _ in found for path in by_name[name]):
                yield from self._route(path)

    def _with_targets(self, paths: Iterable[str], *parents: str) -> Iterator[str]:
        """Add the targets of the links in those of `paths` that lie in one of `parents`.

        Managers of dotfiles link each file of a folder to a store, which is often a dot-entry.
        """
        for path in paths:
            yield path
            if os.path.dirname(path) in parents and disk.is_folder(path):
                entries = disk.entries(self._observations.add(path))
                links = sorted(entry.path for entry in entries if entry.is_symlink())
                yield from (step for link in links for step in self._route(link))

    def _for_programs(self, tools: Sequence[str]) -> Iterator[str]:
        """Yield the folders of PATH, and what their programs load."""
        place, known = self._place, {*tools}
        personal = join(place.home, ".local/bin")
        for named in dict.fromkeys((*place.pointed("PATH"), personal)):
            for folder in (route := self._route(named))[-1:]:
                yield from (*route, *home_entries.installation(folder, self._parents))
                is_known = named != personal and not known.isdisjoint(lineage(folder))
                if is_known or not inside(folder, place.home) or self._links.is_writable(folder):
                    continue
                self._observations.add(folder)
                for program in sorted({*home_entries.programs_behind(folder)}):
                    # A virtual environment's Python is a link, and needs the folder that it is in.
                    for step in self._route(program):
                        yield step
                        yield from home_entries.installation(os.path.dirname(step), self._parents)

    def _route(self, path: str) -> tuple[str, ...]:
        """Return the links on the way to `path` and its end, or nothing if a command made one."""
        real, links, *_ = resolve(path)
        return () if any(map(self._links.is_writable, links)) else (*links, real)


def _catch_all(pattern: PathPattern, origin: Origin, spared: Iterable[PathPattern]) -> PathRule:
    """Return a denial. An exception inside another is dropped, since each costs a look per call."""
    places = dict.fromkeys(spared)
    whole = {p.base for p in places if not p.parts}
    around = ((p, p.base if p.parts else os.path.dirname(p.base)) for p in places)
    unless = tuple(p for p, folder in around if whole.isdisjoint(lineage(folder)))
    return PathRule(Effect.DENY_READ, pattern, origin, unless, binds_absent=False, catch_all=True)


def _windows_profiles() -> Iterator[PathPattern]:
    """Yield patterns for the secrets of the Windows users, on each drive that WSL has mounted."""
    points = (mount.point for mount in mounts().values() if mount.kind in _WINDOWS_DRIVES)
    for drive in dict.fromkeys(("/mnt/c", *points)):
        if disk.is_folder(users := join(drive, "Users")):
            yield from (PathPattern(users, ("*", name)) for name in (".*", "AppData", "_netrc"))
