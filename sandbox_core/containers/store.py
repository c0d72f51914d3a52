"""Where a project's images and volumes last between sessions.

Two engines would damage one store, so a session takes the first that no other has. The files in
it belong to subordinate ids, and only a user namespace that has those can remove them.
"""

from __future__ import annotations

import fcntl
import os
import subprocess
import sys
from itertools import count
from pathlib import Path

from sandbox_core.containers.namespaces import enter_user_namespace
from sandbox_core.fs.links import real_path
from sandbox_core.fs.walk import remove_tree
from sandbox_core.host.programs import system_program
from sandbox_core.policy.decision import PinfoldError

FOLDER = "containers"  # in the project's state folder
_VERSION = 1


class Store:
    """Takes a store until `close`. `number` is 1 unless other sessions have the earlier ones."""

    def __init__(self, state: Path) -> None:
        for number in count(1):
            folder = state / FOLDER / f"v{_VERSION}-{number}"
            (folder / "data").mkdir(0o700, parents=True, exist_ok=True)
            self._claim = os.open(folder / "session.lock", os.O_RDONLY | os.O_CREAT, 0o600)
            try:
                fcntl.flock(self._claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                os.close(self._claim)
        self.number = number
        self.data, self.engine_lock = str(folder / "data"), str(folder / "engine.lock")

    def close(self) -> None:
        os.close(self._claim)


def remove(folder: Path) -> None:
    """Remove a project's FOLDER. That takes a process of its own, to enter a user namespace."""
    argv = [sys.executable, "-I", "-X", "utf8", "-m", __name__, real_path(folder)]
    if subprocess.run(argv, env={}, cwd="/", capture_output=True).returncode:
        raise PinfoldError(
            f"{folder} holds images and volumes that could not be removed. Remove it with sudo, "
            "and run this again."
        )


if __name__ == "__main__":
    enter_user_namespace(system_program("bwrap") or "bwrap")
    remove_tree(sys.argv[1])
