"""Second names for a folder: a bind mount, a mounted btrfs root, WSL's /mnt/wslg/distro."""

from __future__ import annotations

from collections import defaultdict

from sandbox_core.fs.mount_table import Mount, mounts
from sandbox_core.policy.patterns import inside, join, lineage


class Aliases:
    """The mounts as they are now. macOS has no such table, and no bind mounts."""

    def __init__(self) -> None:
        self._at = mounts()
        self._of: dict[str, list[Mount]] = defaultdict(list)
        for mount in self._at.values():
            self._of[mount.device].append(mount)

    def of(self, path: str) -> list[str]:
        """The other paths that lead to all of `path`, which holds no link."""
        own = self._holding(path)
        if own is None or len(self._of[own.device]) == 1:
            return []
        inner = _moved(path, own.point, own.root)
        showing = (mount for mount in self._of[own.device] if inside(inner, mount.root))
        names = ((mount, _moved(inner, mount.root, mount.point)) for mount in showing)
        return [name for mount, name in names if name != path and self._holding(name) is mount]

    def _holding(self, path: str) -> Mount | None:
        return next((self._at[name] for name in lineage(path) if name in self._at), None)


def _moved(path: str, old: str, new: str) -> str:
    rest = path[len(old) :].strip("/")
    return join(new, rest) if rest else new
