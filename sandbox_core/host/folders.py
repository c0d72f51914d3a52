"""Where pinfold keeps its own files."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from sandbox_core.fs.links import real_path

PACKAGE = Path(__file__).resolve().parent.parent
# The plugin's files: inside the package once installed, beside it in a checkout.
ASSETS = PACKAGE / "bundle" if (PACKAGE / "bundle").is_dir() else PACKAGE.parent


@dataclass(frozen=True)
class Folders:
    """pinfold's data and cache folders. Neither is in a temp folder, which commands can write."""

    data: Path
    cache: Path

    @classmethod
    def of_user(cls) -> Folders:
        # The Unix layout on macOS too: the hooks must find it from `sh`, without Python.
        from platformdirs.unix import Unix

        places = Unix("pinfold")
        return cls(Path(real_path(places.user_data_path)), Path(real_path(places.user_cache_path)))

    @classmethod
    def of_environment(cls, environ: Mapping[str, str], home: str) -> Folders:
        """The folders of a process that has `environ`."""
        names = ("HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME")
        if all(environ.get(name) == os.environ.get(name) for name in names):
            return cls.of_user()
        # platformdirs can only be asked about this process.
        data = Path(environ.get("XDG_DATA_HOME") or f"{home}/.local/share", "pinfold")
        cache = Path(environ.get("XDG_CACHE_HOME") or f"{home}/.cache", "pinfold")
        return cls(Path(real_path(data)), Path(real_path(cache)))

    @property
    def entry(self) -> Path:
        """The value of CLAUDE_CODE_SHELL_PREFIX. Its path survives upgrades."""
        return self.data / "entry"

    @property
    def runtime(self) -> Path:
        """Shell assignments that tell the hooks which programs to run."""
        return self.data / "runtime.sh"

    @property
    def shell_libraries(self) -> tuple[Path, ...]:
        """The shell functions that the entry and the hooks load."""
        return self.data / "settings.sh", self.data / "supervisor.sh"

    @property
    def private(self) -> Path:
        """The folder for secrets and records, which is hidden from the sandbox."""
        return self.data / "private"

    def log(self) -> Path:
        """Return the path of pinfold's own log, after making its folder."""
        return self.make_private(self.private) / "pinfold.log"

    @property
    def sessions(self) -> Path:
        return self.private / "sessions"

    def project_state(self, project: str) -> Path:
        """Holds one project's audit log and records."""
        return self.private / "projects" / _project_key(project)

    def project_cache(self, project: str) -> Path:
        """The package caches of one project's sandbox."""
        return self.cache / _project_key(project)

    def make_private(self, folder: Path) -> Path:
        """Create a folder under `private`, which only the user may enter."""
        self.data.mkdir(parents=True, exist_ok=True)
        self.private.mkdir(mode=0o700, exist_ok=True)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder


def _project_key(project: str) -> str:
    return hashlib.sha256(os.fsencode(project)).hexdigest()[:16]
