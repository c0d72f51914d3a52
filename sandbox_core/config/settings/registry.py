"""Lists of the folders whose settings pinfold has changed, so that uninstalling can revert each."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from sandbox_core.fs import disk
from sandbox_core.host.folders import Folders
from sandbox_core.host.write_lock import locked, replace_file
from sandbox_core.policy.decision import PinfoldError, printable

_HEADER = "version 1"


class Registry(NamedTuple):
    """A file with one folder on each line, which the hooks can read from `sh` too."""

    folders: Folders
    path: Path

    @classmethod
    def of_projects(cls, folders: Folders) -> Registry:
        return cls(folders, folders.private / "enabled")

    @classmethod
    def of_config_dirs(cls, folders: Folders) -> Registry:
        return cls(folders, folders.private / "config-dirs")

    def read(self) -> list[str]:
        if not disk.lexists(str(self.path)):
            return []
        header, *lines = os.fsdecode(self.path.read_bytes()).split("\n")
        if header != _HEADER:
            message = f"{self.path} is damaged, or from a newer pinfold. Upgrade, or delete it."
            raise PinfoldError(printable(message))
        return [line for line in lines if line]

    def add(self, folder: str) -> None:
        if "\n" in folder:
            raise PinfoldError(printable(f"the path {folder} holds a line break. Rename it."))
        with locked(self.folders):
            if folder not in (listed := self.read()):
                self._write([*listed, folder])

    def remove(self, folder: str) -> None:
        with locked(self.folders):
            if folder in (listed := self.read()):
                self._write([line for line in listed if line != folder])

    def _write(self, lines: list[str]) -> None:
        text = "".join(f"{line}\n" for line in (_HEADER, *lines))
        replace_file(self.path, os.fsencode(text), self.folders, 0o600)
