"""What a policy was built from, so that it can be kept for as long as none of it changes."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TypeVar

from sandbox_core.fs import disk

T = TypeVar("T")


class Observations:
    """Every look at the disk goes through `see`; `unchanged` looks again."""

    def __init__(self) -> None:
        self._seen: dict[tuple[Callable[..., object], tuple[Hashable, ...]], object] = {}

    def see(self, look: Callable[..., T], *args: Hashable) -> T:
        if (look, args) not in self._seen:
            self._seen[look, args] = look(*args)
        return self._seen[look, args]  # type: ignore[return-value]

    def unchanged(self) -> bool:
        return all(look(*args) == seen for (look, args), seen in self._seen.items())


def stamp(path: str) -> tuple[int, ...] | None:
    """Changes whenever git rewrites `path`."""
    if (status := disk.status(path, follow=True)) is None:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def names_in(folder: str) -> tuple[str, ...]:
    return tuple(sorted(entry.name for entry in disk.entries(folder)))
