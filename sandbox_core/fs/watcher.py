"""Being told when a folder's entries change, so that a tree is walked only once."""

from __future__ import annotations

from typing import Protocol


class Listener(Protocol):
    def notice(self, folder: str, name: str, is_folder: bool) -> None:
        """`name` came or went. An empty name means that anything in `folder` may have.

        With `is_folder`, that is only its own entries, and `folder` itself is still watched.
        """


class Watcher(Protocol):
    def watch(self, folder: str, listener: Listener) -> bool:
        """False if it cannot: the listener must then look for itself each time."""

    def unwatch(self, folder: str, listener: Listener) -> None: ...

    def drain(self) -> None:
        """Tell the listeners of every change made before this call."""

    def descriptors(self) -> list[int]:
        """They become readable when there is something to drain."""

    def close(self) -> None: ...


class Blind:
    """For a system with no way to watch, or none left."""

    def watch(self, folder: str, listener: Listener) -> bool:
        return False

    def unwatch(self, folder: str, listener: Listener) -> None:
        return None

    def drain(self) -> None:
        return None

    def descriptors(self) -> list[int]:
        return []

    def close(self) -> None:
        return None


class Once(Blind):
    """For whoever looks only once, and so needs neither news nor a second look."""

    def watch(self, folder: str, listener: Listener) -> bool:
        return True
