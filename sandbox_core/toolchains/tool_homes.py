"""Gives each tool folders of the project's own, with what the user has beneath them."""

from __future__ import annotations

import fcntl
import os
import re
import stat
import zlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from sandbox_core.config.rules.protected import running_code
from sandbox_core.confine.plan import Layer
from sandbox_core.confine.platforms import REMAPS
from sandbox_core.fs import atomic, disk, nofollow
from sandbox_core.fs.link_tree import LinkTree
from sandbox_core.fs.links import real_path
from sandbox_core.fs.observations import Observations
from sandbox_core.fs.watcher import NameWatch, Watcher
from sandbox_core.host.place import Place
from sandbox_core.host.tool_folders import candidates, expanded, matches_in, on_path, spellings
from sandbox_core.host.toolchains import NPM_PREFIX, NVM, TOOLCHAINS, Beside, Folder
from sandbox_core.log import logged
from sandbox_core.memo import Memo
from sandbox_core.policy.files import Effect, FileRules
from sandbox_core.policy.origin import Scope
from sandbox_core.policy.patterns import inside
from sandbox_core.toolchains.outdated import drop_outdated

_ONE_WORD = re.compile(r"[\w@%+=:,./-]+")


class Home(NamedTuple):
    """One folder of a tool's: the project's own, and the user's that it stands for."""

    folder: Folder
    own: str
    user: str  # a real path, or empty if the user has none
    spelled: str  # the same path as the tool spells it, which may be through a link


class ToolHomes:
    """Keeps one session's tool folders in step with the rules. Not thread-safe.

    `follow` gives a plan its layers and redirects. `link` then makes up for the layers that the
    sandbox could not mount. Both are cheap if nothing has changed.
    """

    def __init__(
        self,
        place: Place,
        environ: Mapping[str, str],
        workplace: Path,
        watcher: Watcher,
        agent: bool,
    ) -> None:
        """With `agent`, the command is a whole coding agent that pinfold wraps."""
        self._agent = agent
        self._watch, self._version = NameWatch(watcher), 0
        self._place, self._environ, self._workplace = place, environ, str(workplace)
        self._cache = str(place.folders.project_cache(place.root))
        self._files = FileRules((), place.home)
        self._hidden: Collection[str] = ()
        self._seen = Observations()
        self._homes: list[Home] = []
        self._trees: dict[Home, tuple[list[str], LinkTree]] = {}
        self._npmrc = ""
        self._slot_number = 0
        self._slot_lock: int | None = None
        self._linked_beside: Collection[str] | None = None
        self._memo = Memo()
        self._in_use: list[Home] = []  # `_homes`, each with the path that commands are to use
        self.layers: dict[str, Layer] = {}
        self.redirects: dict[str, str] = {}
        self.programs: tuple[str, ...] = ()  # folders for PATH

    def follow(self, files: FileRules, hidden: Collection[str]) -> None:
        """Works out the folders anew, if the rules or the user's folders have changed.

        `hidden` are the existing paths that commands may not read as they are.
        """
        before, self._version = self._version, self._watch.version()
        try:
            is_same = files is self._files and (hidden is self._hidden or hidden == self._hidden)
            if is_same and not (before != self._version and self._seen.changed()):
                self._drop_outdated()
                return
            self._files, self._hidden, self._seen = files, hidden, Observations()
            self._homes = [home for tool in TOOLCHAINS.values() for home in self._of(tool.folders)]
            self.layers = dict(pair for home in self._homes for pair in self._layers(home))
            self._drop_outdated()
            self.redirects = dict(self._redirects()) if REMAPS else {}
            self._npmrc = self._npmrc_beside_nvm()
        except BaseException:
            self._files = FileRules((), files.home)  # so that it is tried again
            raise
        self._use(self.layers)
        self._linked_beside = None

    def link(self, layered: Collection[str]) -> None:
        """Link to what the user has, but for what the layers at these paths show."""
        if layered != self._linked_beside:
            self._use(layered)
            # The next plan must not count on one that was refused, or its writes would get no note.
            self.layers = {
                path: layer
                for path, layer in self.layers.items()
                if path in layered or not layer.also_at
            }
            earlier, self._trees = self._trees, {}
            for home in self._homes:
                if globs := list(self._globs(home, layered)):
                    # A tree can be large, and the rules change with each new repository.
                    is_done = home in earlier and earlier[home][0] == globs
                    self._trees[home] = earlier[home] if is_done else self._linked(home, globs)
            self._linked_beside = layered
        for home, (globs, tree) in self._trees.items():
            if tree.is_outdated():
                self._trees[home] = self._linked(home, globs)

    def variables(self, environ: Mapping[str, str]) -> dict[str, str]:
        """The variables that point the tools at the project's folders, to be added to `environ`."""
        return self._memo(_variables, self._in_use, self._npmrc, self._files, environ)

    def close(self) -> None:
        """Frees this session's download folder for another, once the sandbox has ended."""
        if self._slot_lock is not None:
            os.close(self._slot_lock)

    def _drop_outdated(self) -> None:
        for home in self._homes:
            if home.folder.outdated and (layer := self.layers.get(home.own)):
                version = drop_outdated(home.own, home.user, home.folder.outdated)
                if version != layer.version:
                    self.layers = self.layers | {home.own: layer._replace(version=version)}

    def _use(self, layered: Collection[str]) -> None:
        """Works out the path by which commands reach each folder, given the layers' paths."""
        self._in_use = [
            home._replace(own=home.spelled) if self._stays(home, layered) else home
            for home in self._homes
        ]
        bins = (_below(h.own, name) for h in self._in_use for name in h.folder.programs)
        # PATH has no way to spell a colon.
        self.programs = tuple(dict.fromkeys(path for path in bins if ":" not in path))

    def _stays(self, home: Home, layered: Collection[str]) -> bool:
        """Whether the tool keeps the user's path: a layer covers it, or a setting has opened it."""
        is_wanted = bool(home.folder.in_place and home.user)
        return is_wanted and (home.own in layered or self._files.access(home.user) == "write")

    def _of(self, folders: tuple[Folder, ...]) -> Iterator[Home]:
        found = [(self._for_project(folder), self._users(folder)) for folder in folders]
        # With `allowWrite`, the user has chosen that this tool installs where it does outside.
        theirs = [real_path(path) for folder, (path, _) in found if folder.installs and path]
        is_opened = bool(theirs) and all(self._files.access(user) == "write" for user in theirs)
        for folder, (path, exists) in found:
            is_wanted = exists or not folder.optional or self._environ.get(folder.variable)
            if is_wanted and not (folder.installs and is_opened):
                own, user = f"{self._cache}/{folder.name}", real_path(path) if exists else ""
                if any(isinstance(entry, Beside) for entry in folder.user):
                    own += f"/{zlib.crc32(os.fsencode(user)):08x}"  # Each version has its own.
                yield Home(folder, own, "" if inside(user, self._cache) else user, path)

    def _for_project(self, folder: Folder) -> Folder:
        """`folder`, without the variables that would override a setting of the project's."""
        own = folder.unless
        is_set = own and matches_in(f"{self._place.root}/{own.file}", own.pattern)
        return folder._replace(chained=()) if is_set else folder

    def _users(self, folder: Folder) -> tuple[str, bool]:
        """The user's counterpart, and whether it exists."""
        paths = candidates(folder, self._environ, self._place.home)
        is_used = folder.layered or folder.linked or folder.chained
        for path in paths:
            if self._identity(path) if is_used else disk.is_folder(path):
                return path, True
        if REMAPS and paths and folder.made_for and on_path(folder.made_for, self._environ):
            with logged(OSError):
                nofollow.make_folders(self._place.home, paths[0])
                return paths[0], bool(self._identity(paths[0]))
        return paths[0] if paths else "", False

    def _identity(self, folder: str) -> int:
        """The folder's inode, or 0, noted so that a change is seen.

        Of folders that are absent together, only the first name that is missing is noted.
        """
        self._watch.add(folder)
        while not disk.lexists(above := os.path.dirname(folder)) and above != folder:
            folder = above
        return self._seen.see(_inode, folder)

    def _layers(self, home: Home) -> Iterator[tuple[str, Layer]]:
        for name in home.folder.layered if home.user and REMAPS else ():
            own, lower = _below(home.own, name), real_path(_below(home.user, name))
            is_open = self._is_readable(lower) and self._files.access(own) == "write"
            also_at = lower if home.folder.in_place else ""
            if not (is_open and self._identity(lower)) or (also_at and not self._may_cover(lower)):
                continue
            # Two overlays that write one folder at once trip over each other's new names. So each
            # further session downloads to a folder of its own. What is installed has to be shared.
            slot = 0 if home.folder.installs or also_at else self._slot()
            upper = f"{self._cache}/session-{slot}{own[len(self._cache) :]}" if slot else own
            folders = (upper, own, lower) if slot else (upper, lower)
            # A layer would show a hidden file uncovered, and take a cover along as it goes.
            if any(inside(path, folder) for path in self._hidden for folder in folders):
                continue
            if self._make(own) and self._make(upper):
                inodes = tuple(map(self._identity, folders))
                yield own, Layer(folders[1:], upper, self._workplace, inodes, also_at)

    def _may_cover(self, folder: str) -> bool:
        """Whether commands may seem to write the user's `folder`, with no judge to ask.

        A read-only mount has to be enough to guard it, and pinfold must load no code from it. A
        setting that opens or locks any of it keeps its meaning. The folder may be on PATH, where
        nothing that a command has installed may pass for a wrapped agent.
        """
        files = self._files
        if self._agent or "write" in (files.access(folder), files.access(os.path.dirname(folder))):
            return False
        locks = (r for r in files.rules if r.effect is Effect.DENY_WRITE)
        if any(r.origin.scope is not Scope.BUILTIN and r.touches(folder) for r in locks):
            return False
        paths = (*files.write_roots(), *map(real_path, running_code()))
        return not any(inside(path, folder) for path in paths)

    def _slot(self) -> int:
        """The lowest number that no other session of the project holds."""
        folders = self._place.folders
        while self._slot_lock is None:
            state = folders.make_private(folders.project_state(self._place.root))
            fd = os.open(state / f"layers-{self._slot_number}.lock", os.O_RDWR | os.O_CREAT, 0o600)
            try:
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._slot_lock = fd
            except BlockingIOError:
                self._slot_number += 1
            finally:
                if self._slot_lock is None:
                    os.close(fd)
        return self._slot_number

    def _redirects(self) -> Iterator[tuple[str, str]]:
        for tool, row in TOOLCHAINS.items():
            for name in row.redirected:
                named = expanded(name, self._environ, self._place.home)
                if not (named and self._identity(os.path.dirname(named))):
                    continue
                path, own = self._watch.add(named), f"{self._cache}/{tool}"
                copy = f"{own}/{os.path.basename(name)}"
                if self._seen.see(disk.is_file, path) and self._files.access(path) == "read":
                    with logged(OSError):
                        if self._make(own) and not disk.lexists(copy):
                            atomic.replace(copy, nofollow.read(path))
                        yield path, copy

    def _globs(self, home: Home, layered: Collection[str]) -> Iterator[str]:
        """The patterns for what to link to in the user's folder."""
        folder = home.folder
        for glob in folder.linked if home.user else ():
            layers = (n for n in folder.layered if n == "." or glob.startswith(f"{n}/"))
            if layer := next(layers, None):
                if _below(home.own, layer) in layered or not self._has_marker(folder):
                    continue
            elif folder.variable == "CARGO_HOME" and glob in ("config", "config.toml"):
                # Cargo reads the `.cargo` of each folder above the project by itself.
                above, name = os.path.split(home.user)
                if name == ".cargo" and inside(self._place.root, above):
                    continue
            yield glob

    def _has_marker(self, folder: Folder) -> bool:
        tops = (self._place.root, self._place.start)
        markers = (self._watch.add(f"{top}/{folder.marker}") for top in tops)
        return not folder.marker or any(self._seen.see(disk.lexists, path) for path in markers)

    def _linked(self, home: Home, globs: list[str]) -> tuple[list[str], LinkTree]:
        tree = LinkTree(home.user, home.own, home.folder.copied, self._is_readable, self._watch)
        if self._make(home.own):
            tree.update(globs)
        return globs, tree

    def _npmrc_beside_nvm(self) -> str:
        """A file that sets npm's prefix. The variable would stop `NVM_DIR=~/.nvm nvm use`.

        It takes the place of npm's global file and yields to the user's, so neither may be in use.
        """
        homes = {home.folder: home for home in self._homes}
        nvm, npm = homes.get(NVM), homes.get(NPM_PREFIX)
        if not (nvm and npm and nvm.user and npm.user):
            return ""
        names = {name.lower() for name in self._environ}
        has_global = disk.lexists(f"{npm.user}/etc/npmrc")
        is_plain = disk.is_file(f"{npm.user}/bin/node") and not has_global
        if is_plain and not names & {NPM_PREFIX.variable, "npm_config_globalconfig"}:
            with logged(OSError):
                file, line = f"{npm.own}.npmrc", os.fsencode(f"prefix={npm.own}\n")
                nofollow.make_folders(self._cache, npm.own)
                if not disk.lexists(file):
                    atomic.replace(file, line)
                return file
        return ""

    def _is_readable(self, path: str) -> bool:
        return self._files.access(path) != "hide"

    def _make(self, own: str) -> bool:
        """Makes a folder in the project's cache. False if a command has taken its name."""
        with logged(OSError):
            nofollow.make_folders(self._cache, own)
        return disk.kind(own) == stat.S_IFDIR


def _variables(
    homes: list[Home], npmrc: str, files: FileRules, environ: Mapping[str, str]
) -> dict[str, str]:
    found = {
        name: environ.get(name, value)
        for tool in TOOLCHAINS.values()
        for name, value in tool.defaults
    }
    for home in homes:
        is_hidden = home.user and files.access(home.user) == "hide"
        found |= _variables_of(home._replace(user="") if is_hidden else home, {**environ, **found})
    if npmrc:
        del found[NPM_PREFIX.variable]
        found["npm_config_globalconfig"] = npmrc
    return found


def _variables_of(home: Home, environ: Mapping[str, str]) -> dict[str, str]:
    folder = home.folder
    found = dict.fromkeys(spellings(folder.variable, environ), home.own)
    for name, form in folder.chained:
        if value := _filled(form, home, environ.get(name, "")):
            found[name] = value
    if folder.alias in environ:
        found[folder.alias] = found.pop(folder.variable)
    filled = ((name, _filled(form, home, "")) for name, form in folder.properties)
    if options := [f"-D{name}={value}" for name, value in filled if value]:
        carriers = folder.carriers
        if not all(map(_ONE_WORD.fullmatch, options)):  # `mvn` splits its own at every space
            carriers = ("JAVA_TOOL_OPTIONS",)
            options = ['"' + option.replace('"', '"\'"\'"') + '"' for option in options]
        found |= {name: " ".join((environ.get(name, ""), *options)).lstrip() for name in carriers}
    return found


def _filled(form: str, home: Home, old: str) -> str:
    is_known = home.user or "{user}" not in form
    return form.format(own=home.own, user=home.user, old=old) if is_known else ""


def _below(folder: str, name: str) -> str:
    return folder if name == "." else f"{folder}/{name}"


def _inode(folder: str) -> int:
    """The folder's inode, or 0 if it is no folder."""
    found = disk.status(folder, follow=True)
    return found.st_ino if found and stat.S_ISDIR(found.st_mode) else 0
