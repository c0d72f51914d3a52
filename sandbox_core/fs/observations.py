"""The one way to notice a change: note each look at the disk, and later look again.

A result is kept for as long as the looks that went into it give the same answers. Only whole trees
are too large for that, and `tree` has the kernel report their changes.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

from sandbox_core.fs import disk
from sandbox_core.fs.stamps import stamp

T = TypeVar("T")
_UNSURE = object()  # equal to no later answer


class Observations:
    def __init__(self, *paths: str) -> None:
        self._seen: dict[tuple[Callable[..., object], tuple[Hashable, ...]], object] = {}
        self._telling: set[str] = set()  # nothing can appear in these without a stamp changing
        for path in paths:
            self.add(path)

    def see(self, look: Callable[..., T], *args: Hashable) -> T:
        """What `look` answers, the first time that it is asked."""
        if (look, args) not in self._seen:
            self._seen[look, args] = look(*args)
        return self._seen[look, args]  # type: ignore[return-value]

    def add(self, path: str) -> str:
        """Note the stamp of `path`. Call it before reading that."""
        key = (stamp, (path, False))
        if key in self._seen or path in self._telling:
            return path
        found = stamp(path)
        if found or os.path.dirname(path) not in self._telling:
            self._seen[key] = _UNSURE if found and found.is_recent() else found
        if key not in self._seen or (found and found.kind == stat.S_IFDIR):
            self._telling.add(path)
        return path

    def changed(self) -> bool:
        """True as well when it is too early to tell."""
        return any(look(*args) != seen for (look, args), seen in self._seen.items())

    def renew(self) -> Iterator[tuple[tuple[Any, ...], Any, Any]]:
        """Look again, and keep the new answers. Yields the arguments, and the old and the new."""
        for (look, args), old in list(self._seen.items()):
            if (new := look(*args)) != old:
                self._seen[look, args] = new
                yield args, old, new


def names_in(folder: str) -> tuple[str, ...]:
    return tuple(sorted(entry.name for entry in disk.entries(folder)))
