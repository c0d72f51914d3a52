"""One look at many paths, noting every link, gap and closed folder on the way to each."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable

from sandbox_core.fs.faults import raise_if_fault
from sandbox_core.fs.links import Route, link_target, resolve
from sandbox_core.fs.remote_mounts import outage
from sandbox_core.fs.stamps import Stamp, in_doubt

_UNREACHED = Stamp(stat.S_IFDIR, 0, 0)  # It stands for a mount that is down, to cover it.
_REFUSED = Stamp(0, 0, 0)  # It stands for a name whose folder cannot be entered.


class Lookup:
    """Resolves many paths while it examines each name only once, and can later look again."""

    def __init__(self) -> None:
        self.seen: dict[str, Stamp | None] = {}
        self.examined: dict[str, Stamp | None] = {}  # These are the names whose folder exists.
        self.closed: set[str] = set()  # These folders cannot be entered.
        self.faults: dict[str, str] = {}  # This has the cause for each mount that is down.
        self._routes = {"": Route("/"), "/": Route("/")}

    def stamp(self, path: str) -> Stamp | None:
        """The stamp of `path`, if it exists. No name before its last may be a link."""
        unseen, way = [], path
        while way and way not in self.seen:
            unseen.append(way)
            way = way.rpartition("/")[0]
        for way in reversed(unseen):
            folder = way.rpartition("/")[0]
            self.seen[way], above = None, self.seen.get(folder)
            if not folder or (above and above.kind == stat.S_IFDIR and above is not _UNREACHED):
                self._examine(way, folder)
        return self.seen.get(path)

    def resolve(self, path: str) -> Route:
        if path not in self._routes:
            folder, _, name = path.rpartition("/")
            if folder not in self._routes:
                self._routes[folder] = resolve(folder, self._target_of)
            self._routes[path] = resolve(name, self._target_of, start=self._routes[folder])
        return self._routes[path]

    def changes(self) -> dict[str, Stamp] | None:
        """Look again, and return the new stamps, or None if some name may now lead elsewhere."""
        changed = {}
        for path in in_doubt(self.examined):
            old, new = self.examined[path], _look(path)
            if new == old:
                continue
            is_same_file = old and new and (old.kind, old.inode) == (new.kind, new.inode)
            if not (new and is_same_file) or new.kind == stat.S_IFLNK:
                return None
            self.examined[path] = self.seen[path] = changed[path] = new
        return changed

    def _examine(self, path: str, folder: str) -> None:
        found = self.examined[path] = _look(path)
        if found is _REFUSED:
            self.closed.add(folder)
        else:
            self.seen[path] = found
        if found is _UNREACHED:
            self.faults[path] = down.cause if (down := outage(path)) else "it was down just now"

    def _target_of(self, path: str) -> str | None:
        found = self.stamp(path)
        return None if found is None else link_target(path) if found.kind == stat.S_IFLNK else ""


def stamps(paths: Iterable[str]) -> dict[str, Stamp]:
    """The stamp of each of `paths` that exists."""
    lookup = Lookup()
    return {path: stamp for path in paths if (stamp := lookup.stamp(path))}


def _look(path: str) -> Stamp | None:
    if outage(path):
        return _UNREACHED
    try:
        return Stamp.of(os.lstat(path))
    except PermissionError:
        return _REFUSED
    except OSError as error:
        raise_if_fault(error, path)
        return None
