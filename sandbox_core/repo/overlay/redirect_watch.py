"""Hearing that a redirected file, or its private copy, was replaced while a command runs."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Protocol

from sandbox_core.policy.patterns import join


class Watcher(Protocol):
    def watch(self, folder: str, listener: Alarm) -> bool: ...

    def unwatch(self, folder: str, listener: Alarm) -> None: ...


class Alarm:
    """When the user's git replaces the real file, the kernel drops the redirect."""

    def __init__(self, watcher: Watcher | None) -> None:
        self.ringing = False
        self._watcher = watcher
        self._paths: set[str] = set()

    def reset(self, redirects: Mapping[str, str]) -> None:
        self.ringing = False
        paths = {*redirects, *redirects.values()}
        if self._watcher and paths != self._paths:
            before, now = ({os.path.dirname(p) for p in each} for each in (self._paths, paths))
            for folder in before - now:
                self._watcher.unwatch(folder, self)
            for folder in now:
                self._watcher.watch(folder, self)
            self._paths = paths

    def notice(self, folder: str, name: str, is_folder: bool) -> None:
        self.ringing |= not name or join(folder, name) in self._paths
