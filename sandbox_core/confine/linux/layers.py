"""The supervisor's end of `overlays`: keeps the mounted layers those of the plan."""

from __future__ import annotations

import errno
import os
from collections.abc import Mapping

from sandbox_core.confine.linux.keeper_client import KeeperClient
from sandbox_core.confine.plan import Layer


class Layers:
    def __init__(self, keeper: KeeperClient) -> None:
        self._keeper = keeper
        self.mounted: dict[str, Layer] = {}
        self.refused: dict[tuple[str, Layer], str] = {}  # The system's error for each.

    def remove(self, wanted: Mapping[str, Layer]) -> None:
        """Unmount every layer that is not `wanted`."""
        for path in [path for path, layer in self.mounted.items() if wanted.get(path) != layer]:
            self._keeper.request("remove_layer", path)
            del self.mounted[path]

    def add(self, wanted: Mapping[str, Layer]) -> bool:
        """Mount the missing layers, and say whether any was. A refused one is done without."""
        before = len(self.mounted)
        for path, layer in wanted.items():
            if path not in self.mounted and (path, layer) not in self.refused:
                try:
                    os.mkdir(work := f"{layer.workplace}/overlay-{os.urandom(8).hex()}", 0o700)
                    self._keeper.request("add_layer", path, layer.lowers, layer.upper, work)
                except OSError as error:
                    self.refused[path, layer] = os.strerror(error.errno or errno.EIO)
                else:
                    self.mounted[path] = layer
        return len(self.mounted) > before

    def refresh(self) -> None:
        if self.mounted:
            self._keeper.request("refresh_layers")
