"""Follows paths as the kernel would, noting every link, gap and closed folder on the way."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable

from sandbox_core.fs.faults import is_fault, raise_if_fault
from sandbox_core.fs.remote_mounts import outage
from sandbox_core.fs.stamps import Stamp
from sandbox_core.fs.tree import stamp_of
from sandbox_core.policy.patterns import MAX_LINKS, join

_UNREACHED = Stamp(stat.S_IFDIR, 0, 0)  # a mount that is down: enough to cover it


class Lookup:
    """One look at the disk. Each name is examined once."""

    def __init__(self) -> None:
        self.seen: dict[str, Stamp | None] = {}
        self.examined: list[str] = []  # those of `seen` whose folder exists
        self.closed: set[str] = set()
        self.faults: dict[str, str] = {}  # the mounts that are down, with the cause
        self._refused: set[str] = set()  # the names in those that were asked for
        self._resolved: dict[str, tuple[str, tuple[str, ...]]] = {"": ("/", ()), "/": ("/", ())}

    def stamp(self, path: str) -> Stamp | None:
        """`path` holds no link before its last component."""
        if path not in self.seen:
            folder = path.rpartition("/")[0]
            self.seen[path] = None
            above = self.stamp(folder) if folder else None
            if not folder or (above and above.kind == stat.S_IFDIR and above is not _UNREACHED):
                self._examine(path, folder)
        return self.seen[path]

    def resolve(self, path: str, depth: int = 0) -> tuple[str, tuple[str, ...]]:
        """The real path, which need not exist, and the links that lead to it."""
        if path not in self._resolved:
            folder, links = "/", tuple[str, ...]()
            if (known := self._resolved.get(path.rpartition("/")[0])) is not None:
                (folder, links), names = known, [path.rpartition("/")[2]]
            else:
                names = path.split("/")
            for name in names:
                folder, more = self._step(folder, name, depth)
                links += more
            self._resolved[path] = (folder, links)
        return self._resolved[path]

    def changes(self) -> dict[str, Stamp] | None:
        """Look again. The new stamps, or None if some name may now lead elsewhere."""
        changed = {}
        for path in self.examined:
            old, new = self.seen[path], None
            if (is_down := bool(outage(path))) != (old is _UNREACHED):
                return None
            if is_down:
                continue
            try:
                new = stamp_of(os.lstat(path))
            except PermissionError:
                if path in self._refused:
                    continue
                return None
            except OSError as error:
                if is_fault(error):
                    return None
            if path in self._refused:
                return None
            if new != old:
                if not (old and new) or old[:2] != new[:2] or new.kind == stat.S_IFLNK:
                    return None
                self.seen[path] = changed[path] = new
        return changed

    def _examine(self, path: str, folder: str) -> None:
        self.examined.append(path)
        if down := outage(path):
            self.seen[path], self.faults[path] = _UNREACHED, down.cause
            return
        try:
            self.seen[path] = stamp_of(os.lstat(path))
        except PermissionError:
            self.closed.add(folder)
            self._refused.add(path)
        except OSError as error:
            raise_if_fault(error, path)

    def _step(self, folder: str, name: str, depth: int) -> tuple[str, tuple[str, ...]]:
        if name in ("", ".", ".."):
            return (os.path.dirname(folder) if name == ".." else folder), ()
        path = join(folder, name)
        stamp = self.stamp(path)
        if not stamp or stamp.kind != stat.S_IFLNK or depth > MAX_LINKS:
            return path, ()
        if path not in self._resolved:
            self._resolved[path] = (path, (path,))  # what a loop of links comes to
            try:
                target, links = self.resolve(os.path.join(folder, os.readlink(path)), depth + 1)
            except OSError as error:  # it has just gone
                raise_if_fault(error, path)
                return path, ()
            self._resolved[path] = (target, tuple(dict.fromkeys((path, *links))))
        return self._resolved[path]


def stamps(paths: Iterable[str]) -> dict[str, Stamp]:
    """Of those that exist."""
    lookup = Lookup()
    return {path: stamp for path in paths if (stamp := lookup.stamp(path))}
